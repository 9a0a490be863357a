"""Who may call what, and what may reach a log."""

import http.client
import json
import ssl

import httpx
import pytest
import yaml

from sublet.cluster.admission import TLS_SECRET
from sublet.model.tiers import Tier
from tests.faults.stream import PASSWORD, POOL, secretive_pod
from tests.support.kube import Refused
from tests.support.programs import ROOT
from tests.support.waiting import wait_until

OPEN_ROUTES = {"/mutate", "/validate", "/healthz", "/readyz", "/metrics"}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory


def status(site, method, path, client_files=None):
    """Over the network, with the path sent exactly as it is written."""
    context = ssl.create_default_context(cadata=site.ca_bundle().decode())
    if client_files:
        context.load_cert_chain(client_files / "client.crt", client_files / "client.key")
    connection = http.client.HTTPSConnection("127.0.0.1", site.service.port, context=context, timeout=60)
    try:
        connection.request(method, path, b"{}" if method == "POST" else None)
        return connection.getresponse().status
    finally:
        connection.close()


def test_only_the_webhook_health_and_metrics_answer_without_a_client_certificate(site, tmp_path):
    documented = site.members[0].replica.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, methods in documented.items() for method in methods}
    routes |= {("GET", path) for path in ("/", "/docs", "/openapi.json", "/healthz/../docs", "/metrics/")}
    files = write_files(tmp_path, site.tls_secret())

    assert {path for method, path in routes if status(site, method, path) != 403} == OPEN_ROUTES
    assert [path for method, path in routes if status(site, method, path, files) == 403] == []


def test_deleting_the_secret_withdraws_its_client_certificate(site, tmp_path):
    files = write_files(tmp_path, site.tls_secret())
    assert status(site, "GET", "/docs", files) == 200
    site.kube.delete(TLS_SECRET)

    def is_refused():
        try:
            status(site, "GET", "/docs", files)
        except (ssl.SSLError, ConnectionError):
            return True
        return False

    wait_until(lambda: all(is_refused() for _ in site.members), "every replica to refuse it")
    assert status(site, "GET", "/docs", write_files(tmp_path, site.tls_secret())) == 200


def test_no_secret_or_pod_environment_reaches_a_log(site, namespace):
    pod = secretive_pod("leaky", tier=Tier.MID, namespace=namespace)
    with pytest.raises(Refused):
        site.kube.create(secretive_pod("refused", tier=Tier.MID, qos="LSE", namespace=namespace))
    mistyped = pod | {"spec": pod["spec"] | {"priority": PASSWORD, "overhead": {"cpu": PASSWORD}}}
    bodies = [
        json.dumps({"request": {"uid": "1", "object": p}, "Pod": p, "NodeNames": ["a"]})
        for p in (pod, mistyped)
    ]
    for route in ("/mutate", "/validate", "/filter", "/prioritize", "/preempt"):
        for body in (*bodies, bodies[0][:-9]):
            httpx.post(site.members[0].replica.url + route, content=body, trust_env=False, timeout=30)

    keys = [content.decode().splitlines()[1] for name, content in site.tls_secret().items() if "key" in name]
    assert "certificate loaded" in site.logs()
    assert [secret for secret in (PASSWORD, site.token, *keys) if secret in site.logs()] == []


def test_the_default_scheduler_calls_over_mutual_tls_and_goes_on_without_us(site, namespace, tmp_path):
    shipped = (ROOT / "manifests/default-scheduler-extender.yaml").read_text()
    files = write_files(tmp_path, site.tls_secret())
    configuration = yaml.safe_load(shipped.replace("/etc/kubernetes/sublet", str(files)))
    configuration["extenders"][0]["urlPrefix"] = site.service.url
    configuration["profiles"] = [{"schedulerName": "extended"}]  # beside the default one of the other tests

    def schedule(name):
        pod = secretive_pod(
            name, namespace=namespace, cpu="1m", memory="1Mi", schedulerName="extended", nodeSelector=POOL
        )
        site.kube.create(pod)
        return wait_until(lambda: site.kube.get(pod)["spec"].get("nodeName"), "the pod to be bound")

    def calls():
        return sum(m.metric("sublet_request_seconds_count", route="/prioritize") for m in site.members)

    before, names = calls(), (f"up-{number}" for number in range(1000))
    scheduler = site.plane.start_scheduler(configuration)
    wait_until(lambda: schedule(next(names)) and calls() > before, "the scheduler to ask for scores")

    site.retire_all()
    assert schedule("down")
    scheduler.kill()

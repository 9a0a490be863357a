"""A real chain of HTTP services, Jaeger, Prometheus and API server: fit, plan, apply, raise the load."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial

import httpx
import numpy as np
import pytest
import yaml

from tests.planner.chain import FIRST_REPLICAS, OPERATION, SLOT_S
from tests.planner.test_control import STORED
from tests.support import waiting
from tests.support.builders import deployment_manifest, node_manifest, pod_manifest
from tests.support.jaeger import running_jaeger
from tests.support.kube import Refused
from tests.support.programs import ROOT, SUBLET, Process, free_port
from tests.support.prometheus import running_prometheus

OBJECTIVE_MS = 600
HIGH_RATE = 140  # the first replicas can serve 100 a second

# The planning process yields the CPU to everything else.
wait_until = partial(waiting.wait_until, timeout=300, interval=0.3)


class Shop:
    def __init__(self, port, jaeger, prometheus):
        self.url, self.jaeger, self.prometheus = f"http://127.0.0.1:{port}", jaeger, prometheus
        self.started = time.time()

    def control(self, **changes):
        return httpx.post(f"{self.url}/control", json=changes, timeout=60, trust_env=False).json()

    def p95_of_next(self, requests, **changes):
        self.control(**changes)
        latencies = []
        wait_until(lambda: latencies.extend(self.control()) or len(latencies) >= requests)
        held, by_the_clock = np.percentile(latencies, 95, axis=0)
        print(f"p95 {held:.0f} ms in queues and slots, {by_the_clock:.0f} ms by the clock")
        return held

    def plan(self, *flags):
        source = (
            "--jaeger",
            self.jaeger.url,
            "--service",
            "frontend",
            "--since",
            f"{time.time() - self.started:.0f}s",
        )
        done = subprocess.run(
            [*SUBLET, "plan", *source, *flags, "-o", "json"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The chain, after a morning of rising traffic."""
    directory, ports = tmp_path_factory.mktemp("chain"), [free_port() for _ in SLOT_S]
    scrape = {
        "job_name": "chain",
        "scrape_interval": "250ms",
        "static_configs": [{"targets": [f"127.0.0.1:{ports[0]}"]}],
    }
    with (
        running_jaeger(directory) as jaeger,
        running_prometheus(directory, {"scrape_configs": [scrape]}) as prometheus,
        Process(
            [sys.executable, ROOT / "tests/planner/chain.py", jaeger.zipkin_url, *ports],
            directory / "chain.log",
        ),
    ):
        query = f"{prometheus.url}/api/v1/query?query=traces_span_metrics_calls_total"
        wait_until(lambda: httpx.get(query, trust_env=False).json()["data"]["result"], "the first scrape")
        shop = Shop(ports[0], jaeger, prometheus)
        for rate, requests in ((25, 120), (45, 180), (65, 300)):
            shop.p95_of_next(requests, rate=rate)
        shop.control(rate=40)
        yield shop


def test_a_plan_from_live_traces_holds_at_a_load_that_the_first_replicas_cannot_serve(shop):
    (counted,) = shop.plan()["requestTypes"]
    assert (counted["name"], counted["rateSource"]) == (OPERATION, "traces, taken as unsampled")

    metrics = "--prometheus", shop.prometheus.url, "--window", "2s"
    assert shop.plan(*metrics)["requestTypes"][0]["rateSource"] == "Prometheus"

    goal = "--slo", f"{OPERATION}={OBJECTIVE_MS}ms", "--rate", f"{OPERATION}={HIGH_RATE}"
    plan = wait_until(lambda: shop.plan(*metrics, *goal), "a plan")
    replicas = {each["name"]: each["replicas"] for each in plan["microservices"]}
    print(f"{replicas}, for a p95 of {plan['requests'][0]['predictedMs']:.0f} ms")
    busy = {name: HIGH_RATE * slot for name, slot in SLOT_S.items()}
    assert all(busy[name] < count for name, count in replicas.items())
    assert sum(replicas.values()) < 5 * sum(busy.values())
    shop.control(rate=HIGH_RATE, replicas=replicas)
    wait_until(lambda: shop.p95_of_next(500) <= OBJECTIVE_MS, "the objective to hold")


class Tenant:
    """A namespace with the chain's Deployments. It plays their controller and kubelets."""

    def __init__(self, kube, namespace, shop):
        self.kube, self.namespace, self.shop = kube, namespace, shop
        self.deployments = {
            name: kube.create(deployment_manifest(pod_manifest(name, namespace=namespace), count))
            for name, count in FIRST_REPLICAS.items()
        }

    def replicas(self):
        counts = {name: self.kube.get(each)["spec"]["replicas"] for name, each in self.deployments.items()}
        for name, count in counts.items():
            self.kube.patch(
                self.deployments[name], {"status": {"replicas": count, "readyReplicas": count}}, "status"
            )
        return counts

    def run_pods(self):
        self.shop.control(replicas=self.replicas())

    def objective(self, name, **spec):
        request = {"service": "frontend", "operation": OPERATION, "latency": f"{OBJECTIVE_MS}ms"}
        microservices = [{"name": name, "maxReplicas": 20} for name in SLOT_S]
        spec = {"requests": [request], "microservices": microservices, "scaleDownDelay": "2s"} | spec
        metadata = {"name": name, "namespace": self.namespace}
        return self.kube.create(
            {
                "apiVersion": "sublet.dev/v1alpha1",
                "kind": "LatencyObjective",
                "metadata": metadata,
                "spec": spec,
            }
        )

    def status_when(self, objective, reason, message=""):
        def reached():
            status = self.kube.get(objective).get("status", {})
            assert any(
                each["reason"] == reason and message in each.get("message", "")
                for each in status.get("conditions", ())
            ), status
            return status

        return wait_until(reached, reason)


@pytest.fixture(scope="module")
def service(installed):
    return installed.replica().wait_ready()


def configure(kube, **settings):
    path = "/api/v1/namespaces/sublet-system/configmaps/slo-controller-config"
    if not kube.exists(path):
        kube.create(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "slo-controller-config", "namespace": "sublet-system"},
            }
        )
    kube.patch(path, {"data": {"latency-planner-config": json.dumps(settings)}})


def test_an_objective_recommends_then_scales_with_the_load_and_leaves_alone_what_is_not_its_own(
    installed, service, namespace, shop
):
    kube, tenant = installed.kube, Tenant(installed.kube, namespace, shop)
    shop.control(rate=40, replicas=tenant.replicas())
    objective = tenant.objective("hotels")
    tenant.status_when(objective, "MissingData", "has not set jaegerUrl")
    pace = {"intervalSeconds": 1, "windowSeconds": 2, "lookbackSeconds": 600}
    configure(kube, jaegerUrl=shop.jaeger.url, prometheusUrl=shop.prometheus.url, **pace)
    tenant.status_when(objective, "Planned")

    wait_until(
        lambda: shop.p95_of_next(100, rate=HIGH_RATE) > OBJECTIVE_MS, "the first replicas to be swamped"
    )
    wait_until(lambda: kube.get(objective)["status"]["recommended"] > sum(FIRST_REPLICAS.values()))
    assert tenant.replicas() == FIRST_REPLICAS

    kube.patch(objective, {"spec": {"mode": "Scale"}})
    wait_until(
        lambda: tenant.run_pods() or shop.p95_of_next(300) <= OBJECTIVE_MS, "the objective to hold again"
    )
    busy = tenant.replicas()
    assert busy["search"] > HIGH_RATE * SLOT_S["search"]

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "rates"}
    autoscaler = {
        "metadata": {"name": "cpu", "namespace": namespace},
        "spec": {"scaleTargetRef": target, "maxReplicas": 30},
    }
    kube.create({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"} | autoscaler)
    tenant.status_when(objective, "DeploymentLeftAlone", "rates is scaled by HorizontalPodAutoscaler cpu")
    kube.patch(tenant.deployments["rates"], {"spec": {"replicas": 25}})
    shop.control(rate=40)
    wait_until(lambda: tenant.run_pods() or tenant.replicas()["search"] < busy["search"], "a step down")
    assert tenant.replicas()["rates"] == 25
    wait_until(lambda: {"ScaledUp", "ScaledDown"} <= {event["reason"] for event in kube.events(namespace)})

    rival = tenant.objective("rival", mode="Scale")
    tenant.status_when(rival, "DeploymentLeftAlone", "search is scaled by LatencyObjective hotels")
    kube.delete(rival)

    configure(kube, jaegerUrl=shop.jaeger.url, prometheusUrl=shop.prometheus.url, rateQuery="gone", **pace)
    assert tenant.status_when(objective, "MissingData", "no present rate")["microservices"]
    kube.delete(objective)


def test_the_extender_steers_a_planned_pod_to_the_node_with_less_of_what_hurts_it(installed, service):
    kube, now = installed.kube, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    stored = yaml.safe_load(STORED.read_text())
    kube.patch(kube.create(stored), {"status": stored["status"]}, "status")
    for name, cores, gigabytes in (("cpu-heavy", 14, 6), ("memory-heavy", 1, 40)):
        kube.create(node_manifest(name))
        usage = {"batch": {"cpuMilli": cores * 1000, "memoryBytes": gigabytes << 30}}
        status = {"sampledAt": now, "phase": "Enforcing", "usage": usage}
        kube.create(
            {
                "apiVersion": "sublet.dev/v1alpha1",
                "kind": "NodeReport",
                "metadata": {"name": name},
                "status": status,
            }
        )

    def lead_of_memory_heavy(deployment):
        pod = pod_manifest(labels={"pod-template-hash": "abc"})
        pod["metadata"]["ownerReferences"] = [
            {"kind": "ReplicaSet", "name": f"{deployment}-abc", "controller": True}
        ]
        body = {"Pod": pod, "NodeNames": ["cpu-heavy", "memory-heavy"]}
        scores = {
            each["Host"]: each["Score"]
            for each in httpx.post(f"{service.url}/prioritize", json=body, trust_env=False).json()
        }
        return scores["memory-heavy"] - scores["cpu-heavy"]

    wait_until(lambda: lead_of_memory_heavy("web") > max(lead_of_memory_heavy("unplanned"), 0))
    kube.delete(stored)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"mode": "Scale", "microservices": []}, "needs the microservices"),
        ({"microservices": [{"name": "a", "minReplicas": 3, "maxReplicas": 2}]}, "above maxReplicas"),
        ({"microservices": [{"name": "a", "deployment": "other/web", "maxReplicas": 2}]}, "deployment"),
        ({"jaegerUrl": "http://127.0.0.1:1"}, "unknown field"),
    ],
)
def test_the_api_server_refuses_an_objective_that_makes_no_sense(installed, spec, message):
    example = yaml.safe_load((ROOT / "manifests/examples/latency-objective.yaml").read_text())
    installed.kube.create(example, dryRun="All", fieldValidation="Strict")
    with pytest.raises(Refused, match=message):
        installed.kube.create(
            example | {"spec": example["spec"] | spec}, dryRun="All", fieldValidation="Strict"
        )

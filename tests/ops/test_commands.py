"""`nodes`, `explain` and `doctor`, against the whole of Sublet on a real control plane."""

import json
import subprocess
import time

import pytest

from sublet.cluster.api import connect
from sublet.cluster.lease import LEASE_PATH
from sublet.cluster.reports import report_path
from sublet.model.policy.colocation import STRATEGY_ANNOTATION
from sublet.model.tiers import BATCH_CPU, Tier
from sublet.operations.explain.reading import explain_node, explain_pod
from tests.ops.stage import Stage, repeating, report_manifest
from tests.support.builders import deployment_manifest, node_manifest, pod_manifest
from tests.support.hosts import GIB
from tests.support.programs import SUBLET
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def stage(cluster, tmp_path_factory):
    stage = Stage(cluster, tmp_path_factory.mktemp("host"))
    stage.web = stage.run(pod_manifest("web", cpu="2", memory="2Gi"))
    stage.etl = stage.run(
        pod_manifest("etl", tier=Tier.BATCH, limits={"cpu": "2"}, labels={"queue": "root.small"})
    )
    stage.host.use_memory(4 * GIB)
    stage.host.write(stage.host.cgroup(stage.web), "memory.current", GIB)
    stage.host.write(stage.host.cgroup(stage.etl), "memory.current", GIB // 2)
    wait_until(lambda: stage.agent.report()["usage"].get("batch") == {"memoryBytes": GIB // 2})
    wait_until(lambda: stage.agent.report()["usage"].get("production") == {"memoryBytes": GIB})
    return stage


def answer(stage, *arguments):
    done = stage.plane.sublet(*arguments, "-o", "json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def text(stage, *arguments):
    done = stage.plane.sublet(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_nodes_shows_what_is_offered_allocated_and_used(stage):
    (node,) = answer(stage, "nodes", "-l", "kubernetes.io/hostname=node")
    assert node["tiers"][Tier.PROD]["memoryBytes"] == {"offered": 16 * GIB, "allocated": 2 * GIB, "used": GIB}
    batch = node["tiers"][Tier.BATCH]
    assert (batch["pods"], batch["cpuMilli"]["allocated"], batch["memoryBytes"]["used"]) == (
        1,
        1000,
        GIB // 2,
    )
    assert batch["cpuMilli"]["offered"] > 1000
    row = next(line.split() for line in text(stage, "nodes", "node").splitlines() if " Prod " in line)
    assert row == ["node", "NodeOpen", "Prod", "2", "8", "2", "0", "16Gi", "2Gi", "1Gi"]  # with the agent


def test_a_mistyped_selector_is_named(stage):
    done = stage.plane.sublet("nodes", "-l", "==")
    assert (done.returncode, "'==' is not a selector" in done.stderr) == (2, True), done.stderr


def test_the_status_page_shows_the_same_node(stage):
    page = wait_until(lambda: "1 core and 1Gi sublet" in (page := stage.plane.service.get("/").text) and page)
    assert "limited by what production leaves unused" in page
    assert 'title="root.small"' in page
    assert "does not lead" not in page


def test_a_nodes_offer_follows_from_the_terms_that_are_shown(stage):
    explanation = answer(stage, "explain", "node/node")
    cpu = explanation["breakdown"]["cpu"]
    assert (cpu["capacity"], cpu["requested"], cpu["forecast"]) == (8000, 2000, 2000)
    assert cpu["mid"]["offer"] == cpu["unallocated"] // 2 == 3000
    assert [(pod["pod"], pod["used"]) for pod in explanation["lsPods"]] == [
        ("default/web", {"memoryBytes": GIB})
    ]
    said = text(stage, "explain", "node", "node")
    assert "limited by what production leaves unused" in said
    assert "2 CPU and 2Gi of requests count in full" in said


async def test_a_node_and_a_running_pod_are_explained_without_listing_other_pods(stage, monkeypatch):
    async with connect(stage.plane.kubeconfig) as api:
        open_, listings = api.open, []

        def spy(method, path, body=None, query=None, *rest):
            listings.extend([query["fieldSelector"]] if path.endswith("/pods") else [])
            return open_(method, path, body, query, *rest)

        monkeypatch.setattr(api, "open", spy)
        await explain_node(api, "node")
        await explain_pod(api, "default", "etl", judge=None)
    assert [selector.rpartition(",")[2] for selector in listings] == ["spec.nodeName=node"]


def test_a_running_pod_is_told_why_it_was_translated_and_throttled(stage):
    def count_periods():
        periods = int(time.monotonic() * 100) * 5
        stat = f"usage_usec 0\nnr_periods {periods}\nnr_throttled {periods * 2 // 5}"
        stage.host.write(stage.host.cgroup(stage.etl, "app"), "cpu.stat", stat)

    with repeating(count_periods):
        said = wait_until(lambda: "in 40%" in (said := text(stage, "explain", "pod/etl")) and said)
    assert "koord-batch because of its label" in said
    assert "As written, app: requests cpu=1 memory=1Gi, limits cpu=2" in said
    assert "throttled in 40% of its periods, by its own limit of 2 CPU" in said


def test_a_queued_pod_is_told_its_place(stage, namespace):
    for name in ("first", "second"):
        stage.plane.kube.create(
            pod_manifest(name, tier=Tier.BATCH, namespace=namespace, labels={"queue": "root.small"})
        )
    said = text(stage, "explain", "pod/second", "-n", namespace)
    assert "number 2 of 2 in the queue root.small" in said
    assert "[QueueFull]" in said


def test_a_pending_pod_is_told_what_the_extender_sees(stage, namespace):
    beside = [{"labelSelector": {"matchLabels": {"app": "nobody"}}, "topologyKey": "kubernetes.io/hostname"}]
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": beside}}
    pod = stage.plane.kube.create(
        pod_manifest("lonely", tier=Tier.MID, namespace=namespace, affinity=affinity)
    )
    wait_until(lambda: "Unschedulable" in str(stage.plane.kube.get(pod)["status"]))
    said = text(stage, "explain", "pod/lonely", "-n", namespace)
    assert "sublet-scheduler says: 0/1 nodes are available" in said
    assert "Sublet would let it run. It needs 1 CPU and 1Gi; 3 CPU and" in said
    stage.plane.kube.patch(
        "/api/v1/nodes/node",
        {"metadata": {"annotations": {STRATEGY_ANNOTATION: '{"midCPUThresholdPercent": 5}'}}},
    )
    try:
        (refusal,) = [
            f
            for f in answer(stage, "explain", "pod/lonely", "-n", namespace)["findings"]
            if f["topic"] == "on node"
        ]
    finally:
        stage.plane.kube.patch(
            "/api/v1/nodes/node", {"metadata": {"annotations": {STRATEGY_ANNOTATION: None}}}
        )
    assert refusal["reason"] in ("OfferAboutToFall", "OfferTaken")
    assert "It needs 1 CPU and 1Gi; 0.4 CPU and" in refusal["message"]


def test_the_namespace_is_the_contexts_and_mistakes_are_named(stage, tmp_path):
    config = json.loads(stage.plane.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "shop", "context": {"cluster": "test", "user": "test", "namespace": "shop"}}
    )
    (tmp_path / "config").write_text(json.dumps(config))
    for subject, complaint in (
        ("pod/web", "no pod 'web' in the namespace 'shop'"),
        ("pod/other/web", "no pod 'web' in the namespace 'other'"),
        ("node/..", "write node/NAME"),
        ("node/nobody", "no node 'nobody'"),
        ("service/web", "write node/NAME"),
    ):
        command = [*SUBLET, "explain", subject, "--kubeconfig", tmp_path / "config", "--context", "shop"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


def test_doctor_tells_warming_up_from_broken(stage, namespace):
    kube = stage.plane.kube
    kube.create(node_manifest("new"))
    said = text(stage, "doctor")
    assert "[broken]" not in said and "[warning]" not in said
    assert "[warming up] agents" in said and "[warming up] forecast" in said
    assert "cgroup v2, cgroupfs on 1 node (node)" in said

    kube.create(report_manifest("new", age_seconds=3600))
    kube.create(deployment_manifest(pod_manifest("api", tier=Tier.MID, namespace=namespace), replicas=0))
    kube.create(deployment_manifest(pod_manifest("koord-manager", namespace=namespace), replicas=0))
    metadata = {"name": "api", "namespace": namespace}
    floor = {"limits": [{"type": "Container", "min": {"cpu": "100m"}}]}
    kube.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": floor})
    stage.plane.kubectl("autoscale", "deployment/api", "-n", namespace, "--max=3")
    stage.set_policy(resource_qos_config="{colour: blue}")
    try:
        done = stage.plane.sublet("doctor", "-o", "json")
        assert "its report is 1h old, and one counts for 5m" in text(stage, "explain", "node/new")
    finally:
        stage.set_policy()
        kube.delete(report_path("new"))
        kube.delete("/api/v1/nodes/new")
        kube.delete(f"/api/v1/namespaces/{namespace}/limitranges")
    assert "the agent has been silent for up to 1h: 1 node (new)" in done.stdout
    broken = {each["topic"] for each in json.loads(done.stdout) if each["level"] == "broken"}
    assert (done.returncode, broken) == (1, {"agents", "rivals", "limit ranges", "autoscalers", "policy"})


def test_one_workload_that_cannot_be_read_stops_neither_doctor_nor_uninstall(stage, namespace):
    absurd = pod_manifest("absurd", namespace=namespace, cpu="1e17")
    stage.plane.kube.create(deployment_manifest(absurd, replicas=0))
    for command in (["doctor"], ["uninstall", "--dry-run"]):
        done = stage.plane.sublet(*command)
        assert done.stdout and f"{namespace}/absurd" in done.stderr, done.stderr


def test_an_evicted_pod_is_explained_after_it_has_gone_and_after_its_events_have(stage):
    kube = stage.plane.kube
    stage.host.write(stage.host.cgroup(stage.etl), "memory.current", 10 * GIB)
    stage.host.use_memory(13.5 * GIB)
    stage.wait_for_eviction()
    wait_until(lambda: any(event["reason"] == "MemoryPressure" for event in kube.events("default")))
    kube.delete(stage.etl)
    for _ in ("by its event", "by the report"):
        said = text(stage, "explain", "pod/etl")
        assert "node memory is at 84% (threshold 80%)" in said
        assert "-> request the memory that it really uses" in said
        kube.delete("/api/v1/namespaces/default/events")
    assert "default/etl was evicted" in text(stage, "explain", "node/node")


def test_doctor_finds_an_outage_a_missed_pod_and_another_publisher(stage):
    plane = stage.plane
    plane.service.stop()
    figures = {"status": {"capacity": {BATCH_CPU: "123"}}}
    plane.kube.request(
        "PATCH", "/api/v1/nodes/node/status", figures, "application/merge-patch+json", fieldManager="other"
    )
    long_ago = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
    plane.kube.request("PATCH", LEASE_PATH, long_ago, "application/merge-patch+json")
    findings = {each["topic"]: each for each in answer(stage, "doctor") if each["level"] == "broken"}
    assert "No tier pod can be created" in findings["webhook"]["message"]
    assert "Nobody has held its Lease" in findings["leader"]["message"]
    assert findings["rivals"]["message"].startswith("other also writes")

    plane.kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "sublet")
    wait_until(lambda: plane.kube.create(pod_manifest("stowaway", tier=Tier.BATCH)))
    plane.kubectl("delete", "crd", "clustercolocationprofiles.config.koordinator.sh")
    done = plane.sublet("doctor")
    assert "The definition of ClusterColocationProfile is missing" in done.stdout
    assert "mutatingwebhookconfigurations/sublet is missing" in done.stdout
    assert "1 tier pod never passed the webhook: default/stowaway" in done.stdout

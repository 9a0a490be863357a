"""A Deployment's pods, from the controller manager through the webhook to a stock scheduler."""

from collections import Counter

import pytest

from sublet.model.tiers import MID_CPU, MID_MEMORY, Tier
from tests.support.builders import as_pod, deployment_manifest, node_manifest, pod_manifest
from tests.support.reviews import priority_class_manifest
from tests.support.waiting import wait_until


@pytest.fixture
def kube(cluster):
    yield cluster.kube
    cluster.kube.delete("/api/v1/nodes")


def settled(kube, namespace, bound, waiting):
    """The pods, once so many are bound and the scheduler has turned so many down."""

    def pods_if_settled():
        pods = [as_pod(pod) for pod in kube.pods(namespace)]
        assert (sum(bool(p.node) for p in pods), sum(p.unschedulable for p in pods)) == (bound, waiting)
        return pods

    return wait_until(pods_if_settled, interval=0.5, timeout=240)


def test_300_mid_pods_fill_room_for_200_exactly_and_the_rest_follow(kube, namespace):
    nodes = [kube.create(node_manifest(f"n{n}", mid=("20", "64Gi"), batch=("4", "8Gi"))) for n in range(10)]
    kube.create(deployment_manifest(pod_manifest(priorityClassName="koord-mid", namespace=namespace), 300))
    pods = settled(kube, namespace, bound=200, waiting=100)
    assert set(Counter(pod.node for pod in pods if pod.node).values()) == {20}
    assert {pod["status"]["qosClass"] for pod in kube.pods(namespace)} == {"Burstable"}
    assert all(pod.requests == {MID_CPU: 1000, MID_MEMORY: 2**30} for pod in pods)

    for tier in (Tier.PROD, Tier.BATCH):
        kube.create(pod_manifest(tier.name.lower(), tier=tier, namespace=namespace))
    settled(kube, namespace, bound=202, waiting=100)

    for node in nodes:
        kube.patch(
            node, {"status": {part: {MID_CPU: "30000"} for part in ("capacity", "allocatable")}}, "status"
        )
    pods = settled(kube, namespace, bound=302, waiting=0)
    assert set(Counter(pod.node for pod in pods if pod.tier is Tier.MID).values()) == {30}


def test_a_pod_that_only_the_extender_refused_is_woken(kube, namespace):
    kube.create(node_manifest(mid=("8", "8Gi"), pods=10))
    for number in range(9):
        last = kube.create(pod_manifest(f"prod-{number}", namespace=namespace))
    settled(kube, namespace, bound=9, waiting=0)
    mid = kube.create(pod_manifest("mid", tier=Tier.MID, namespace=namespace))
    settled(kube, namespace, bound=9, waiting=1)
    assert "PodSlotsKeptForProduction" in kube.get(mid)["status"]["conditions"][0]["message"]
    kube.delete(last)
    settled(kube, namespace, bound=9, waiting=0)


def test_koordinators_priorities_do_not_let_a_tier_pod_preempt_production(kube, namespace):
    kube.create(priority_class_manifest("old-mid", 7000))
    kube.create(node_manifest(mid=("8", "8Gi"), pods=1))
    production = kube.create(pod_manifest("production", namespace=namespace))
    settled(kube, namespace, bound=1, waiting=0)
    mid = kube.create(pod_manifest("mid", qos="LS", priorityClassName="old-mid", namespace=namespace))
    settled(kube, namespace, bound=1, waiting=1)
    assert "nominatedNodeName" not in kube.get(mid)["status"]
    assert "deletionTimestamp" not in kube.get(production)["metadata"]


def test_a_tier_pod_preempts_a_lesser_one_of_its_own_tier(kube, namespace):
    kube.create(priority_class_manifest("urgent-batch", -4))
    kube.create(node_manifest(batch=("1", "8Gi")))
    lesser = kube.create(pod_manifest("lesser", tier=Tier.BATCH, namespace=namespace))
    settled(kube, namespace, bound=1, waiting=0)
    kube.create(
        pod_manifest("urgent", tier=Tier.BATCH, priorityClassName="urgent-batch", namespace=namespace)
    )
    assert wait_until(lambda: kube.get(lesser)["metadata"].get("deletionTimestamp"))


def test_on_a_large_cluster_replicas_land_apart_and_a_preference_is_honoured(kube, namespace):
    for number in range(100):
        kube.create(node_manifest(f"n{number}", mid=("2" if number == 42 else "64", "64Gi")))
    kube.create(deployment_manifest(pod_manifest(tier=Tier.MID, namespace=namespace), 60))
    assert len({pod.node for pod in settled(kube, namespace, bound=60, waiting=0)}) == 60

    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n42"]}]}
    affinity = {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
        }
    }
    picky = kube.create(pod_manifest("picky", tier=Tier.MID, namespace=namespace, affinity=affinity))
    assert wait_until(lambda: kube.get(picky)["spec"].get("nodeName")) == "n42"

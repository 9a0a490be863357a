"""The whole loop, with no figure written by hand: usage, forecast, offer, placement, closing."""

from sublet.model.quantity import whole
from sublet.model.tiers import MID_CPU, Tier
from tests.node.harness import guest
from tests.node.harness.node import patiently
from tests.node.harness.workloads import SATURATE, on_signal, workload

SETUPS = guest.SETUPS[:1]  # nothing here depends on the cgroup layout

SHOP = workload("shop", on_signal(SATURATE), cpu="3500m")
# More than all other production reserves, so only the shop's reservation can make room for it.
LODGER = workload("lodger", tier=Tier.MID, cpu="400m")
BURST = [workload(f"burst-{number}", tier=Tier.MID, cpu="150m") for number in range(6)]


def mid_cpu(node):
    """What the node offers and what is bound to it."""
    bound = [pod for pod in node.kube.pods("default") if pod["spec"].get("nodeName")]
    requests = (pod["spec"]["containers"][0]["resources"].get("requests", {}) for pod in bound)
    return whole(node.allocatable(MID_CPU)), sum(int(each.get(MID_CPU, 0)) for each in requests)


def is_closed(node):
    offered, bound = mid_cpu(node)
    return offered == bound and "NodeHot" in node.events(guest.NODE)


def test_an_idle_reservation_is_let_and_taken_back_without_failing_a_pod(node):
    node.set_policy({"colocation-config": {"midUnallocatedPercent": 0}})
    patiently(lambda: node.allocatable(MID_CPU) and mid_cpu(node)[0] < 400, "the node to offer too little")
    node.kube.create(LODGER)
    patiently(lambda: "FailedScheduling" in node.events("lodger"), "the Mid pod to be left pending")

    node.run(SHOP, LODGER)
    patiently(lambda: mid_cpu(node)[0] >= 400 + 2 * 150, "room for part of the burst")
    before = node.container_ids(SHOP, LODGER)

    # Some of the burst finds the node still open, and the figure falls while the kubelet is admitting it.
    node.container_cgroup(SHOP).signal("USR1")
    patiently(lambda: node.report()["usage"]["production"].get("cpuMilli", 0) > 1000, "the load to show")
    for pod in BURST:
        node.kube.create(pod)
    node.restart("kubelet")
    patiently(lambda: is_closed(node), "the node to close")

    # A starting kubelet admits every pod anew, this time against the lowered figure.
    node.restart("kubelet")
    witness = workload("witness")
    placed = [pod for pod in BURST if node.kube.get(pod)["spec"].get("nodeName")]
    node.run(witness, *placed)

    assert len(placed) < len(BURST)
    phases = [node.kube.get(pod)["status"]["phase"] for pod in BURST]
    assert phases == ["Running" if pod in placed else "Pending" for pod in BURST]
    assert node.container_ids(SHOP, LODGER) == before
    assert is_closed(node)

    node.remove(SHOP, LODGER, witness, *BURST)
    node.set_policy()

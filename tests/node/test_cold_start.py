"""The whole loop, with no figure written by hand: usage, forecast, offer, placement, closing."""

import pytest

from sublet.model.quantity import whole
from sublet.model.tiers import MID_CPU, Tier
from tests.node.harness import guest
from tests.node.harness.node import patiently
from tests.node.harness.workloads import SATURATE, on_signal, workload

SETUPS = guest.SETUPS[:1]  # nothing here depends on the cgroup layout

SHOP = workload("shop", on_signal(SATURATE), cpu="2500m", memory="768Mi")
MID_POD = workload("mid-pod", tier=Tier.MID, cpu="100m", memory="8Mi")
# More than can ever fit.
BURST = [workload(f"burst-{number}", tier=Tier.MID, cpu="200m", memory="8Mi") for number in range(14)]
WITNESS = workload("witness")
RESERVED_BY_OTHERS = 300  # the production pods that every test has, and the agent


@pytest.fixture(autouse=True)
def only_reservations_are_offered(node):
    node.set_policy({"colocation-config": {"midUnallocatedPercent": 0}})
    yield
    node.remove(SHOP, MID_POD, WITNESS, *BURST)
    node.set_policy()


def mid_cpu(node):
    """What the node offers and what is bound to it."""
    bound = [pod for pod in node.kube.pods("default") if pod["spec"].get("nodeName")]
    requests = (pod["spec"]["containers"][0]["resources"].get("requests", {}) for pod in bound)
    return whole(node.allocatable(MID_CPU)), sum(int(each.get(MID_CPU, 0)) for each in requests)


def is_closed(node):
    offered, bound = mid_cpu(node)
    return offered == bound and "NodeHot" in node.events(guest.NODE)


def test_an_idle_reservation_is_offered_and_taken_back_without_failing_a_pod(node):
    patiently(lambda: node.allocatable(MID_CPU) and mid_cpu(node)[0] < 100, "the node to offer too little")
    node.kube.create(MID_POD)
    patiently(lambda: "FailedScheduling" in node.events("mid-pod"), "the Mid pod to be left pending")

    node.run(SHOP, MID_POD)
    patiently(lambda: mid_cpu(node)[0] > RESERVED_BY_OTHERS, "the shop's reservation to be on offer")
    before = node.container_ids(SHOP, MID_POD)

    # Half of the burst comes before the load shows, and half while the figure is falling.
    node.container_cgroup(SHOP).signal("USR1")
    for pod in BURST[::2]:
        node.kube.create(pod)
    patiently(lambda: node.report()["usage"]["production"].get("cpuMilli", 0) > 1000, "the load to show")
    for pod in BURST[1::2]:
        node.kube.create(pod)
    patiently(lambda: is_closed(node), "the node to close")

    # A starting kubelet admits every pod anew, now against the lowered figure, and only then a new one.
    node.restart("kubelet")
    placed = [pod for pod in BURST if node.kube.get(pod)["spec"].get("nodeName")]
    node.run(WITNESS, *placed)

    assert len(placed) < len(BURST)
    phases = [node.kube.get(pod)["status"]["phase"] for pod in BURST]
    assert phases == ["Running" if pod in placed else "Pending" for pod in BURST]
    assert node.container_ids(SHOP, MID_POD) == before
    assert is_closed(node)

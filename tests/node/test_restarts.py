"""Nothing that the agent writes may keep the kubelet, the runtime or a container from starting."""

from sublet.model.tiers import Tier
from tests.node.harness.cgroups import Cgroup
from tests.node.harness.node import patiently
from tests.node.harness.workloads import (
    BATCH,
    MIB,
    MID_LS,
    PROD,
    PRODUCTION,
    SPIN,
    TIER_PODS,
    pinned,
    workload,
)


def test_with_every_feature_on_restarts_lose_no_pod_and_new_containers_start(node):
    busy = workload("busy", SPIN, tier=Tier.BATCH, cpu="100m", limits={"cpu": "2", "memory": "32Mi"})
    steady = (*PRODUCTION, *TIER_PODS, pinned("database"))
    node.run(busy, *steady)
    node.turn_every_feature_on()

    def is_suppressed():
        return node.pod_cgroup(busy).read("cpu.max")["cpu.max"] < 100_000

    patiently(is_suppressed, "the busy pod to be suppressed")
    node.pod_cgroup(BATCH).wait_for({"cpu.idle": 1})
    node.container_cgroup(PROD).wait_for({"cpu.max.burst": 50_000})
    before = node.container_ids(busy, *steady)

    node.restart("containerd", "kubelet")
    agent = node.agent()
    Cgroup.of_container(node.guest, agent).signal("KILL")
    node.container_cgroup(busy).signal("KILL")
    newcomers = [
        workload(f"new-{tier}", tier=tier, cpu="100m", limits={"cpu": "500m", "memory": "32Mi"})
        for tier in (Tier.MID, Tier.BATCH)
    ]
    node.run(*newcomers)
    patiently(lambda: node.container(busy)["restartCount"] == 1 and node.is_running(busy), "a new container")

    # Only an agent that has started again can have set these.
    for pod in (busy, newcomers[1]):
        node.container_cgroup(pod).wait_for({"memory.max": 32 * MIB})
    patiently(is_suppressed, "the busy pod to be suppressed again")
    node.pod_cgroup(MID_LS).wait_for(node.pod_cgroup(PROD).read("cpu.weight"))

    del before["busy"]
    assert node.container_ids(*steady) == before
    patiently(lambda: node.container(agent)["restartCount"] == 1, "the agent to have restarted once")
    assert "problems" not in node.report()
    assert [event["message"] for event in node.kube.events("default", fieldSelector="reason=Failed")] == []
    node.remove(busy, *newcomers)

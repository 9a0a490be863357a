"""The agent goes on protecting production through an upgrade, and on a node with no CPU to spare."""

from sublet.model.names import NAMESPACE
from sublet.model.tiers import Tier
from tests.node.harness import guest
from tests.node.harness.node import patiently
from tests.node.harness.workloads import BATCH, MIB, PROD, PRODUCTION, SATURATE, TIER_PODS, workload

SETUPS = guest.SETUPS[:1]


def test_an_upgrade_drops_no_value_and_disturbs_no_pod(node):
    def values():
        return node.settings_of(BATCH), node.settings_of(PROD)

    def replaced():
        seen.append(values())
        agent = node.agent()
        return agent["metadata"]["uid"] != old_agent and node.container(agent).get("ready")

    node.run(*TIER_PODS)
    node.container_cgroup(BATCH).wait_for({"memory.max": 64 * MIB})
    patiently(lambda: node.container_cgroup(BATCH).oom_score() < 1000, "the OOM bias")
    before, running = values(), node.container_ids(*PRODUCTION, *TIER_PODS)
    old_agent, seen = node.agent()["metadata"]["uid"], []

    node.plane.kubectl("rollout", "restart", f"--namespace={NAMESPACE}", "daemonset/sublet-agent")
    patiently(replaced, "the new agent")

    assert [each for each in [*seen, values()] if each != before] == []
    assert node.container_ids(*PRODUCTION, *TIER_PODS) == running


def test_the_agent_outranks_every_tier_and_works_while_mid_takes_every_cpu(node):
    hog = workload("hog", SATURATE, tier=Tier.MID, cpu="100m", memory="8Mi", limits={"cpu": str(guest.CORES)})
    node.run(hog, *TIER_PODS)
    assert node.agent()["spec"]["priority"] > max(node.kube.get(pod)["spec"]["priority"] for pod in TIER_PODS)
    patiently(lambda: node.report()["usage"]["midLS"].get("cpuMilli", 0) > 1000, "a report of the load")

    node.pod_cgroup(BATCH).write("memory.max", 900 * MIB)

    node.pod_cgroup(BATCH).wait_for({"memory.max": 64 * MIB})
    node.remove(hog)

"""What the kernel holds for each tier, under the shipped DaemonSet and the default policy."""

from itertools import pairwise

import pytest

from tests.node.harness.node import patiently
from tests.node.harness.workloads import (
    BATCH,
    BEST_EFFORT,
    FREE,
    MIB,
    MID_BE,
    MID_LS,
    PROD,
    PRODUCTION,
    TIER_PODS,
    pinned,
)


@pytest.fixture(autouse=True)
def tier_pods(node):
    node.run(*TIER_PODS)


def size(node):
    """200m to 500m of CPU and at most 64 MiB, as the kubelet spells it."""
    return {"cpu.weight": 204 if node.v1 else 8, "cpu.max": 50_000, "memory.max": 64 * MIB}


def burstable_weight(node):
    """The kubelet's weight for the burstable group, were the Mid+LS pod a production pod."""
    agent = node.agent()
    request = agent["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    shares = (2 * 200 + int(request.removesuffix("m"))) * 1024 // 1000
    return {"cpu.weight": shares if node.v1 else 1 + (shares - 2) * 9999 // 262_142}


def test_the_shipped_daemonset_becomes_ready_and_discovers_the_host(node):
    patiently(lambda: node.agent()["status"]["containerStatuses"][0]["ready"], "the agent's probe")
    report, setup = node.report(), node.guest.setup

    assert node.agent()["status"]["containerStatuses"][0]["restartCount"] == 0
    assert report["host"] == f"cgroup v{setup.cgroup_version}, {setup.driver}"
    assert report["features"]["memoryQoS"]["state"] == ("unsupported" if node.v1 else "active")
    assert "problems" not in report


def test_mid_and_batch_get_the_weight_and_limits_of_a_production_pod_of_their_size(node):
    for pod in (PROD, MID_LS, MID_BE, BATCH):
        node.pod_cgroup(pod).wait_for(size(node))
        node.container_cgroup(pod).wait_for(size(node))
    node.group("burstable").wait_for(burstable_weight(node))


def test_be_pods_as_a_whole_keep_the_lowest_weight(node):
    assert {node.kube.get(pod)["status"]["qosClass"] for pod in (MID_BE, BATCH, FREE)} == {"BestEffort"}
    node.group("besteffort").wait_for({"cpu.weight": 2 if node.v1 else 1, "cpu.idle": 0})


def test_absent_limits_mean_unlimited(node):
    for pod in (FREE, BEST_EFFORT):
        node.container_cgroup(pod).wait_for({"cpu.max": None, "memory.max": None})


def test_the_oom_killer_prefers_free_then_batch_then_mid_and_production_last(node):
    def ordered():
        ranks = ([FREE], [BATCH], [MID_BE, MID_LS], PRODUCTION)
        scores = [[node.container_cgroup(pod).oom_score() for pod in rank] for rank in ranks]
        assert all(min(sooner) > max(later) for sooner, later in pairwise(scores)), scores
        return True

    patiently(ordered, "the OOM scores")


def test_ls_memory_is_protected_from_reclaim_where_the_kernel_can(node):
    if node.v1:
        assert "memory.low" in node.report()["features"]["memoryQoS"]["cause"]
        return
    for pod, protected in ((PROD, 32 * MIB), (MID_LS, 32 * MIB), (MID_BE, 0), (BATCH, 0)):
        node.pod_cgroup(pod).wait_for({"memory.low": protected})
        node.container_cgroup(pod).wait_for({"memory.low": protected})
    for group in (node.group(), node.group("burstable")):
        assert group.read("memory.low")["memory.low"] >= 64 * MIB


def test_values_that_others_overwrite_are_repaired_and_counted(node):
    def repairs():
        metrics = node.guest.run(f"busybox wget -qO- http://{node.agent()['status']['podIP']}:9180/metrics")
        lines = [line for line in metrics.splitlines() if line.startswith("sublet_agent_drift_repairs_total")]
        return sum(float(line.split()[-1]) for line in lines)

    cgroups = [node.container_cgroup(BATCH), node.pod_cgroup(BATCH), node.pod_cgroup(MID_LS)]
    for cgroup in cgroups:
        cgroup.wait_for(size(node))
    counted = repairs()
    for cgroup in cgroups:
        cgroup.write("cpu.weight", 77)
    node.container_cgroup(BATCH).write("memory.max", 48 * MIB)
    node.pod_cgroup(BATCH).write("memory.max", 900 * MIB)
    node.pod_cgroup(BATCH).write("cpu.max", 90_000)

    for cgroup in cgroups:
        cgroup.wait_for(size(node))
    patiently(lambda: repairs() >= counted + 6, "the repairs to be counted")

    # With its own driver, systemd now applies what it remembers of every pod and container.
    node.guest.run("systemctl daemon-reload")
    for cgroup in cgroups:
        cgroup.wait_for(size(node))
    node.group("burstable").wait_for(burstable_weight(node))


def test_an_lsr_pod_has_a_cpu_that_no_other_ls_pod_may_use(node):
    database = pinned("database")
    node.run(database)
    node.container_cgroup(database).wait_for({"cpuset.cpus.effective": 3})
    for pod in (PROD, MID_LS):
        node.container_cgroup(pod).wait_for({"cpuset.cpus.effective": "0-2"})

from sublet.model.quantity import whole
from sublet.model.tiers import Tier
from tests.node.harness.guest import NODE
from tests.node.harness.node import patiently
from tests.node.harness.workloads import BATCH, MIB, MID_BE, MID_LS, PRODUCTION, hold_memory, workload


def test_a_batch_pod_is_stopped_at_its_memory_limit(node):
    # It grows for ever, so the outcome does not depend on who is faster at the start: it or the agent.
    growing = f"while :; do {hold_memory(16)} & sleep 1; done"
    glutton = workload("glutton", growing, tier=Tier.BATCH, limits={"memory": "40Mi"}, restartPolicy="Never")
    node.kube.create(glutton)

    # On v2 the whole container dies; on v1 only the process that the kernel chose.
    killed = patiently(lambda: node.guest.run("busybox dmesg | grep oom-kill: || true"), "an OOM kill")
    assert "CONSTRAINT_MEMCG" in killed
    assert node.pod_cgroup(glutton).path in killed
    assert "limit 40960kB" in node.guest.run("busybox dmesg | grep 'memory: usage'")
    node.remove(glutton)


def test_memory_pressure_evicts_batch_and_spares_mid_and_production(node):
    def used(kind=None):
        usage = node.report()["usage"]
        return sum(each.get("memoryBytes", 0) for name, each in usage.items() if kind in (name, None))

    spark = workload("spark", hold_memory(400), tier=Tier.BATCH, memory="100Mi")
    spared = (*PRODUCTION, MID_LS, MID_BE, BATCH)  # the small Batch pod too: no more goes than must
    node.run(spark, *spared)
    patiently(lambda: used("batch") >= 400 * MIB, "the Batch pod to take its memory")
    before = node.container_ids(*spared)

    # Between the watermark of 80% and the critical one of 90%.
    capacity = whole(node.kube.get(f"/api/v1/nodes/{NODE}")["status"]["capacity"]["memory"])
    cache = workload("cache", hold_memory(int(0.86 * capacity - used()) // MIB), memory="512Mi")
    node.run(cache)
    patiently(lambda: not node.kube.exists(spark), "the Batch pod to be evicted")
    patiently(lambda: not {"hot", "coolingUntil"} & node.report().keys(), "the node to recover")

    assert "80%" in node.events("spark")["MemoryPressure"]
    assert node.container_ids(*spared) == before
    assert node.container(cache)["restartCount"] == 0
    node.remove(cache)

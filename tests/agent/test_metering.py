"""What counts as in use, and whose use it is."""

import pytest
from structlog.testing import capture_logs

from sublet.model.report import PodSample, Usage
from sublet.model.tiers import Tier
from tests.support.hosts import GIB, StandInHost, resident
from tests.support.waiting import eventually

FILES = {
    1: ("memory.usage_in_bytes", "inactive_file 1\ntotal_inactive_file {}"),
    2: ("memory.current", "active_file 1\ninactive_file {}"),
}


@pytest.mark.parametrize("version", [1, 2])
async def test_page_cache_is_not_memory_in_use_and_evicts_nobody(tmp_path, start_agent, version):
    host = StandInHost(tmp_path, version)
    etl = host.start(resident("etl", Tier.BATCH))
    agent = await start_agent(host, etl)
    usage_file, stat = FILES[version]

    async def evictions_with(cache_bytes):
        for cgroup in (host.cgroup(etl), host.group()):
            host.write(cgroup, usage_file, 15 * GIB)
            host.write(cgroup, "memory.stat", stat.format(cache_bytes))
        for _ in range(2):
            agent.status.meter.sample(agent.reconciler.pods.values())
        with capture_logs() as logs:
            await agent.status.evictor.step()
        return [log["pod"] for log in logs if log["event"] == "would evict"]

    assert await evictions_with(14 * GIB) == []
    assert agent.status.meter.latest.usage.batch.memory_bytes == GIB
    assert await evictions_with(0) == ["default/etl"]


async def test_a_batch_pod_that_comes_or_goes_between_samples_is_not_the_system(tmp_path, start_agent):
    host = StandInHost(tmp_path)
    agent = await start_agent(host)

    def usage_after(cpu_seconds):
        for cgroup in ("", host.group(), host.group("besteffort")):
            host.write(cgroup, "cpu.stat", f"usage_usec {cpu_seconds * 10**6}")
        sample = agent.status.meter.sample(agent.reconciler.pods.values())
        return sample and sample.usage

    usage_after(0)
    etl = agent.place(resident("etl", Tier.BATCH))
    host.write(host.cgroup(etl), "memory.current", 2 * GIB)
    host.use_memory(3 * GIB)
    await eventually(lambda: agent.reconciler.pods)
    arrived = usage_after(10)
    assert (arrived.system, arrived.batch.memory_bytes) == (Usage(0, GIB), 2 * GIB)

    host.stop(etl)
    await eventually(lambda: not agent.reconciler.pods)
    left = usage_after(20)
    assert left.system.cpu_milli == 0 < left.batch.cpu_milli


async def test_a_be_pod_that_outlives_its_deletion_does_not_pass_for_ls_load(tmp_path, start_agent):
    host = StandInHost(tmp_path)
    stuck, mid = host.start(resident("stuck", Tier.BATCH)), host.start(resident("mid", Tier.MID))
    stuck["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    agent = await start_agent(host, stuck, mid)
    agent.set_policy(resource_threshold_config={"cpuEvictTimeWindowSeconds": 0})
    for each in agent.reconciler.pods.values():
        agent.status.meter.pods[each.pod.uid] = PodSample(each.pod, Usage(7000 if each.best_effort else 1000))
    await agent.status.evictor.step()
    assert agent.status.evictor.pressure.reasons == ()

"""What counts as memory in use."""

import pytest
from structlog.testing import capture_logs

from sublet.model.tiers import Tier
from tests.support.hosts import GIB, StandInHost, resident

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

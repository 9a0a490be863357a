"""The kernel's own rules, on real v1 CPU cgroups of the test's making."""

import sys
import time
from pathlib import Path

import pytest

from agent.suppression.gauges import HarmGauge
from sublet.model.report import ThrottleCause
from sublet.model.tiers import Tier
from tests.support.hosts import RealCpuHost, resident
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not RealCpuHost.possible(), reason="needs writable cgroup v1 CPU controllers")
SPIN = (sys.executable, "-Sc", "while True: pass")


@pytest.fixture
def host(tmp_path):
    with RealCpuHost(tmp_path) as made:
        yield made


async def test_a_pod_and_its_container_are_lowered_and_raised_in_the_order_allowed(host, start_agent):
    agent = await start_agent(host)
    etl = agent.place(resident("etl", Tier.BATCH, cpu_limit="2"))
    await agent.holds(host.cgroup(etl, "app"), {"cpu.cfs_quota_us": 200000, "cpu.shares": 1024})
    for quota_milli, quota in (({etl["metadata"]["uid"]: 100}, "10000"), ({}, "200000")):
        agent.reconciler.suppress(quota_milli, None)
        assert [host.read(host.cgroup(etl, name), "cpu.cfs_quota_us") for name in (None, "app")] == [
            quota
        ] * 2
    host.write(host.cgroup(etl), "cpu.cfs_quota_us", -1)
    await agent.holds(host.cgroup(etl), {"cpu.cfs_quota_us": 200000})


async def test_a_suppressed_pod_can_still_start_a_container_with_a_native_limit(host, start_agent):
    free = host.start(resident("free", Tier.FREE, cpu_limit="2"))
    agent = await start_agent(host, free)
    agent.reconciler.suppress({free["metadata"]["uid"]: 100}, None)
    assert host.read(host.cgroup(free, "app"), "cpu.cfs_quota_us") == "10000"
    host.make(host.cgroup(free, "restarted"))
    host.write(host.cgroup(free, "restarted"), "cpu.cfs_quota_us", 200000)  # EINVAL under a lower pod quota
    await agent.holds(host.cgroup(free, "restarted"), {"cpu.cfs_quota_us": 200000})


async def test_cpu_idle_and_burst_come_and_go_without_a_refusal(host, start_agent):
    if not host.file(host.group(), "cpu.idle").exists():
        pytest.skip("needs Linux 5.15")
    etl, web = host.start(resident("etl", Tier.BATCH, cpu="2")), host.start(resident("web", cpu_limit="1"))
    agent = await start_agent(host, etl, web)
    idle = {"beClass": {"cpuQOS": {"enable": True, "schedIdle": 1}}}
    agent.set_policy(resource_qos_config=idle, cpu_burst_config={"policy": "auto", "cpuBurstPercent": 1000})
    await agent.holds(host.cgroup(etl), {"cpu.idle": 1})
    await agent.holds(host.cgroup(web, "app"), {"cpu.cfs_burst_us": 100000})
    agent.set_policy()
    await agent.holds(host.cgroup(etl), {"cpu.idle": 0, "cpu.shares": 2048})
    await agent.holds(host.cgroup(web, "app"), {"cpu.cfs_burst_us": 0})


async def test_no_watch_outlives_its_cgroup(host, start_agent):
    agent = await start_agent(host)

    def watches():
        return Path(f"/proc/self/fdinfo/{agent.kernel.tree.inotify.descriptor}").read_text().count("wd:")

    before, etl = watches(), agent.place(resident("etl", Tier.BATCH))
    await eventually(lambda: watches() > before)
    host.stop(etl)
    await eventually(lambda: watches() == before)


async def test_an_ls_pods_threshold_holds_be_at_its_floor_and_spares_mid_ls(host, start_agent):
    asks = {"scheduling.koordinator.sh/cpuSuppressThreshold": "1%"}
    mid = host.start(resident("mid", Tier.MID, annotations=asks))
    etl = host.start(resident("etl", Tier.BATCH, annotations={"scheduling.koordinator.sh/cpuIdle": "5%"}))
    agent = await start_agent(host, mid, etl)
    agent.set_policy(resource_threshold_config={"podAnnotations": {"minSuppressThresholdPercent": 1}})
    host.write(host.group("besteffort"), "cpu.shares", 1024)  # so that it runs on a busy machine too
    for pod in (mid, etl):
        host.run(host.cgroup(pod, "app"), *SPIN)

    def throttled():
        return {pod.name: pod.throttle_cause for pod in agent.status.pod_reports() if pod.throttled_percent}

    await agent.suppresses(lambda: host.read(host.cgroup(etl), "cpu.cfs_quota_us") == "5000" and throttled())
    assert throttled() == {"etl": ThrottleCause.SUPPRESSED}
    assert agent.status.suppressor.report.asked_by == "default/mid"
    assert host.read(host.cgroup(mid), "cpu.cfs_quota_us") == "6400000"
    host.kill_children()
    await agent.suppresses(lambda: host.read(host.cgroup(etl), "cpu.cfs_quota_us") == "-1")


async def test_waiting_for_a_cpu_is_measured_without_psi(host, start_agent):
    web = host.start(resident("web"))
    agent = await start_agent(host, web)
    for _ in range(len(agent.kernel.cpus) + 2):
        host.run(host.cgroup(web, "app"), *SPIN)
    gauge = HarmGauge(agent.kernel)
    await eventually(lambda: gauge.worst(agent.reconciler.pods.values(), time.monotonic())[0] > 1)

"""CPU pinning, and the features that need a particular kernel or processor, on stand-in trees."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.features import Feature
from agent.kernel import processes
from agent.kernel.topology import Core, format_cpus
from agent.values.pinning import PinRequest, pick, pin
from sublet.model.cpu_lists import parse_cpus
from sublet.model.report import PodSample, Support, Usage
from sublet.model.tiers import QoS, Tier
from tests.support.hosts import StandInHost, resident
from tests.support.waiting import eventually

CORES = [Core(number // 4, frozenset({number, number + 8})) for number in range(8)]
CPUS = frozenset(range(16))


def pinned(name, qos, cores):
    return resident(name, qos=qos, cpu=cores, cpu_limit=cores, memory_limit="1Gi")


def test_cpus_come_as_whole_cores_of_one_numa_node():
    assert pick(CORES, CPUS, 4) == {6, 7, 14, 15}
    assert pick(CORES, CPUS - {0, 1, 8, 9}, 4) == {2, 3, 10, 11}  # the tighter node
    assert pick(CORES, CPUS - {12}, 3) == {4, 7, 15}  # the odd one fills a broken core


@given(st.lists(st.integers(1, 9), max_size=6), st.integers(0, 5))
def test_pins_never_overlap_leave_a_shared_cpu_and_stay_put(counts, leaver):
    requests = [PinRequest(str(number), QoS.LSE, count, frozenset()) for number, count in enumerate(counts)]
    pins = pin(requests, CORES, CPUS)
    taken = [cpu for cpus in pins.own.values() for cpu in cpus]
    assert len(taken) == len(set(taken)) < len(CPUS)
    assert all(len(cpus) == counts[int(uid)] for uid, cpus in pins.own.items())
    staying = {uid: cpus for uid, cpus in pins.own.items() if uid != str(leaver)}
    assert (
        pin([PinRequest(uid, QoS.LSE, len(cpus), cpus) for uid, cpus in staying.items()], CORES, CPUS).own
        == staying
    )


@given(st.frozensets(st.integers(0, 40)))
def test_cpu_lists_survive_the_kernels_notation(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus


@pytest.mark.parametrize("version", [1, 2])
async def test_lse_runs_alone_and_lsr_shares_only_with_be(tmp_path, start_agent, version):
    host = StandInHost(tmp_path, version)
    level = "app" if version == 1 else None
    lse = host.start(pinned("lse", "LSE", "2"))
    agent = await start_agent(host, lse)
    others = [
        agent.place(pod) for pod in (pinned("lsr", "LSR", "2"), resident("web"), resident("etl", Tier.BATCH))
    ]
    for pod, cpus in zip((lse, *others), ("3,7", "2,6", "0-1,4-5", "0-2,4-6"), strict=True):
        await agent.holds(host.cgroup(pod, level), {"cpuset.cpus": cpus})

    agent.task.cancel()
    host.stop(lse)
    agent = await start_agent(host, *others)
    for pod, cpus in zip(others, ("2,6", "0-1,3-5,7", "0-7"), strict=True):
        await agent.holds(host.cgroup(pod, level), {"cpuset.cpus": cpus})

    agent.place(pinned("greedy", "LSE", "6"))
    assert "too few are left" in (await eventually(lambda: agent.reconciler.problems))[0]


@pytest.mark.parametrize(("request_cores", "limit_cores"), [("1500m", "1500m"), ("1", "4")])
async def test_pinning_never_takes_cpu_from_a_pod_that_missed_admission(
    tmp_path, start_agent, request_cores, limit_cores
):
    host = StandInHost(tmp_path)
    lsr = host.start(resident("lsr", qos="LSR", cpu=request_cores, cpu_limit=limit_cores, memory_limit="1Gi"))
    before = host.contents()
    await start_agent(host, lsr)
    assert host.contents() == before


async def test_ls_load_is_measured_against_the_cpus_that_pinning_leaves(tmp_path, start_agent):
    host = StandInHost(tmp_path)
    lsr, web = host.start(pinned("lsr", "LSR", "6")), host.start(resident("web"))
    agent = await start_agent(host, lsr, web)
    agent.set_policy(resource_threshold_config={"cpuEvictTimeWindowSeconds": 0})
    pod = agent.reconciler.pods[web["metadata"]["uid"]].pod
    agent.status.meter.pods[pod.uid] = PodSample(pod, Usage(1900))
    await agent.status.evictor.step()
    assert [(each.reason, each.percent) for each in agent.status.evictor.pressure.sustained] == [
        ("LSCPUPressure", 95)
    ]


@pytest.mark.parametrize("version", [1, 2])
async def test_the_static_cpu_manager_is_left_to_its_job(tmp_path, start_agent, version):
    host = StandInHost(tmp_path, version)
    lse = host.start(pinned("lse", "LSE", "2"))
    host.write(host.cgroup(lse, "app"), "cpuset.cpus", "1,5")
    before = host.contents()
    status = (await start_agent(host, lse)).reconciler.features[Feature.CPU_PINNING]
    assert status.state is Support.OFF
    assert "static CPU manager" in status.cause
    assert host.contents() == before


async def test_a_vendor_kernel_gets_group_identity_and_background_reclaim(tmp_path, start_agent):
    extras = {
        "cpu.bvt_warp_ns": 0,
        "memory.wmark_ratio": 0,
        "memory.wmark_scale_factor": 50,
        "memory.wmark_min_adj": 0,
    }
    host = StandInHost(tmp_path, files=extras)
    agent = await start_agent(host)
    web, etl = agent.place(resident("web")), agent.place(resident("etl", Tier.BATCH))
    on = {"cpuQOS": {"enable": True}}
    agent.set_policy(
        resource_qos_config={"lsClass": on, "beClass": {"cpuQOS": {"enable": True, "schedIdle": 1}}}
    )
    await agent.holds(host.cgroup(web), {"cpu.bvt_warp_ns": 2, "cpu.idle": 0})
    await agent.holds(host.cgroup(etl), {"cpu.bvt_warp_ns": -1, "cpu.idle": 1})
    await agent.holds(host.group("besteffort"), {"cpu.bvt_warp_ns": -1, "cpu.idle": 0})
    await agent.holds(host.cgroup(etl, "app"), {"memory.wmark_ratio": 95, "memory.wmark_min_adj": 50})
    await agent.holds(host.cgroup(web, "app"), {"memory.wmark_scale_factor": 20, "memory.wmark_min_adj": -25})


async def test_be_threads_join_a_resctrl_group_that_goes_with_the_policy(tmp_path, start_agent):
    host, resctrl = StandInHost(tmp_path), tmp_path / "sys/fs/resctrl"
    files = {
        "schemata": "    L3:0=7ff;1=7ff\n    MB:0=100;1=100\n",
        "info/L3/cbm_mask": "7ff\n",
        "info/MB/bandwidth_gran": "10",
    }
    for name, text in files.items():
        (resctrl / name).parent.mkdir(parents=True, exist_ok=True)
        (resctrl / name).write_text(text)
    etl = host.start(resident("etl", Tier.BATCH))
    agent = await start_agent(host, etl, host.start(resident("web")))
    agent.set_policy(resource_qos_config={"beClass": {"resctrlQOS": {"enable": True, "mbaPercent": 45}}})
    group = resctrl / "sublet-BE"
    await eventually((group / "tasks").exists)
    assert (group / "schemata").read_text() == "L3:0=f;1=f\nMB:0=50;1=50\n"
    assert (group / "tasks").read_text().split() == [host.read(host.cgroup(etl, "app"), "cgroup.threads")]

    for file in group.iterdir():  # the real file system removes them with the group
        file.unlink()
    agent.set_policy()
    await eventually(lambda: not group.exists())


async def test_be_processes_share_one_core_scheduling_cookie(tmp_path, start_agent):
    cookies = {}

    def prctl(command, pid):
        caller = threading.current_thread()
        if command == processes.CREATE:
            cookies[caller] = 7
        elif command == processes.SHARE_TO:
            cookies[pid] = cookies.get(caller, 0)
        return cookies.get(pid, 0)

    def held():
        return [cookies.get(int(host.read(host.cgroup(pod, "app"), "cgroup.procs")), 0) for pod in pods]

    host = StandInHost(tmp_path)
    pods = [host.start(resident(tier, tier)) for tier in Tier]
    agent = await start_agent(host, *pods, prctl=prctl)
    agent.set_policy(
        resource_qos_config={"policies": {"cpuPolicy": "coreSched"}, "beClass": {"cpuQOS": {"enable": True}}}
    )
    await eventually(lambda: held() == [0, 0, 7, 7])
    agent.set_policy()
    await eventually(lambda: held() == [0, 0, 0, 0])

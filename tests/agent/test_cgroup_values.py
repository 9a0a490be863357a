"""What reaches the kernel for each tier, on stand-in trees of every layout."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from agent.enforcement.journal import Journal
from agent.kernel import files
from agent.kernel.knobs import Knob
from agent.view import View
from sublet.model.names import EXCLUDE_LABEL
from sublet.model.report import Phase
from sublet.model.tiers import TIER_LABEL, Tier
from tests.support.builders import container
from tests.support.hosts import GIB, StandInHost, app, resident, with_status
from tests.support.waiting import eventually

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def host(tmp_path):
    return StandInHost(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("driver", "runtime", "parent"),
    [
        ("cgroupfs", "", ""),
        ("cgroupfs", "crio-", "custom"),
        ("systemd", "cri-containerd-", ""),
        ("systemd", "crio-", ""),
        ("systemd", "docker-", "custom"),
    ],
)
async def test_batch_gets_its_values_in_any_layout(tmp_path, start_agent, version, driver, runtime, parent):
    host = StandInHost(tmp_path, version, driver, runtime, parent)
    agent = await start_agent(host)
    etl = agent.place(resident("etl", Tier.BATCH, cpu="2", cpu_limit="3", memory_limit="2Gi"))
    values = {
        1: {"cpu.shares": 2048, "cpu.cfs_quota_us": 300000, "memory.limit_in_bytes": 2 * GIB},
        2: {"cpu.weight": 79, "cpu.max": "300000 100000", "memory.max": 2 * GIB},
    }
    await agent.holds(host.cgroup(etl), values[version])
    await agent.holds(host.cgroup(etl, "app"), values[version])
    assert (agent.kernel.layout.version, agent.kernel.layout.driver) == (version, driver)
    assert agent.reconciler.phase is Phase.ENFORCING


async def test_one_container_without_a_limit_leaves_the_pod_without_one(host, start_agent):
    agent = await start_agent(host)
    containers = [app("a", Tier.BATCH, cpu_limit="1", memory_limit="1Gi"), app("b", Tier.BATCH)]
    etl = agent.place(resident("etl", Tier.BATCH, containers=containers))
    await agent.holds(host.cgroup(etl, "a"), {"cpu.max": "100000 100000", "memory.max": GIB})
    await agent.holds(host.cgroup(etl), {"cpu.weight": 79, "cpu.max": "max 100000", "memory.max": "max"})
    await agent.holds(host.cgroup(etl, "b"), {"cpu.weight": 39, "cpu.max": "max 100000"})


@pytest.mark.parametrize(("asked", "limit"), [("1Gi", GIB), ("64Gi", 2 * GIB), ("plenty", 2 * GIB)])
async def test_a_pod_level_limit_in_the_admission_record_can_only_tighten(host, start_agent, asked, limit):
    record = json.dumps({"version": 1, "askedForPod": {"limits": {"memory": asked}}})
    etl = host.start(
        resident("etl", Tier.BATCH, memory_limit="2Gi", annotations={"sublet.dev/admission": record})
    )
    await (await start_agent(host, etl)).holds(host.cgroup(etl), {"memory.max": limit})


@pytest.mark.parametrize("runtime_weight", [39, 100])
async def test_mid_ls_weighs_what_production_weighs(host, start_agent, runtime_weight):
    web = host.start(resident("web"))
    host.write(host.cgroup(web, "app"), "cpu.weight", runtime_weight)
    agent = await start_agent(host, web)
    mid = agent.place(resident("mid", Tier.MID))
    await agent.holds(host.cgroup(mid), {"cpu.weight": 39, "cpu.max": "6400000 100000"})
    await agent.holds(host.cgroup(mid, "app"), {"cpu.weight": runtime_weight})
    await agent.holds(host.group("burstable"), {"cpu.weight": 79})
    host.stop(mid)
    await agent.holds(host.group("burstable"), {"cpu.weight": 39})


async def test_a_container_is_limited_before_the_status_names_it(host, start_agent):
    agent = await start_agent(host)
    small, large = app("small", Tier.BATCH, memory_limit="1Gi"), app("large", Tier.BATCH, memory_limit="3Gi")
    etl = agent.tell(resident("etl", Tier.BATCH, containers=[small, large]))
    host.start_sandbox(etl)
    host.start_container(etl, small)
    await agent.holds(host.cgroup(etl), {"memory.max": 4 * GIB})
    await agent.holds(host.cgroup(etl, "small"), {"memory.max": 3 * GIB})  # it could be either
    host.link_log(etl, "small")
    await agent.holds(host.cgroup(etl, "small"), {"memory.max": GIB})
    host.start_container(etl, large)
    await agent.holds(host.cgroup(etl, "large"), {"memory.max": 3 * GIB})
    agent.tell(with_status(etl))
    await agent.holds(host.cgroup(etl, "sandbox"), {"memory.max": "max", "cpu.weight": 1})


async def test_drift_is_repaired_and_counted(host, start_agent):
    def repairs():
        return REGISTRY.get_sample_value("sublet_agent_drift_repairs_total", {"knob": "cpu.max"}) or 0

    etl = host.start(resident("etl", Tier.BATCH, cpu_limit="1"))
    agent, before = await start_agent(host, etl), repairs()
    host.write(host.cgroup(etl), "cpu.max", "max 50000")
    await agent.holds(host.cgroup(etl), {"cpu.max": "50000 50000"})
    assert repairs() == before + 1


async def test_v1_leaves_the_runtime_time_to_read_its_own_weight_back(tmp_path, start_agent, monkeypatch):
    host = StandInHost(tmp_path, version=1)
    etl = host.start(resident("etl", Tier.BATCH, cpu_limit="1"))
    agent, cgroups = await start_agent(host, etl), (host.cgroup(etl, "app"), host.cgroup(etl))
    await agent.holds(cgroups[0], {"cpu.shares": 1024})

    with monkeypatch.context() as patch:
        patch.setattr("agent.enforcement.writer._READ_BACK_SECONDS", 3600)
        for cgroup in cgroups:
            host.write(cgroup, "cpu.shares", 2)
        host.write(cgroups[0], "cpu.cfs_quota_us", -1)
        await agent.holds(cgroups[0], {"cpu.cfs_quota_us": 100000})
        await agent.sweep()
        assert [host.read(cgroup, "cpu.shares") for cgroup in cgroups] == ["2", "2"]
    for cgroup in cgroups:
        await agent.holds(cgroup, {"cpu.shares": 1024})


async def test_production_is_left_alone_until_a_tier_pod_arrives(host, start_agent):
    web, proxy = host.start(resident("web")), host.start(resident("proxy", cpu=None, memory=None))
    before = host.contents()
    agent = await start_agent(host, web, proxy)
    assert host.contents() == before

    tiers = [agent.place(resident(tier, tier)) for tier in (Tier.FREE, Tier.BATCH, Tier.MID)]
    await eventually(
        lambda: [host.oom_score(pod) for pod in (*tiers, proxy, web)] == [1000, 850, 700, 500, 469]
    )
    await agent.holds(host.cgroup(proxy), {"cpu.weight": 10000, "cpu.max": "max 100000"})
    await agent.holds(host.cgroup(web, "app"), {"memory.low": GIB, "memory.min": 0})
    await agent.holds(host.cgroup(tiers[1]), {"memory.low": 0})
    await agent.holds(host.group(), {"memory.low": 2 * GIB})

    for pod in tiers:
        host.stop(pod)
    await eventually(lambda: host.contents() == before)
    assert list((host.root / "state/claims").iterdir()) == []


async def test_memory_qos_and_burst_follow_the_policy(host, start_agent):
    agent = await start_agent(host)
    web = agent.place(resident("web", cpu_limit="2"))
    etl = agent.place(resident("etl", Tier.BATCH, cpu_limit="1", memory_limit="3Gi"))
    classes = {
        "lsClass": {"memoryQOS": {"minLimitPercent": 50}},
        "beClass": {"memoryQOS": {"throttlingPercent": 50}},
    }
    agent.set_policy(
        resource_qos_config=classes, cpu_burst_config={"policy": "auto", "cpuBurstPercent": 1000}
    )
    await agent.holds(host.cgroup(web, "app"), {"memory.min": GIB // 2, "cpu.max.burst": 200000})
    await agent.holds(host.group("burstable"), {"memory.min": GIB // 2})
    await agent.holds(host.cgroup(etl, "app"), {"memory.high": 2 * GIB, "cpu.max.burst": 0})
    agent.reconciler.set_burst_factors({web["metadata"]["uid"]: 1.5})
    await agent.holds(host.cgroup(web, "app"), {"cpu.max": "300000 100000"})

    agent.set_policy()
    await agent.holds(
        host.cgroup(web, "app"), {"memory.min": 0, "cpu.max.burst": 0, "cpu.max": "200000 100000"}
    )
    await agent.holds(host.cgroup(etl, "app"), {"memory.high": "max"})


async def test_a_tier_pod_gains_nothing_by_what_it_writes_about_itself(host, start_agent):
    annotations = {
        "sublet.dev/admission": json.dumps({"version": 1, "asked": {"app": {"requests": {"cpu": "64"}}}}),
        "node.koordinator.sh/extended-resource-spec": '{"containers":{"app":{"requests":{"cpu":"64"}}}}',
        "koordinator.sh/oom-score-adj": "-1000",
        "koordinator.sh/cpuBurst": '{"policy":"auto"}',
        "kubernetes.io/config.mirror": "0" * 32,
    }
    etl = resident("etl", Tier.BATCH, cpu_limit="1", annotations=annotations)
    etl["metadata"]["labels"] = {TIER_LABEL: "koord-prod", "koordinator.sh/qosClass": "LS"}
    mid = resident("mid", Tier.MID, cpu_limit="1", annotations=annotations)
    # One native request puts BE work in the burstable group, beside production.
    sneaked = resident(
        "sneaked", Tier.BATCH, containers=[app(tier=Tier.BATCH, cpu="8"), container("x", {"cpu": "1m"})]
    )
    agent = await start_agent(host)
    agent.set_policy(cpu_burst_config={"podAnnotations": True})
    for pod in (etl, mid, sneaked):
        agent.place(pod)
    await agent.holds(host.cgroup(etl), {"cpu.weight": 39, "cpu.max": "100000 100000"})
    await eventually(lambda: [host.oom_score(pod) for pod in (etl, mid, sneaked)] == [850, 700, 850])
    await agent.holds(host.cgroup(mid), {"cpu.weight": 39, "cpu.max.burst": 0})
    await agent.holds(host.cgroup(sneaked), {"cpu.weight": 1})
    assert agent.reconciler.pods[etl["metadata"]["uid"]].pod.tier is Tier.BATCH


async def test_a_lifted_quota_gives_back_the_runtime_class_overhead_too(host, start_agent):
    free = host.start(resident("free", Tier.FREE, cpu_limit="1", spec={"overhead": {"cpu": "250m"}}))
    host.write(host.cgroup(free), "cpu.max", "125000 100000")  # as the kubelet sets it
    agent = await start_agent(host, free)
    for quotas, held in (({free["metadata"]["uid"]: 100}, "10000 100000"), ({}, "125000 100000")):
        agent.reconciler.suppress(quotas, None)
        assert host.read(host.cgroup(free), "cpu.max") == held


async def test_a_static_pod_is_found_under_its_hash(host, start_agent):
    static = resident("static", annotations={"kubernetes.io/config.mirror": "a" * 32})
    running = host.start(static | {"metadata": static["metadata"] | {"uid": "a" * 32}})
    agent = await start_agent(host, running | {"metadata": static["metadata"]})
    assert agent.reconciler.pods["a" * 32].pod.name == "static"


async def test_a_force_deleted_pod_stays_limited_and_is_then_forgotten(host, start_agent):
    etl = host.start(resident("etl", Tier.BATCH, cpu_limit="1"))
    agent = await start_agent(host, etl)
    agent.delete(etl)
    await eventually(lambda: agent.reconciler.pods[etl["metadata"]["uid"]].deleted)
    host.write(host.cgroup(etl), "cpu.max", "max 100000")
    await agent.holds(host.cgroup(etl), {"cpu.max": "100000 100000"})
    host.stop(etl)
    await eventually(lambda: not agent.reconciler.pods and not agent.kernel.tree.pods)


async def test_features_that_are_off_write_nothing(host, start_agent):
    agent = await start_agent(host)
    off = {name: {"memoryQOS": {"enable": False}} for name in ("lsrClass", "lsClass", "beClass")}
    agent.set_policy(resource_qos_config=off | {"policies": {"tierLimits": False, "oomBias": False}})
    pods = [host.start(resident(tier, tier, cpu_limit="1")) for tier in Tier]
    before = host.contents()
    for pod in pods:
        agent.tell(pod)
    await eventually(lambda: len(agent.reconciler.pods) == len(pods))
    assert host.contents() == before
    assert agent.reconciler.phase is Phase.UNPROTECTED


async def test_a_value_that_the_kernel_refuses_is_reported_and_retried(host, start_agent):
    etl = host.start(resident("etl", Tier.BATCH, memory_limit="1Gi"))
    limit = host.file(host.cgroup(etl), "memory.max")
    limit.unlink()
    limit.symlink_to("/dev/full")
    agent = await start_agent(host, etl)
    while not agent.reconciler.problems:
        await agent.sweep()
    assert agent.reconciler.problems == [
        "the kernel refuses memory.max for pod default/etl: No space left on device"
    ]
    limit.unlink()
    limit.write_text("max")
    await agent.holds(host.cgroup(etl), {"memory.max": GIB})
    assert agent.reconciler.problems == []


async def test_a_pod_already_over_a_limit_that_v1_will_not_set_is_evicted(tmp_path, start_agent, monkeypatch):
    def busy(path, text, write=files.write):
        if path.endswith("memory.limit_in_bytes"):
            raise OSError(errno.EBUSY, "Device or resource busy")
        write(path, text)

    monkeypatch.setattr(files, "write", busy)
    host = StandInHost(tmp_path, version=1)
    agent = await start_agent(host, host.start(resident("etl", Tier.BATCH, memory_limit="1Gi")))
    with capture_logs() as logs:
        while not logs:
            await agent.sweep()
            await agent.status.evictor.step()
    assert (logs[0]["event"], logs[0]["reason"]) == ("would evict", "OverMemoryLimit")


@pytest.mark.parametrize("version", [1, 2])
async def test_everything_is_undone_after_a_crash(tmp_path, start_agent, version):
    host = StandInHost(tmp_path, version)
    pods = [host.start(resident(tier, tier, cpu_limit="2", memory_limit="2Gi")) for tier in Tier]
    before = host.contents()
    first = await start_agent(host, *pods)
    first.set_policy(cpu_burst_config={"policy": "auto"})
    first.reconciler.suppress({pod["metadata"]["uid"]: 100 for pod in pods[2:]}, None)
    await first.holds(host.cgroup(pods[0]), {"cpu.max.burst" if version == 2 else "cpu.cfs_burst_us": 200000})
    first.task.cancel()

    second = await start_agent(host, *pods)
    second.label(**{EXCLUDE_LABEL: "true"})
    await eventually(lambda: second.reconciler.phase is Phase.RESTORED)
    assert host.contents() == before


async def test_restoring_says_that_it_waits_for_the_cgroup_of_a_deleted_pod(host, start_agent):
    etl = host.start(resident("etl", Tier.BATCH))
    (await start_agent(host, etl)).task.cancel()
    agent = await start_agent(host)
    agent.label(**{EXCLUDE_LABEL: "true"})
    await agent.sweep()
    assert agent.reconciler.phase is Phase.RESTORING
    assert etl["metadata"]["uid"] in agent.reconciler.problems[0]
    host.stop(etl)
    await eventually(lambda: agent.reconciler.phase is Phase.RESTORED)


async def test_state_of_format_1_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("agent.view._API_PATIENCE_SECONDS", 0)
    state = shutil.copytree(FIXTURES / "state-1", tmp_path / "state")
    (state / "claims/damaged.json").write_text('{"version": 1, "slo')
    assert Journal(state / "claims").slots == {"1234": {("kubepods/besteffort/pod1234", Knob.QUOTA)}}
    view = View(None, "node", state)
    await view.start()
    assert view.pods["1234"].pod.cpu_milli == 500
    assert view.thresholds.memory_evict_threshold_percent == 75

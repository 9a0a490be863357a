"""`sublet agent` against a real API server, under the shipped RBAC and admission policy."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from sublet.cluster.reports import report_path
from sublet.model.names import API_VERSION, EXCLUDE_LABEL, RESTORE_ANNOTATION
from sublet.model.report import KIND
from sublet.model.tiers import Tier
from tests.support.agents import POLICY, AgentProcess, agent_token, install_agent, set_policy
from tests.support.builders import node_manifest
from tests.support.control_plane import ControlPlane
from tests.support.hosts import GIB, StandInHost, resident
from tests.support.kube import Refused, path
from tests.support.programs import SUBLET, program
from tests.support.waiting import wait_until

QUICK = {"colocation_config": {"metricReportIntervalSeconds": 1}}


@pytest.fixture(scope="module")
def installed():
    with ControlPlane() as plane:
        install_agent(plane)
        yield plane


@pytest.fixture
def host(tmp_path):
    return StandInHost(tmp_path)


@pytest.fixture
def agent(installed, host, namespace):
    """Not yet started, so that a test can place pods first."""
    set_policy(installed)
    process = AgentProcess(installed, host, namespace)
    yield process
    process.kill()
    assert not process.log.exists() or "Traceback" not in process.output()


def using(agent, pod, memory_gib):
    pod = agent.place(pod, agent.node)
    agent.host.write(agent.host.cgroup(pod), "memory.current", int(memory_gib * GIB))
    return pod


def leaving(agent):
    pods = (pod["metadata"] for pod in agent.kube.pods(agent.node))
    return {each["name"]: each["deletionGracePeriodSeconds"] for each in pods if "deletionTimestamp" in each}


def said(agent, reason, namespace=None):
    return [
        event["message"] for event in agent.kube.events(namespace or agent.node) if event["reason"] == reason
    ]


def test_a_pod_is_limited_measured_and_reported(installed, agent, host):
    set_policy(installed, **QUICK)
    agent.start().wait_ready()
    secret = resident("etl", Tier.BATCH, cpu_limit="2", memory="2Gi", memory_limit="2Gi")
    secret["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    etl = using(agent, secret, 0.5)

    wait_until(lambda: host.read(host.cgroup(etl, "app"), "cpu.max") == "200000 100000")
    wait_until(lambda: agent.report()["usage"].get("batch") == {"memoryBytes": GIB // 2})
    report = wait_until(lambda: (report := agent.report())["pods"] != "[]" and report)
    assert (report["phase"], report["host"]) == ("Enforcing", "cgroup v2, cgroupfs")
    assert report["usage"]["system"] == {"memoryBytes": GIB // 2}
    first = json.loads(report["pods"])[0]
    assert (first["name"], first["cpuLimitMilli"]) == ("etl", 2000)
    assert report["features"]["tierCPU"] == {"state": "active"}
    assert report["features"]["groupIdentity"]["cause"] == "cgroup v2 has no cpu.bvt_warp_ns on this host"
    labels = {"pod": "etl", "koordinator_qos_class": "BE"}
    assert agent.metric("cpu_avail", **labels) == 2
    assert agent.metric("sublet_pod_memory_request_ratio", **labels) == 0.25

    host.write(host.cgroup(etl, "app"), "cpu.stat", "usage_usec 0\nnr_periods 10\nnr_throttled 4")
    wait_until(lambda: agent.metric("sublet_pod_cpu_throttled_ratio", **labels) == 0.4)
    snapshot = host.root / "state/snapshot.json"
    wait_until(lambda: snapshot.exists() and "etl" in snapshot.read_text())
    assert "hunter2" not in snapshot.read_text() + agent.output()

    limited = host.contents()
    assert agent.stop() == 0
    assert host.contents() == limited


def test_a_report_that_the_agent_cannot_read_is_replaced(agent):
    status = {"sampledAt": "2026-01-01T00:00:00Z", "phase": "Restored", "usage": {}, "evictions": [{"at": 1}]}
    agent.kube.request(
        "POST",
        report_path(),
        {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": agent.node}, "status": status},
    )
    agent.start().wait_ready()
    wait_until(lambda: agent.report()["phase"] == "Enforcing")


def test_memory_pressure_takes_only_what_it_needs_and_closes_the_node(installed, agent, host):
    set_policy(installed, resource_threshold_config={"clusterStrategy": {"evictCoolDownSeconds": 3}})
    using(agent, resident("web"), 8)
    using(agent, resident("mid", Tier.MID), 2)
    using(agent, resident("small", Tier.BATCH), 0.5)
    large = using(agent, resident("large", Tier.BATCH, spec={"terminationGracePeriodSeconds": 3600}), 2)
    agent.start().wait_ready()

    host.use_memory(13.5 * GIB)
    report = wait_until(lambda: "coolingUntil" in (report := agent.report()) and report)
    assert report["hot"] == ["MemoryPressure"]
    assert wait_until(lambda: said(agent, "MemoryPressure")) == [
        "evicted, with 30 s of grace: node memory is at 84% (threshold 80%); "
        "1Gi must be freed, and it uses 2Gi"
    ]
    # The pressure outlasts the cool-down, and still the one pod that is leaving is enough.
    wait_until(lambda: "coolingUntil" not in agent.report())
    assert leaving(agent) == {"large": 30}

    host.use_memory(11.5 * GIB)
    host.stop(large)
    wait_until(lambda: "hot" not in agent.report())
    assert leaving(agent) == {"large": 30}
    assert agent.metric("cpu_avail", pod="large") is None


def test_a_budget_holds_until_memory_is_critical(agent, host):
    using(agent, resident("web"), 8)
    using(agent, resident("etl", Tier.BATCH), 4)
    selector = {"matchLabels": {"koordinator.sh/priority-class": "koord-batch"}}
    budget = {
        "metadata": {"name": "all", "namespace": agent.node},
        "spec": {"minAvailable": 1, "selector": selector},
    }
    budget = agent.kube.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"} | budget)
    status = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    agent.kube.patch(budget, {"status": status}, "status")
    host.use_memory(13.5 * GIB)
    agent.start()

    wait_until(lambda: said(agent, "EvictionBlocked"))
    assert leaving(agent) == {}
    host.use_memory(15 * GIB)
    assert wait_until(lambda: leaving(agent)) == {"etl": 2}
    assert "despite its disruption budget" in wait_until(lambda: said(agent, "MemoryPressure"))[0]

    cooling = wait_until(lambda: agent.report().get("coolingUntil"))
    sampled = agent.report()["sampledAt"]
    agent.kill()
    host.use_memory(2 * GIB)
    agent.start()
    assert wait_until(lambda: "hot" not in (report := agent.report()) and report)["coolingUntil"] == cooling
    assert agent.report()["sampledAt"] > sampled


def test_a_pod_that_the_api_server_refuses_to_evict_shelters_no_other(agent, host):
    closing = agent.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "closing"}})
    first = agent.place(resident("first", Tier.FREE), "closing")
    host.write(host.cgroup(first), "memory.current", 4 * GIB)
    using(agent, resident("etl", Tier.BATCH), 4)
    agent.kube.delete(closing)  # nothing can be created in it now, not even an Eviction
    host.use_memory(13.5 * GIB)
    agent.start()
    assert wait_until(lambda: leaving(agent), timeout=30) == {"etl": 30}


@pytest.mark.parametrize(
    ("production_cores", "reason", "evicted"), [(6.5, "LSCPUPressure", "mid"), (5, "BEStarved", "etl")]
)
def test_sustained_cpu_shortage_evicts_the_pod_that_relieves_it(
    installed, agent, host, production_cores, reason, evicted
):
    set_policy(installed, resource_threshold_config={"clusterStrategy": {"cpuEvictTimeWindowSeconds": 1}})
    request = "64" if reason == "BEStarved" else "100m"
    pods = [resident("web"), resident("mid", Tier.MID), resident("etl", Tier.BATCH, cpu=request)]
    cgroups = [host.cgroup(agent.place(pod, agent.node)) for pod in pods]
    agent.start()

    def run_for_a_moment():
        for cgroup, cores in zip(cgroups, (production_cores, 1, 8 - 1 - production_cores), strict=True):
            host.write(cgroup, "cpu.stat", f"usage_usec {round(cores * time.monotonic() * 1e6)}")
        return said(agent, reason)

    wait_until(run_for_a_moment, interval=0.01)
    assert list(leaving(agent)) == [evicted]


def test_a_long_grace_of_its_own_does_not_shelter_a_pod(agent, host):
    etl = using(agent, resident("etl", Tier.BATCH), 4)
    agent.kube.request("DELETE", path(etl), gracePeriodSeconds=3600)
    host.use_memory(13.5 * GIB)
    agent.start()
    wait_until(lambda: leaving(agent) == {"etl": 30})


def test_a_bad_policy_is_reported_and_the_last_good_one_outlives_a_restart(installed, agent, host):
    web = agent.place(resident("web", cpu_limit="2"), agent.node)
    agent.kube.patch(node_manifest(agent.node), {"metadata": {"labels": {"pool": "bursty"}}})
    for_pool = "nodeStrategies:\n- nodeSelector: {matchLabels: {pool: bursty}}\n  policy: cpuBurstOnly"
    agent.start().wait_ready()
    set_policy(installed, cpu_burst_config=for_pool)
    wait_until(lambda: host.read(host.cgroup(web), "cpu.max.burst") == "200000")

    set_policy(installed, cpu_burst_config={"clusterStrategy": {"polcy": "none"}})
    assert "did you mean `policy`" in wait_until(lambda: agent.report().get("problems"))[0]
    wait_until(lambda: any("polcy" in message for message in said(agent, "AgentProblem", "default")))
    agent.stop()
    host.write(host.cgroup(web), "cpu.max.burst", 0)
    agent.start()
    wait_until(lambda: host.read(host.cgroup(web), "cpu.max.burst") == "200000")


def test_the_node_is_restored_on_request_even_after_a_crash(agent, host):
    web = agent.place(resident("web"), agent.node)
    agent.place(resident("mid", Tier.MID), agent.node)
    agent.place(resident("etl", Tier.BATCH, cpu_limit="1", memory_limit="1Gi"), agent.node)
    before = host.contents()
    agent.start()
    wait_until(lambda: agent.report()["phase"] == "Enforcing" and host.oom_score(web) < 500)

    for value, phase in (("true", "Restored"), (None, "Enforcing")):
        agent.kube.patch(node_manifest(agent.node), {"metadata": {"labels": {EXCLUDE_LABEL: value}}})
        wait_until(lambda phase=phase: agent.report()["phase"] == phase)
        wait_until(lambda phase=phase: (host.contents() == before) == (phase == "Restored"))

    agent.kill()
    unrelated = host.root / "state/snapshot.tar"
    unrelated.touch()
    agent.kube.patch(POLICY, {"metadata": {"annotations": {RESTORE_ANNOTATION: "true"}}})
    agent.start()
    wait_until(lambda: agent.report()["phase"] == "Restored")
    assert host.contents() == before
    assert agent.stop() == 0
    assert list((host.root / "state").iterdir()) == [unrelated]


def test_a_dry_run_writes_nothing(installed, host, namespace):
    set_policy(installed)
    agent = AgentProcess(installed, host, namespace, "--dry-run")
    using(agent, resident("etl", Tier.BATCH, cpu_limit="1"), 4)
    host.use_memory(15 * GIB)
    before = host.contents()
    with agent:
        wait_until(lambda: "would write" in agent.output() and "would evict" in agent.output())
        wait_until(lambda: agent.metric("cpu_avail"))
        agent.stop()
    assert host.contents() == before
    assert not (host.root / "state").exists()
    assert not agent.kube.exists(report_path(agent.node))
    assert (leaving(agent), agent.kube.events(namespace)) == ({}, [])


def test_a_full_disk_is_reported_and_stops_nothing(installed, host, namespace):
    state = host.root / "state"
    state.mkdir()
    unshare = [program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("a private mount is not allowed here")
    fill = f'mount -t tmpfs -o size=1m full {state} && head -c 1M /dev/zero > {state}/filler && exec "$@"'
    set_policy(installed)
    with AgentProcess(installed, host, namespace, wrapper=[*unshare, "sh", "-c", fill, "sh"]) as agent:
        etl = agent.place(resident("etl", Tier.BATCH, cpu_limit="1"), namespace)
        wait_until(lambda: host.read(host.cgroup(etl), "cpu.max") == "100000 100000")
        assert "No space left on device" in wait_until(lambda: agent.report().get("problems"))[0]
        assert agent.get("/healthz").is_success

        seen_by_agent = Path(f"/proc/{agent.pid}/root{state}")
        (seen_by_agent / "filler").unlink()
        wait_until(lambda: "problems" not in agent.report())
        assert (seen_by_agent / f"claims/{etl['metadata']['uid']}.json").exists()


def test_a_dead_loop_fails_the_health_check(agent, host):
    agent.start().wait_ready()
    (host.root / "proc/meminfo").unlink()
    assert "meter" in wait_until(lambda: "meter" in (text := agent.get("/healthz").text) and text)
    assert agent.get("/healthz").status_code == 503
    agent.kill()
    agent.log.unlink()


def test_an_agent_is_confined_to_its_own_node(installed, namespace):
    kube = installed.kube
    pods = {}
    for node in ("mine", "theirs"):
        kube.create(node_manifest(node))
        pod = resident(node, Tier.BATCH)
        pods[node] = kube.create(
            pod
            | {"metadata": {"name": node, "namespace": namespace}, "spec": pod["spec"] | {"nodeName": node}}
        )
    agent = installed.client(agent_token(installed, "mine"))
    unbound = installed.client(installed.token_of("sublet-agent"))

    def report(node):
        status = {"sampledAt": "2026-01-01T00:00:00Z", "phase": "Enforcing", "usage": {}}
        return {
            "apiVersion": "sublet.dev/v1alpha1",
            "kind": "NodeReport",
            "metadata": {"name": node},
            "status": status,
        }

    def refusal(call, *arguments, **query):
        try:
            call(*arguments, **query)
        except Refused as error:
            return str(error)
        return ""

    wait_until(lambda: "only its own node's report" in refusal(agent.create, report("theirs"), dryRun="All"))
    agent.create(report("mine"))
    kube.create(report("theirs"))
    change = {"status": {"phase": "Restored"}}
    agent.patch(report("mine"), change)
    assert "only its own node's report" in refusal(agent.patch, report("theirs"), change)
    assert "token of its own pod" in refusal(unbound.patch, report("mine"), change)
    assert "only the pods of its own node" in refusal(agent.delete, pods["theirs"])
    agent.delete(pods["mine"])
    ours = path(kube.pods("sublet-system")[0] | {"apiVersion": "v1", "kind": "Pod"})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": ours.rpartition("/")[2]}}
    assert "no tier pods in this namespace" in refusal(agent.request, "POST", f"{ours}/eviction", eviction)
    assert refusal(agent.patch, node_manifest("mine"), {}).startswith("403")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--node-name", "typo"], "the cluster has no node 'typo'; check --node-name"),
        (["--listen", "9180"], "write it like 127.0.0.1:9180"),
        (None, "there is no kubepods cgroup"),
    ],
)
def test_a_wrong_start_is_explained(installed, host, change, message):
    if change is None:
        shutil.rmtree(host.cgroups / "kubepods")
    command = [*SUBLET, "agent", "--node-name", "node", "--kubeconfig", installed.kubeconfig, *host.flags]
    done = subprocess.run([*command, *(change or ())], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert message in done.stderr


def test_with_the_api_server_down_a_restarted_agent_still_guards_memory(installed, agent, host):
    etl = using(agent, resident("etl", Tier.BATCH, cpu_limit="1"), 4)
    web = using(agent, resident("web"), 8)
    agent.start()
    wait_until(lambda: (host.root / "state/snapshot.json").exists())
    agent.kill()
    with subprocess.Popen(["sleep", "600"]) as batch, subprocess.Popen(["sleep", "600"]) as production:
        installed.api_server.kill()
        try:
            host.write(host.cgroup(etl, "app"), "cgroup.procs", batch.pid)
            host.write(host.cgroup(web, "app"), "cgroup.procs", production.pid)
            host.write(host.cgroup(etl), "cpu.max", "max 100000")
            host.use_memory(15 * GIB)
            agent.start()
            wait_until(lambda: batch.poll() == -9)
            assert production.poll() is None
            assert host.read(host.cgroup(etl), "cpu.max") == "100000 100000"
        finally:
            batch.kill()
            production.kill()
            installed.api_server.start()
            installed.wait_ready()
    assert wait_until(lambda: agent.report().get("evictions"))[0]["message"].startswith(
        "its containers were killed"
    )

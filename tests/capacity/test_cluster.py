"""On a real API server and scheduler, under the shipped RBAC. Tests play the kubelets and most agents."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest

from sublet.capacity.breakdown import break_down
from sublet.capacity.profile_keeper import set_of
from sublet.capacity.recorder import Recorder
from sublet.capacity.workloads import Workloads, pack_window
from sublet.cluster.api import connect
from sublet.cluster.capacity import CALIBRATIONS, PROFILE_SETS, save_profile_set
from sublet.cluster.config_maps import LAST_GOOD_POLICY
from sublet.cluster.reports import report_path
from sublet.model.names import API_VERSION, NAMESPACE
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.policy.sections import CONFIG_MAP
from sublet.model.quantity import whole
from sublet.model.report import KIND
from sublet.model.tiers import BATCH_CPU, MID_CPU, Tier
from sublet.operations.offer_inputs import read_all_nodes
from tests.capacity.situations import GIB, sample_of, status_of, usage
from tests.support.agents import AgentProcess
from tests.support.builders import as_pod, deployment_manifest, node_manifest, pod_manifest
from tests.support.control_plane import shipped_scheduler_configuration
from tests.support.hosts import StandInHost, resident
from tests.support.waiting import wait_until

CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
POLICY = {
    "profilePeriod": "60s",
    "metricReportIntervalSeconds": 1,
    "settleSeconds": 2,
    "updateTimeThresholdSeconds": 0,
    "rebalance": {"hotFor": "1s", "restFor": "30s"},
}


class Pool:
    """One test's nodes, and the pods of its namespace."""

    def __init__(self, cluster, namespace):
        self.kube, self.cluster, self.namespace = cluster.kube, cluster, namespace

    def configure(self, text=None, **policy):
        data = {"colocation-config": text or json.dumps(POLICY | policy)}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}
        self.kube.request(
            "PATCH", f"{CONFIG_MAPS}/{CONFIG_MAP}", manifest, "application/apply-patch+yaml", fieldManager="t"
        )
        if not text:
            copy = f"{CONFIG_MAPS}/{LAST_GOOD_POLICY}"
            wait_until(lambda: data.items() <= self.kube.get(copy).get("data", {}).items(), "the policy")

    def add_nodes(self, *names, **fields):
        for name in names:
            self.kube.create(node_manifest(name, **fields))

    def manifest(self, name, **fields):
        return pod_manifest(name, namespace=self.namespace, **fields)

    def pods(self):
        return [as_pod(pod) for pod in self.kube.pods(self.namespace)]

    def placed(self, prefix):
        return [pod.node for pod in self.pods() if pod.name.startswith(prefix) and pod.node]

    def start(self, prefix, count=1):
        """As a kubelet would, but as if an hour ago."""
        wait_until(lambda: len(self.placed(prefix)) == count, f"{prefix} to be bound")
        then = datetime.fromtimestamp(int(time.time()) - 3600, UTC).isoformat()
        conditions = [
            {"type": t, "status": "True", "lastTransitionTime": then} for t in ("PodScheduled", "Ready")
        ]
        for pod in self.pods():
            if pod.name.startswith(prefix):
                path = f"/api/v1/namespaces/{self.namespace}/pods/{pod.name}"
                self.kube.patch(path, {"status": {"phase": "Running", "conditions": conditions}}, "status")

    def report(self, node, used=None, *, minutes=0, age=0, **fields):
        """From an agent that has watched for `minutes`. `used` is by the start of a pod's name."""
        pods = [
            (
                pod,
                next(
                    (amount for prefix, amount in (used or {}).items() if pod.name.startswith(prefix)),
                    usage(0.1),
                ),
            )
            for pod in self.pods()
            if pod.node == node
        ]
        recorder, now = Recorder(), time.time() - age
        for before in range(60 * minutes, -1, -10):
            recorder.observe(sample := sample_of(pods, now - before, 10), ColocationPolicy())
        status = msgspec.to_builtins(status_of(sample, recorder.summary(), **fields))
        if self.kube.exists(report_path(node)):
            self.kube.patch(
                report_path(node), [{"op": "add", "path": "/status", "value": status}], style="json"
            )
        else:
            self.kube.create(
                {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": node}, "status": status}
            )

    def figure(self, node, resource=MID_CPU):
        status = self.kube.get(f"/api/v1/nodes/{node}")["status"]
        assert status["capacity"].get(resource) == status["allocatable"].get(resource)
        return whole(status["allocatable"].get(resource, "0"))

    def wait_for_event(self, reason, namespace="default"):
        return wait_until(lambda: self.kube.events(namespace, fieldSelector=f"reason={reason}"), reason)[0]

    def wait_until_refused(self, prefix):
        wait_until(
            lambda: all(p.node or p.unschedulable for p in self.pods() if p.name.startswith(prefix)),
            "an answer",
        )


@pytest.fixture
def pool(cluster, namespace):
    pool = Pool(cluster, namespace)
    pool.configure()
    yield pool
    cluster.kube.delete("/api/v1/nodes")
    cluster.kube.delete(report_path())


async def test_a_reservation_becomes_an_offer_and_load_closes_the_node(pool):
    pool.configure(midUnallocatedPercent=0)
    pool.add_nodes("solo")
    pool.kube.create(pool.manifest("web", cpu="12", memory="32Gi"))
    pool.start("web")
    pool.kube.create(pool.manifest("mid", tier=Tier.MID, cpu="2"))
    pool.report("solo")
    wait_until(lambda: pool.figure("solo", BATCH_CPU), "a Batch offer")
    pool.wait_until_refused("mid")
    assert not pool.figure("solo")

    pool.report("solo", minutes=5)
    wait_until(lambda: pool.kube.get(PROFILE_SETS)["items"], "a stored profile")
    wait_until(lambda: pool.report("solo") or pool.placed("mid"), "the Mid pod to be bound", interval=0.5)
    async with connect(pool.cluster.kubeconfig) as api:
        inputs = await read_all_nodes(api)
    (found,) = break_down(inputs, list(inputs.state.nodes.values()), time.time())
    assert found.cpu.mid.offer == found.cpu.mid.published == pool.figure("solo") > 2000

    pool.report("solo", {"web": usage(14)})
    wait_until(
        lambda: (pool.figure("solo"), pool.figure("solo", BATCH_CPU)) == (2000, 0), "the node to close"
    )
    assert "14100m CPU" in pool.wait_for_event("NodeHot")["message"]
    assert pool.kube.get(CALIBRATIONS)["items"]
    assert (
        'sublet_forecast_risk_seen{calibration="calibrated-risk' in pool.cluster.service.get("/metrics").text
    )


def test_a_burst_at_the_moment_of_a_drop_never_outruns_the_figure(pool):
    pool.add_nodes("busy")
    pool.report("busy")
    wait_until(lambda: pool.figure("busy") == 8000)
    burst = [pool.manifest(f"mid-{n}", tier=Tier.MID, cpu="100m", memory="1Mi") for n in range(70)]
    with ThreadPoolExecutor(4) as clients:
        created = clients.map(pool.kube.create, burst)
        wait_until(lambda: pool.placed("mid"), interval=0.01)
        pool.kube.create(pool.manifest("web", cpu="12", nodeName="busy"))

        def figure_has_fallen():
            bound, figure = 100 * len(pool.placed("mid")), pool.figure("busy")
            return "outrun" if bound > figure else figure < 8000

        assert wait_until(figure_has_fallen) is True
        list(created)
    pool.wait_until_refused("mid")
    assert 100 * len(pool.placed("mid")) <= pool.figure("busy") < 8000


def test_a_stale_report_closes_a_node_and_kills_nothing(pool):
    pool.add_nodes("quiet")
    pool.report("quiet")
    pool.kube.create(pool.manifest("first", tier=Tier.MID))
    pool.start("first")
    pool.report("quiet", age=299)
    wait_until(lambda: pool.figure("quiet") == 1000, "the node to close")
    for tier in (Tier.MID, Tier.BATCH):
        pool.kube.create(pool.manifest(f"second-{tier}", tier=tier))
    pool.wait_until_refused("second")
    assert not pool.placed("second")
    pool.report("quiet")
    wait_until(lambda: len(pool.placed("second")) == 2, "the reopening to wake both")
    assert not any(pod.terminating for pod in pool.pods())


async def test_both_schedulers_keep_workloads_that_peak_together_apart(pool):
    workloads, now = Workloads(), time.time()
    peaks_by_day = {"shop": True, "etl": False, "search": True, "backup": False, "api": True, "export": False}
    names = [f"{pool.namespace}/Pod/{name}" for name in peaks_by_day]
    for hour in range(24):
        cores = np.array(
            [(6000 if (hour < 12) == by_day else 500, GIB) for by_day in peaks_by_day.values()], float
        )
        workloads.observe(
            pack_window(now - 3600 * (24 - hour), names, cores, dict.fromkeys(names, 3600)), now
        )
    async with connect(pool.cluster.kubeconfig) as api:
        for name in {set_of(name) for name in names}:
            members = [each for each in names if set_of(each) == name]
            await save_profile_set(api, name, members, workloads.pack(members))
    pool.add_nodes("days", "nights", cpu="32")
    for name, node in (("shop", "days"), ("etl", "nights")):
        pool.kube.create(pool.manifest(name, cpu="6", nodeName=node))
        pool.start(name)
        pool.report(node)
    wait_until(lambda: pool.figure("days") and pool.figure("nights"), "offers")
    extenders = shipped_scheduler_configuration(pool.cluster.service.url)["extenders"]
    configuration = {"profiles": [{"schedulerName": "extended"}], "extenders": extenders}

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(pool.cluster.start_scheduler(configuration).kill)
        for name, fields, node in (
            ("search", {"tier": Tier.MID}, "nights"),
            ("backup", {"tier": Tier.MID}, "days"),
            ("api", {"schedulerName": "extended"}, "nights"),
            ("export", {"schedulerName": "extended"}, "days"),
        ):
            pod = pool.kube.create(pool.manifest(name, **fields))
            assert wait_until(lambda name=name: pool.placed(name)) == [node]
            pool.kube.delete(pod)
        for node in ("days", "nights"):
            pool.report(node, age=3600)
        wait_until(lambda: not pool.figure("days") and not pool.figure("nights"), "both to close")
        pool.kube.create(pool.manifest("production", schedulerName="extended"))
        wait_until(lambda: pool.placed("production"), "production to be bound on a closed node")


@pytest.mark.parametrize(("cores", "reason"), [(5.5, "NodeStaysHot"), (4.5, "MidLedgerOverdrawn")])
def test_a_node_under_lasting_strain_sheds_a_pod_that_no_budget_or_volume_holds(pool, cores, reason):
    pool.add_nodes("hot")
    pool.report("hot")
    for name in ("guarded", "spare"):
        pool.kube.create(deployment_manifest(pool.manifest(name, tier=Tier.MID)))
        pool.start(name)
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    stored = pool.manifest("stored", tier=Tier.MID, volumes=[volume], nodeName="hot")
    pool.kube.create(deployment_manifest(stored))
    pool.start("stored")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    metadata = {"name": "guarded", "namespace": pool.namespace}
    pool.kube.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}
    )
    pool.add_nodes("cool", cpu="32")
    pool.report("cool")
    wait_until(lambda: pool.figure("cool"))

    pool.kube.create(pool.manifest("newcomer", cpu="15", nodeName="hot"))
    pool.start("newcomer")
    used = {"guarded": usage(cores), "stored": usage(cores), "spare": usage(3.5)}
    wait_until(lambda: pool.report("hot", used) or "cool" in pool.placed("spare"), "the move", interval=0.5)
    assert "cool has room" in pool.wait_for_event(reason, pool.namespace)["message"]
    assert [pod.name.split("-")[0] for pod in pool.pods() if pod.terminating] == ["spare"]


def test_a_real_agent_feeds_the_offers_and_the_profiles_through_a_restart(pool, tmp_path):
    host = StandInHost(tmp_path)
    agent = AgentProcess(pool.cluster, host, "real")
    web = agent.place(resident("web", cpu="4", memory="8Gi"), pool.namespace)
    host.write(host.cgroup(web), "memory.current", GIB)
    workload = f"{pool.namespace}/Pod/web"
    with agent:
        wait_until(lambda: pool.figure("real") == 2000, "half of what is unallocated")
        stored = f"{PROFILE_SETS}/{set_of(workload)}"
        wait_until(lambda: workload in pool.kube.get(stored)["workloads"], "the profile")
        window = agent.report()["history"]["window"]
        agent.stop()
        pool.kube.delete(report_path("real"))
        agent.start()
        assert wait_until(agent.report)["history"]["window"] == window


def test_a_new_leader_keeps_the_last_good_policy_and_the_profiles(pool):
    pool.configure(overSubscriptionMethod="podProfile", midUnallocatedPercent=0, midReclaimablePercent=50)
    pool.add_nodes("kept")
    pool.kube.create(pool.manifest("web", cpu="8100m"))
    pool.start("web")
    pool.report("kept", minutes=5)
    wait_until(lambda: pool.report("kept") or pool.figure("kept") == 4000, "the offer", interval=0.5)
    pool.configure("midReclaimablePercent: plenty")
    assert "midReclaimablePercent" in pool.wait_for_event("InvalidColocationPolicy", NAMESPACE)["message"]

    pool.cluster.service.stop()
    pool.kube.patch(
        "/api/v1/nodes/kept",
        {"status": {"capacity": {MID_CPU: "1"}, "allocatable": {MID_CPU: "1"}}},
        "status",
    )
    pool.cluster.service = pool.cluster.start_sublet()
    assert wait_until(lambda: (figure := pool.figure("kept")) != 1 and figure) == 4000

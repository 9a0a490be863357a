"""A real control plane holding a large cluster, whose agents' reports keep coming."""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import random
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import msgspec
import numpy as np
from msgspec.structs import replace

from benchmarks.realistic import LONG_AGO, stored_node, stored_pod
from sublet.capacity.inputs import Report
from sublet.capacity.profile_keeper import set_of
from sublet.capacity.recorder import Recorder
from sublet.capacity.workloads import Workloads, pack_window
from sublet.cluster.api import connect
from sublet.cluster.capacity import save_profile_set
from sublet.cluster.errors import ApiError
from sublet.cluster.reports import write_report
from sublet.model.history import ProfileSet
from sublet.model.names import API_VERSION, NAMESPACE
from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.report import KIND
from sublet.model.tiers import TIER_OF_RESOURCE, Tier
from tests.capacity.situations import GIB, Rehearsal, sample_of, status_of, usage
from tests.support.builders import as_pod, make_node
from tests.support.waiting import wait_until

TIERS = (Tier.PROD, Tier.PROD, Tier.PROD, Tier.PROD, Tier.MID, Tier.BATCH)
REPLICAS = 10
TEAMS = 200
REPORT_SECONDS = 60
_PREFIXES = {"Node": "minions", "Pod": "pods", KIND: "sublet.dev/nodereports"}
QUEUES = """
partitions:
  - name: default
    placementrules: [{name: tag, value: namespace, create: true}]
    queues:
      - {name: root, submitacl: "*", childtemplate: {resources: {max: {vcore: 1000}}}}
"""


def configure_queues(plane):
    """A queue for each namespace, so that every tier pod passes a gate."""
    queues = {"metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": QUEUES}}
    plane.kube.request("POST", f"/api/v1/namespaces/{NAMESPACE}/configmaps", queues)


@contextlib.contextmanager
def in_background(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def seed(plane, manifests, at_once=100):
    """Straight into etcd, status and all, which takes a tenth of the time that the API would.

    Those written at once share a resource version, so a watch that is resumed among them misses the rest.
    """

    def put(manifest):
        metadata = manifest["metadata"]
        key = "/".join(
            filter(
                None, ["/registry", _PREFIXES[manifest["kind"]], metadata.get("namespace"), metadata["name"]]
            )
        )
        return {"requestPut": {"key": key.encode(), "value": msgspec.json.encode(manifest)}}

    manifests = iter(manifests)
    with httpx.Client(base_url=plane.etcd_url, timeout=300, trust_env=False) as etcd:
        while batch := [put(manifest) for manifest in itertools.islice(manifests, at_once)]:
            etcd.post("/v3/kv/txn", content=msgspec.json.encode({"success": batch})).raise_for_status()


def metric(text, name, *labels):
    """The sum of a Prometheus metric's series whose labels match every pattern."""
    series = re.findall(rf"^{name}(\S*|{{.*}}) (\S+)$", text, re.MULTILINE)
    return sum(float(value) for found, value in series if all(re.search(label, found) for label in labels))


def memory_mib(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class LargeCluster:
    """Two thirds of the pods are production, ten to a workload, each workload with a week of profile."""

    def __init__(self, plane, nodes, pods_per_node):
        self.plane = plane
        self.names = [stored_node(number)["metadata"]["name"] for number in range(nodes)]
        self.pod_count = nodes * pods_per_node
        chance = random.Random(1)
        self._cores = [chance.uniform(0.03, 0.5) for _ in range(self.pod_count // REPLICAS + 1)]
        self._residents = {name: [] for name in self.names}
        for team in range(TEAMS):
            plane.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{team}"}})
        # Loading pods at its start costs the API server less than half of what watching them arrive does.
        plane.api_server.kill()
        seed(plane, self._pods(chance))
        plane.api_server.env = {"GOMEMLIMIT": "14GiB"}
        plane.api_server.start()
        wait_until(
            lambda: plane.kube.pods(fieldSelector="spec.nodeName=node-0000", resourceVersion="0"),
            timeout=900,
            interval=1,
        )
        self._statuses = {name: self._status(residents) for name, residents in self._residents.items()}
        self.production_milli = {name: s.usage.production.cpu_milli for name, s in self._statuses.items()}
        seed(plane, asyncio.run(self._nodes_with_offers()))
        del self._residents

    def _pods(self, chance):
        places = self.names * (self.pod_count // len(self.names))
        chance.shuffle(places)
        for number, node in enumerate(places):
            workload = number // REPLICAS
            fields = {"workload": f"service-{workload}", "namespace": f"team-{workload % TEAMS}"}
            cpu = f"{500 + workload % 500}m"
            pod = stored_pod(
                f"service-{workload}-{number}", TIERS[workload % len(TIERS)], node, cpu=cpu, **fields
            )
            self._residents[node].append((as_pod(pod), usage(self._cores[workload], 0.5)))
            yield pod

    @staticmethod
    def _status(residents):
        now, recorder = time.time(), Recorder()
        sample = sample_of(residents, now, 300)
        recorder.observe(sample, ColocationPolicy())
        used = {pod.workload: (amount.cpu_milli, amount.memory_bytes) for pod, amount in residents}
        window = pack_window(now, list(used), np.array(list(used.values()), float), dict.fromkeys(used, 300))
        return status_of(sample, replace(recorder.summary(), window=window))

    async def _nodes_with_offers(self):
        """As a leader would have left them, so that a run does not start with a write to every node."""
        manifests = [stored_node(number) for number in range(len(self.names))]
        nodes = [read_node(msgspec.convert(manifest, NodeObject)) for manifest in manifests]
        leader = Rehearsal(nodes, [pod for each in self._residents.values() for pod, _ in each])
        leader.now = time.time()
        async with connect(self.plane.kubeconfig) as api:
            for name, workloads, profiles in self._profile_sets():
                await save_profile_set(api, name, workloads, profiles)
                leader.inputs.profile_sets.put(name, ProfileSet(workloads=workloads, profiles=profiles))
        for name in self.names:
            leader.inputs.reports.put(name, Report.of(name, self._fresh(name)))
        while leader.writes.count("Node") < len(nodes):
            await leader.book.refresh(leader.now)
            await leader.publisher.publish(leader.now)
            leader.now += 0.01
        for manifest, node in zip(manifests, map(leader.state.nodes.get, self.names), strict=True):
            figures = {name: str(node.allocatable[name]) for name in TIER_OF_RESOURCE}
            manifest["status"]["capacity"].update(figures)  # `allocatable` is the same dict
            manifest["metadata"]["annotations"] = node.annotations
        return manifests

    def _profile_sets(self):
        used = {pod.workload: (u.cpu_milli, GIB / 2) for each in self._residents.values() for pod, u in each}
        merged, sets, now = Workloads(), {}, time.time()
        week = dict.fromkeys(used, 7 * 86400)
        merged.observe(pack_window(now, list(used), np.array(list(used.values())), week), now)
        for workload in used:
            sets.setdefault(set_of(workload), []).append(workload)
        return [(name, workloads, merged.pack(workloads)) for name, workloads in sets.items()]

    def _fresh(self, name):
        status, now = self._statuses[name], time.time()
        window = replace(status.history.window, ended_at=now - now % 300)
        return replace(
            status,
            sampled_at=datetime.fromtimestamp(now, UTC),
            history=replace(status.history, window=window),
        )

    def _report(self, number, name):
        metadata = {"name": name, "uid": f"report-{number}", "creationTimestamp": LONG_AGO}
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": self._fresh(name)}

    @contextlib.contextmanager
    def reporting(self):
        """Each node reports once a minute through the API, from another process."""
        seed(self.plane, itertools.starmap(self._report, enumerate(self.names)))
        with in_background(lambda: asyncio.run(self._report_for_ever())):
            yield

    async def _report_for_ever(self):
        due, pause = time.monotonic(), REPORT_SECONDS / len(self.names)
        async with connect(self.plane.kubeconfig) as api, asyncio.TaskGroup() as writes:
            for name in itertools.cycle(self.names):
                due += pause
                await asyncio.sleep(due - time.monotonic())
                writes.create_task(self._write(api, name))

    async def _write(self, api, name):
        with contextlib.suppress(ApiError):
            await write_report(api, make_node(name), self._fresh(name))

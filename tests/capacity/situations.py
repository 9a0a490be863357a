"""Reports as an agent would write them, and the capacity loop on a clock that the test advances."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from extender.load import LoadAdvisor
from sublet.capacity.book import Book
from sublet.capacity.breakdown import break_down
from sublet.capacity.calibration_keeper import CalibrationKeeper
from sublet.capacity.inputs import Inputs, Report
from sublet.capacity.profile_keeper import ProfileKeeper
from sublet.capacity.publisher import Publisher
from sublet.capacity.recorder import Recorder
from sublet.cluster.events import Events
from sublet.model.history import ProfileSet
from sublet.model.names import PUBLISHED_ANNOTATION
from sublet.model.objects import ConfigMap
from sublet.model.policy.colocation import for_node
from sublet.model.report import NodeUsage, Phase, PodReport, PodSample, ReportStatus, Sample, Usage, pack_pods
from tests.support.builders import make_pod, make_state

GIB = 2**30
MIDNIGHT = 1_800_057_600.0


def usage(cores, gib=0.25):
    return Usage(int(cores * 1000), int(gib * GIB))


def sample_of(used, at, seconds):
    """`used` pairs each pod with its usage."""
    production = sum((amount for pod, amount in used if pod.is_production), Usage())
    return Sample(at, seconds, NodeUsage(production=production), [PodSample(*each) for each in used])


def status_of(sample, history=None, **fields):
    pods = pack_pods(
        PodReport(each.pod.uid, each.pod.namespace, each.pod.name, each.pod.qos, each.usage, each.pod.tier)
        for each in sample.pods
    )
    at = datetime.fromtimestamp(sample.taken_at, UTC)
    fields = {"sampled_at": at, "phase": Phase.ENFORCING, "usage": sample.usage, "packed_pods": pods} | fields
    return ReportStatus(history=history, **fields)


class Rehearsal:
    """The agents' recorders, a replica and its leader's duties, joined without an API server."""

    def __init__(self, nodes, pods=(), **policy):
        self.now = MIDNIGHT
        self.state = make_state(nodes, pods)
        self.inputs = Inputs(self.state)
        self.book = Book(self.inputs)
        self.advisor = LoadAdvisor(self.book, lambda: self.now)
        self.events = Events(None)
        self.used = {}  # by pod name: a usage, or a function of the time
        self.agents = {node.name: Recorder() for node in nodes}
        self.said = {}  # by node: further fields of its reports
        self.writes = []
        self._term = contextlib.ExitStack()
        self.configure(**policy)
        self.elect()

    def elect(self):
        self._term.close()
        self.publisher = Publisher(self.book, self._publish, self.events)
        self.keepers = ProfileKeeper(self.inputs, self._save), CalibrationKeeper(self.book, self._calibrate)
        for keeper in self.keepers:
            self._term.enter_context(keeper.following())

    def configure(self, **policy):
        self.inputs.policy.put("policy", ConfigMap(data={"colocation-config": json.dumps(policy)}))

    def bind(self, name, node, **fields):
        pod = replace(make_pod(name, node=node, **fields), scheduled_at=self.now)
        self.state.pods.put(pod.key, pod)
        return pod

    async def run(self, seconds, step=10):
        """Each step is a sample, a report and a pass of every loop."""
        for _ in range(round(seconds / step)):
            self.now += step
            for name, recorder in self.agents.items():
                used = [(pod, self._usage_of(pod)) for pod in self.state.pods_on(name)]
                sample = sample_of(used, self.now, step)
                recorder.observe(sample, for_node(self.inputs.colocation.scoped, self.state.nodes[name]))
                status = status_of(sample, recorder.summary(), **self.said.get(name, {}))
                self.inputs.reports.put(name, Report.of(name, status))
            await self.tick()

    async def tick(self, seconds=0):
        self.now += seconds
        await self.book.refresh(self.now)
        await self.publisher.publish(self.now)
        for keeper in (*self.keepers, *[self.keepers[0]] * 3):
            await keeper.keep(self.now)

    def breakdown(self, node="node"):
        return break_down(self.inputs, [self.state.nodes[node]], self.now)[0]

    def figure(self, resource, node="node"):
        return self.state.nodes[node].allocatable.get(resource)

    def refusal(self, pod, node="node"):
        refusals = self.advisor.refusals(pod, self.state.rows_of([node]))
        return next((reason for reason, refused in refusals if refused[0]), None)

    def best_node(self, pod):
        names = list(self.state.nodes)
        return names[np.argmax(self.advisor.scores(pod, self.state.rows_of(names)))]

    def _usage_of(self, pod):
        used = self.used.get(pod.name, usage(0.1))
        return used(self.now) if callable(used) else used

    async def _publish(self, name, figures):
        await asyncio.sleep(0)
        self.writes.append("Node")
        node = self.state.nodes[name]
        allocatable = {k: v for k, v in {**node.allocatable, **figures}.items() if v is not None}
        annotations = {} if None in figures.values() else {**node.annotations, PUBLISHED_ANNOTATION: "true"}
        self.state.nodes.put(name, replace(node, allocatable=allocatable, annotations=annotations))

    async def _save(self, name, workloads, profiles):
        self.writes.append("ProfileSet")
        self.inputs.profile_sets.put(name, ProfileSet(workloads=workloads, profiles=profiles))

    async def _calibrate(self, name, calibration):
        self.writes.append("Calibration")
        self.inputs.calibrations.put(name, calibration)

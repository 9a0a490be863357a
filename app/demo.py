"""The demo: the real webhook, queues, extender and capacity loop, with stand-ins for Kubernetes."""

import itertools
import json
import logging
import random
import time
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from app.service import Service
from sublet.capacity.book import Book
from sublet.capacity.inputs import Report
from sublet.capacity.profile_keeper import ProfileKeeper
from sublet.capacity.publisher import Publisher
from sublet.cluster.config_maps import POLICY_KEY
from sublet.cluster.loops import every
from sublet.model.durations import DAY
from sublet.model.names import NAMESPACE
from sublet.model.nodes import read_node
from sublet.model.objects import ConfigMap, Json, NodeObject
from sublet.model.pods import Pod
from sublet.model.policy.colocation import for_node
from sublet.model.tiers import MID_CPU
from sublet.operations.sample import layout
from sublet.operations.sample.agents import SampleAgent
from sublet.operations.sample.writes import InMemoryWrites
from sublet.operations.status.overview import Overview
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from sublet.queues.tracker import Tracker
from webhook.admission import Admission
from webhook.rules import shipped_priority_classes

_TICK_SECONDS = 2
_PAST_TICKS = 60  # over which yesterday is relived
_JOB_TICKS = (6, 24)
_JOBS_WAITING = 2  # of each app
_LEAK_EVERY, _LEAK_TICKS = 60, range(4, 12)


def add_priority_classes(service: Service) -> None:
    """On a cluster, the manifests do."""
    for priority_class in shipped_priority_classes():
        service.admission.rules.priority_classes.put(priority_class.metadata.name, priority_class)


async def start(service: Service) -> None:
    """Add the sample cluster, give it a day of history, and keep it moving."""
    # Decisions are on the status page; in the log they would bury the greeting.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    cluster = SampleCluster(service)
    await cluster.relive_yesterday()
    service.after_sync("sample cluster", every(_TICK_SECONDS, cluster.live))


def greeting(url: str) -> str:
    container = {"name": "app", "resources": {"requests": {MID_CPU: "2000"}}}
    pod = {"spec": {"priorityClassName": "koord-mid", "containers": [container]}}
    body = json.dumps({"Pod": pod, "NodeNames": ["node-1", "node-2", "node-3"]}, separators=(",", ":"))
    return (
        f"Sublet is serving a sample cluster. Open {url}/ in a browser, or try:\n\n"
        f"  curl -s {url}/filter -d '{body}'\n"
    )


class SampleCluster:
    """Plays the API server, the scheduler and the users."""

    def __init__(self, service: Service) -> None:
        self._service, self._pods = service, service.state.pods
        self._book, self._tracker = service.part(Book), service.part(Tracker)
        self._agents = {name: SampleAgent(seed=name) for name in layout.PODS_BY_NODE}
        self._random, self._numbers = random.Random(1), itertools.count(1)
        self._unbound: dict[str, Json] = {}  # manifests, by key
        self._ticks_left: dict[str, int] = {}  # of the running jobs, by key
        self._live_ticks = itertools.count()
        self._book.inputs.policy.put(POLICY_KEY, ConfigMap(data=layout.POLICY))
        queues = ConfigMap(data={CONFIG_KEY: layout.QUEUES})
        self._tracker.sources.config_maps.put(f"{NAMESPACE}/{CONFIG_MAP}", queues)
        self._pods.listen(self._pod_changed)
        for name, apps in layout.PODS_BY_NODE.items():
            service.state.nodes.put(name, read_node(msgspec.convert(layout.node_manifest(name), NodeObject)))
            for app in apps:
                self._bind(self._submit(app), name, time.time() - 2 * DAY)

    async def relive_yesterday(self) -> None:
        """The service's loops have not started, so their steps are taken here, on a faster clock."""
        writes = InMemoryWrites(self._book.inputs)
        publisher = Publisher(self._book, writes.publish_figures, self._service.events)
        keeper = ProfileKeeper(self._book.inputs, writes.save_profile_set)
        self._service.extender.synced = True
        with keeper.following():
            for ticks_ago in reversed(range(_PAST_TICKS)):
                now = time.time() - ticks_ago * DAY / _PAST_TICKS
                self._report(now, DAY / _PAST_TICKS)
                await self._book.refresh(now)
                for moment in (now - _TICK_SECONDS, now):  # a drop needs two passes to settle
                    await keeper.keep(moment)
                    await publisher.publish(moment)
                await self._book.refresh(now)
                self._service.part(Overview).record(now)
                self._turn_over_jobs()
                await self._tracker.catch_up()
                await self._schedule(now)

    async def live(self) -> None:
        self._agents[layout.LEAKING_NODE].leaking = next(self._live_ticks) % _LEAK_EVERY in _LEAK_TICKS
        await self._schedule(time.time())
        self._report(time.time(), _TICK_SECONDS)
        self._turn_over_jobs()

    def _report(self, now: float, seconds: float) -> None:
        inputs = self._book.inputs
        for name, agent in self._agents.items():
            node, pods = inputs.state.nodes[name], list(inputs.state.pods_on(name))
            policies = for_node(inputs.colocation.scoped, node), inputs.thresholds.for_node(node.labels)
            inputs.reports.put(name, Report.of(name, agent.report(pods, *policies, now, seconds)))
            for pod in agent.evicted:
                self._pods.remove(pod.key)

    def _turn_over_jobs(self) -> None:
        for key in list(self._ticks_left):
            self._ticks_left[key] -= 1
            if not self._ticks_left[key]:
                self._pods.remove(key)
        waiting = [self._pods[key].labels["app"] for key in self._unbound]
        for app in layout.JOBS:
            if waiting.count(app.name) < _JOBS_WAITING:
                self._submit(app)

    async def _schedule(self, now: float) -> None:
        for key, manifest in list(self._unbound.items()):
            if not self._pods[key].gates:
                fitting = (await self._ask_extender("filter", manifest, list(self._agents)))["NodeNames"]
                if scores := await self._ask_extender("prioritize", manifest, fitting):
                    self._bind(self._pods[key], max(scores, key=lambda each: each["Score"])["Host"], now)
                    self._ticks_left[key] = self._random.randint(*_JOB_TICKS)

    async def _ask_extender(self, verb: str, manifest: Json, nodes: list[str]) -> Any:
        _, answer = await getattr(self._service.extender, verb)(
            msgspec.json.encode({"Pod": manifest, "NodeNames": nodes})
        )
        return msgspec.json.decode(answer)

    def _submit(self, app: layout.App) -> Pod:
        admission = Admission(layout.pod_manifest(app, next(self._numbers)))
        self._service.admission.mutate(admission)
        pod = replace(admission.read(), created_at=time.time())
        self._pods.put(pod.key, pod)
        self._unbound[pod.key] = admission.pod
        return pod

    def _bind(self, pod: Pod, node: str, now: float) -> None:
        del self._unbound[pod.key]
        self._pods.put(
            pod.key, replace(pod, gates=(), node=node, phase="Running", ready=True, scheduled_at=now)
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and new is None:
            self._unbound.pop(old.key, None)
            self._ticks_left.pop(old.key, None)

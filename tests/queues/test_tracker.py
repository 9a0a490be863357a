"""The loop around the engine, with the real releaser and an API that answers as each test says."""

import asyncio
import contextlib
import sys

import pytest
from msgspec.structs import replace

from sublet.cluster.errors import ApiError, Unavailable
from sublet.cluster.events import Events
from sublet.model.objects import Metadata, Object
from sublet.model.store import Store
from sublet.model.tiers import Tier
from sublet.queues.applications import Application, Ask
from sublet.queues.reasons import QueueReason
from sublet.queues.releaser import Releaser
from sublet.queues.sources import Sources
from sublet.queues.tickets import GATE, YUNIKORN
from sublet.queues.tracker import Tracker
from tests.queues.world import configure, queue, queues_yaml
from tests.support.builders import make_node, make_pod, make_state
from tests.support.waiting import eventually


class Replica:
    """Writes reach `pods` only when the test calls `deliver`, as over a slow watch."""

    def __init__(self):
        self.state = make_state([make_node(batch=("4", "64Gi"))])
        self.pods, self.events = self.state.pods, Events(None)
        self.sources = Sources(self.state, Store())
        self.tracker = Tracker(self.sources)
        self.ungated, self.undelivered, self.errors = [], [], {}

    def submit(self, name, **fields):
        pod = make_pod(name, tier=Tier.BATCH, schedulingGates=[{"name": GATE}], **fields)
        self.pods.put(pod.key, pod)

    async def patch(self, path, body, style="merge"):
        name = path.rpartition("/")[2]
        if "spec" in body:
            if self.errors.get(name):
                raise self.errors[name].pop()
            self.ungated.append(name)
            self.undelivered.append((name, {"gates": ()}))
        elif "metadata" in body:
            self.undelivered.append((name, {"annotations": body["metadata"]["annotations"]}))

    def deliver(self):
        while self.undelivered:
            name, fields = self.undelivered.pop(0)
            self.pods.put(f"default/{name}", replace(self.pods[f"default/{name}"], **fields))

    async def until(self, condition):
        await eventually(lambda: self.deliver() or condition())

    def told(self, reason):
        return [decision.subject.name for decision in self.events.recent if decision.reason is reason]

    @contextlib.asynccontextmanager
    async def leading(self):
        loops = (self.tracker.run(), Releaser(self, self.tracker, self.events).run())
        tasks = [asyncio.create_task(loop) for loop in loops]
        yield
        assert not any(task.done() for task in tasks)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.fixture
def replica():
    replica = Replica()
    configure(replica.sources, queues_yaml(queue("default", max=1)))
    return replica


async def test_a_new_leader_first_learns_what_the_last_one_released(replica):
    replica.submit("first")
    replica.submit("second")
    replica.undelivered.append(("second", {"gates": ()}))
    async with replica.leading():
        await eventually(lambda: len(replica.undelivered) > 1)
        await replica.until(lambda: replica.told(QueueReason.QUEUE_FULL) == ["first"])
    assert replica.ungated == []


async def test_a_release_with_no_answer_stays_charged_and_is_repeated(replica):
    replica.errors["first"] = [Unavailable("timed out")] * 2
    replica.submit("first")
    replica.submit("second")
    async with replica.leading():
        await replica.until(lambda: replica.ungated)
    assert replica.ungated == ["first"]


@pytest.mark.parametrize(
    "error",
    [
        ApiError("denied", 403),
        Unavailable("failed calling webhook", 500),
        Unavailable('webhook "x" denied the request', 500),
    ],
)
async def test_a_release_that_is_refused_holds_up_nobody(replica, error):
    replica.errors["first"] = [error]
    replica.submit("first")
    replica.submit("second")
    async with replica.leading():
        await replica.until(lambda: replica.ungated == ["second"])
    assert replica.told(QueueReason.RELEASE_REFUSED) == ["first"]


async def test_a_rebuild_does_not_forget_a_release_that_the_watch_has_yet_to_show(replica):
    replica.submit("first")
    async with replica.leading():
        await eventually(lambda: replica.undelivered)
        replica.deliver()
        await eventually(lambda: replica.ungated)
        replica.submit("urgent", priority=5)
        configure(replica.sources, queues_yaml(queue("default", max=1), queue("other")))
        await eventually(lambda: replica.told(QueueReason.QUEUE_FULL) == ["urgent"])
    assert replica.ungated == ["first"]


async def test_a_namespaces_new_quota_applies_to_pods_that_wait_already():
    replica = Replica()

    def annotate(cores):
        metadata = Metadata(name="default", annotations={f"{YUNIKORN}namespace.max.cpu": cores})
        replica.state.namespaces.put("default", Object(metadata=metadata))

    annotate("1")
    replica.submit("first")
    replica.submit("second")
    async with replica.leading():
        await replica.until(lambda: replica.told(QueueReason.QUEUE_FULL))
        annotate("2")
        await replica.until(lambda: replica.ungated == ["first", "second"])


async def test_every_replica_notices_when_a_pod_waits_for_room_on_the_nodes():
    replica = Replica()
    running = make_pod("running", tier=Tier.BATCH, cpu="4", node="node")
    replica.pods.put(running.key, running)
    replica.submit("driver", labels={"spark-role": "driver"})
    await replica.tracker.catch_up()
    assert replica.tracker.is_contended


async def test_a_rebuild_frees_the_engine_that_it_replaces(replica):
    for name in ("first", "second"):
        replica.submit(name, labels={"spark-role": "driver"})
    await replica.tracker.catch_up()
    alive = sys.getrefcount(Ask), sys.getrefcount(Application)  # each instance holds its class
    replica.tracker.is_stale = True
    await replica.tracker.catch_up()
    afterwards = sys.getrefcount(Ask), sys.getrefcount(Application)
    assert afterwards == alive

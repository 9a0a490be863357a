import asyncio

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from sublet.cluster.errors import Unavailable
from sublet.cluster.events import Events, Subject
from sublet.cluster.loops import Loops, every
from sublet.model.reasons import Reason
from tests.support.waiting import eventually


class Why(Reason):
    BECAUSE = "Because"


def running(loop):
    loops = Loops()
    loops.add("loop", loop)
    return loops.running()


@pytest.mark.parametrize("ending", [None, KeyError, asyncio.CancelledError])
async def test_a_loop_that_ends_unasked_is_dead_and_one_that_is_stopped_is_not(ending):
    async def ends():
        if ending:
            raise ending

    loops = Loops()
    loops.add("ends", ends)
    loops.add("waits", asyncio.Event().wait)
    async with loops.running():
        await eventually(lambda: loops.dead)
    assert loops.dead == ["ends"]


async def test_an_outage_is_retried_and_logged_once():
    passes = []

    async def step():
        passes.append(None)
        raise Unavailable("down")

    with capture_logs() as logs:
        async with running(every(0.001, step)):
            await eventually(lambda: len(passes) > 3)
    assert [(line["loop"], line["cause"]) for line in logs] == [("loop", "down")]


async def test_a_step_that_wakes_itself_runs_again_and_lets_others_run():
    wake, passes = asyncio.Event(), []

    async def step():
        passes.append(None)
        wake.set()

    async with running(every(3600, step, wake)):
        assert await eventually(lambda: len(passes) > 3)


async def test_events_are_collapsed_and_outlast_an_outage_but_not_a_refusal(server, api):
    server.script, events = [(503, "down"), (403, "no"), {}], Events(api)
    for message in ("one", "one", "two"):
        events.record(Subject.node("a"), Why.BECAUSE, message)
    async with running(events.run):
        await eventually(lambda: not server.script)
    assert [received.body["message"] for received in server.received] == ["one", "two", "one"]


async def test_a_decision_has_one_reason_in_its_event_its_metric_and_its_log(server, api):
    def counted():
        return REGISTRY.get_sample_value("sublet_decisions_total", {"reason": "Because"}) or 0

    server.script, events, before = [{}], Events(api), counted()
    with capture_logs() as logs:
        events.record(Subject.node("a"), Why.BECAUSE, "it is hot")
    async with running(events.run):
        (event,) = await eventually(lambda: server.received)
    assert (event.body["reason"], logs[0]["reason"], counted() - before) == ("Because", "Because", 1)

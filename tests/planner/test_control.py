from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml
from msgspec.structs import replace

from sublet.model.objective import LatencyObjective, Mode, Sensitivity
from sublet.planner.models.load import Series
from sublet.planner.online import store
from sublet.planner.online.control import ScaleTarget, decide
from sublet.planner.online.messages import Advice, NoAdvice, Observation, Question
from sublet.planner.online.process import PlanningProcess
from sublet.planner.plans.plan import MicroservicePlan, Plan, RequestPlan
from sublet.planner.settings import PlannerSettings
from sublet.planner.traces.requests import requests_of
from tests.planner.tracing import span

STORED = Path(__file__).with_name("objective-v1alpha1.yaml")
START = datetime(2030, 1, 1, tzinfo=UTC)


def stored_objective():
    return msgspec.convert(yaml.safe_load(STORED.read_text()), LatencyObjective)


def advice(replicas, observed=80.0, expected=80.0, problem=None, probe=0):
    request = RequestPlan("GET /", 100, 100, 90, 50, "web", problem)
    web = MicroservicePlan("web", replicas, 100, 10, (5, 20), False, 90, 90, 0.1, (), ())
    plan, sensitivity = (
        Plan(95, replicas, not problem, (request,), (web,)),
        Sensitivity(cpu_ms=0, memory_ms=0),
    )
    return Advice(plan, [Observation(observed, expected)], {"web": sensitivity}, {"web": probe}, [])


class Loop:
    """Passes a minute apart over a Deployment that does as it is told."""

    def __init__(self, replicas, mode=Mode.SCALE, obstacle=""):
        self.objective = stored_objective()
        self.objective.spec.mode = mode
        self.objective.status = replace(self.objective.status, requests=(), microservices=())
        self.replicas, self.obstacle, self.now = replicas, obstacle, START

    def run(self, *passes):
        counts = []
        for each in passes:
            target = ScaleTarget(
                self.objective.spec.microservices[0], self.replicas, self.replicas, self.obstacle
            )
            decision = decide(self.objective, {"web": target}, each, self.now, 60)
            self.objective.status, self.now = decision.status, self.now + timedelta(minutes=1)
            self.replicas = next((count for _, count in decision.scales), self.replicas)
            counts.append(self.replicas)
        return counts


def test_the_first_stored_version_still_opens():
    status = stored_objective().status
    assert (status.requests[0].correction, status.microservices[0].sensitivity.cpu_ms) == (1.1, 30)


def test_it_scales_up_at_once_and_down_by_a_quarter_after_each_delay():
    assert Loop(2).run(advice(16), *[advice(4)] * 12) == [16] * 6 + [12] * 6 + [9]


@pytest.mark.parametrize(
    "doubt",
    [
        advice(8),
        NoAdvice("Jaeger is down"),
        advice(4, observed=None),
        advice(4, observed=101),
        advice(4, problem="floor"),
    ],
    ids=["needed again", "no data", "few traces", "slow", "unreachable"],
)
def test_any_doubt_restarts_the_delay(doubt):
    assert Loop(8).run(*[advice(4)] * 5, doubt, *[advice(4)] * 6) == [8] * 11 + [6]


@pytest.mark.parametrize("loop", [Loop(5, Mode.RECOMMEND), Loop(5, obstacle="is scaled by an HPA")])
def test_it_only_recommends_unless_told_and_free_to_scale(loop):
    assert set(loop.run(advice(9), *[advice(1)] * 9)) == {5}
    assert loop.objective.status.recommended == 1


def test_an_unreachable_objective_costs_replicas_only_while_users_wait():
    assert Loop(2).run(advice(9, problem="floor"), advice(9, observed=150, problem="floor")) == [2, 9]


def test_a_service_only_seen_overloaded_is_tried_with_more_replicas_within_its_bound():
    assert Loop(2).run(advice(2, observed=500, problem="floor", probe=99)) == [20]


def test_observed_latency_corrects_the_model_but_not_while_replicas_settle():
    loop = Loop(2)
    loop.run(advice(4), advice(4, observed=9000))
    assert loop.objective.status.requests[0].correction == 1
    loop.run(*[advice(4, observed=96)] * 15)
    assert loop.objective.status.requests[0].correction == pytest.approx(1.2, abs=0.01)


def test_a_rare_peak_is_remembered_through_a_long_quiet_time(monkeypatch):
    monkeypatch.setattr(store, "MOST_CALLS", 50)
    held = store.TraceStore()
    for minute, rate in enumerate([900.0] + [10.0] * 30):
        now = minute * 60.0
        held.add_rates({("a", "a"): Series(np.array([now]), np.array([rate]))}, now)
        spans = [span("a", "", now * 1000 + at, now * 1000 + at + 1, trace=str(at)) for at in range(10)]
        held.add_requests(requests_of(spans), {}, now)
    assert sorted({int(request.time // 60) for request in held.contents()[0]}) == [0, 27, 28, 29, 30]


async def test_a_planning_process_that_dies_costs_one_pass():
    process, spec = PlanningProcess(), stored_objective().spec
    question = Question("uid", ["uid"], "default", spec, PlannerSettings(), 0, {}, {}, [1], {})
    try:
        assert "has not set jaegerUrl" in (await process.ask(question)).cause
        process._process.kill()
        assert "started again" in (await process.ask(question)).cause
        assert "has not set jaegerUrl" in (await process.ask(question)).cause
    finally:
        await process.stop()


def test_node_utilisation_is_remembered_as_it_was_when_each_batch_ran():
    held = store.TraceStore()
    for now, cpu in ((0, 0.2), (60, 0.9)):
        held.add_rates({("a", "a"): Series(np.array([now]), np.array([5.0]))}, now)
        held.add_requests(requests_of([span("a", "", now * 1000, now * 1000 + 1)]), {"n1": (cpu, 0.5)}, now)
    assert held.contents()[1].cpu["n1"].at(np.array([10, 70])).tolist() == [0.2, 0.9]

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.queueing import Run
from sublet.model.errors import SubletError
from sublet.planner.models.graph import Graph, Stage
from sublet.planner.plans.goals import Bounds, Goals
from sublet.planner.plans.merging import Route, latency_targets, replicas_needed, rounded_up
from sublet.planner.plans.planner import Planner, make_plan
from sublet.planner.plans.priority import wait_factor
from tests.planner.tracing import learnt, shop, shop_application, span

CHAIN = Graph((Stage("a", ((1,), (2,))), Stage("b"), Stage("c")))
FORK = Graph((Stage("a", ((1, 2),)), Stage("b"), Stage("c")))
RATES = {"browse": 900, "buy": 900}


def plan_shop(browse=70, buy=110, rates=RATES, **goals):
    return make_plan(shop_application(), Goals({"browse": browse, "buy": buy}, rates, **goals))


def replicas_of(plan):
    return {each.name: each.replicas for each in plan.microservices}


def test_a_chain_shares_its_slack_by_the_roots_of_work():
    assert latency_targets(CHAIN, np.array([400, 100, 25.0]), np.array([5, 3, 2.0]), 45) == pytest.approx(
        [25, 13, 7]
    )


def test_parallel_branches_each_get_the_whole_of_their_step():
    assert latency_targets(FORK, np.array([25, 9, 16.0]), np.array([1, 2, 2.0]), 23) == pytest.approx(
        [11, 12, 12]
    )


@given(st.integers(0, 10_000), st.sampled_from([CHAIN, FORK]), st.floats(1.01, 4))
def test_the_closed_form_keeps_its_budget_on_curves_of_several_lines(seed, graph, room):
    rng, most = np.random.default_rng(seed), np.full(3, 50)
    rises, knots = rng.uniform(0, 100, (3, 3)), np.sort(rng.uniform(0, 1, (3, 3)))
    work = np.column_stack([np.zeros(3), rises.cumsum(axis=1)])
    route = Route(
        graph, np.arange(3), work, 5 - np.column_stack([np.zeros(3), (rises * knots).cumsum(axis=1)])
    )
    budget = room * graph.end_to_end(route.latencies(most))
    assert graph.end_to_end(route.latencies(replicas_needed(route, budget, most))) <= budget * (1 + 1e-6)


def test_a_plan_holds_in_a_simulation_at_a_rate_never_traced():
    plan = plan_shop()
    run = Run(np.random.default_rng(0), shop(), RATES, replicas_of(plan), 40_000)
    for request in plan.requests:
        simulated = np.percentile(run.latencies_of(request.name), 95)
        assert simulated <= request.objective_ms
        assert request.predicted_ms == pytest.approx(simulated, rel=0.12)


def test_a_plan_bears_its_surge_and_is_described_at_the_rates_given():
    def simulated(plan):
        run = Run(np.random.default_rng(0), shop(), dict.fromkeys(RATES, 1170), replicas_of(plan), 40_000)
        return np.percentile(run.latencies_of("browse"), 95)

    exact, ready = plan_shop(surge=0), plan_shop(surge=0.3)
    assert simulated(ready) <= 70 < simulated(exact)
    assert ready.requests[0].rate == 900
    assert ready.requests[0].predicted_ms < 0.9 * exact.requests[0].predicted_ms


def test_bounds_that_leave_no_room_for_a_surge_still_meet_the_objective():
    bounds = {"store": Bounds(1, replicas_of(plan_shop(surge=0))["store"])}
    plan = plan_shop(surge=1, bounds=bounds)
    assert plan.met
    assert all(each.predicted_ms <= each.objective_ms for each in plan.requests)


def test_a_load_below_those_seen_is_said_to_be():
    notes = {each.name: each.note for each in plan_shop(bounds={"ads": Bounds(99, 99)}).microservices}
    assert [name for name, note in notes.items() if "below those seen" in note] == ["ads"]


@settings(max_examples=12)
@given(st.integers(55, 110), st.integers(85, 130), st.integers(60, 220))
def test_no_smaller_plan_meets_the_aims(browse, buy, rate):
    goals = Goals({"browse": browse, "buy": buy}, {"browse": rate, "buy": rate})
    planner = Planner(shop_application(), goals, {})
    size = planner.plan().replicas
    ranges = (range(low, high + 1) for low, high in zip(planner.fewest, planner.most, strict=True))
    for smaller in (np.array(each) for each in itertools.product(*ranges) if sum(each) == size - 1):
        assert any(
            each.predict(smaller).latency > aim
            for each, aim in zip(planner.predictors, planner.aims, strict=True)
        )


@settings(max_examples=25)
@given(
    st.integers(20, 150), st.integers(20, 200), st.integers(0, 5000), st.integers(1, 4), st.integers(0, 90)
)
def test_a_plan_keeps_its_bounds_and_its_word(browse, buy, rate, fewest, extra):
    bounds = dict.fromkeys(shop_application().microservices, Bounds(fewest, fewest + extra))
    plan = plan_shop(browse, buy, {"browse": rate, "buy": 100}, bounds=bounds)
    assert all(fewest <= each.replicas <= fewest + extra for each in plan.microservices)
    assert all(each.problem or each.predicted_ms <= each.objective_ms for each in plan.requests)
    assert not plan.met or all(each.load <= 1.03 * each.loads_seen[1] for each in plan.microservices)


def test_whole_numbers_beat_rounding_each_fraction_up():
    planner = Planner(shop_application(), Goals({"browse": 60, "buy": 90}, RATES), {})
    assert planner.plan().replicas < rounded_up(planner.fractions).sum()


def test_an_objective_under_the_floor_names_what_sets_the_floor_and_spares_the_others():
    browse, buy = plan_shop(buy=25).requests
    assert browse.problem is None
    assert f"the floor is {buy.floor_ms:.1f} ms, set by {buy.floor_set_by}" in buy.problem
    assert buy.floor_set_by in ("payment", "store")
    assert buy.floor_ms > 25


def test_a_bound_that_forces_an_unseen_load_is_never_passed_over_in_silence():
    plan = plan_shop(10_000, 10_000, bounds={"search": Bounds(1, 2)})
    assert [each.name for each in plan.microservices if each.extrapolated] == ["search"]
    assert [each.problem and each.problem.split(" to ")[0] for each in plan.requests] == [
        "search needs 5 replicas",
        None,
    ]


def test_traffic_without_an_objective_still_loads_what_it_shares():
    alone, crowded = (
        make_plan(shop_application(), Goals({"browse": 70}, {"browse": 200, "buy": buy})) for buy in (0, 2000)
    )
    assert "payment" not in replicas_of(alone)
    assert replicas_of(crowded)["store"] > 5 * replicas_of(alone)["store"]


def test_too_few_traces_are_refused_with_the_number_needed():
    application = learnt([span("a", "", at, at + 1, trace=str(at)) for at in range(0, 400, 10)])
    with pytest.raises(SubletError, match="has 40 usable traces, and a fit needs 100"):
        make_plan(application, Goals({"a": 10}))


def test_priority_saves_replicas_only_where_it_is_declared():
    rates = {"browse": 300, "buy": 1500}
    plain, ranked = plan_shop(60, 300, rates), plan_shop(60, 300, rates, priorities={"store": ()})
    assert not any(each.priority for each in plain.microservices)
    assert {each.name: each.priority for each in ranked.microservices if each.priority} == {
        "store": ("browse", "buy")
    }
    assert ranked.replicas < plain.replicas


@given(st.floats(0, 0.95), st.floats(1, 100), st.floats(1, 100))
def test_the_first_rank_gains_only_what_the_last_pays(busy, first, last):
    rates = {"first": first, "last": last}
    gain, loss = (wait_factor(("first", "last"), rates, name, busy) for name in rates)
    assert gain <= 1 + 1e-9 <= loss + 2e-9
    promoted = first + 0.05 * last
    assert promoted * gain + (first + last - promoted) * loss == pytest.approx(first + last)


@pytest.mark.parametrize(("apart_ms", "length_ms"), [(0, 0), (0, 5), (10, 0), (1e9, 5), (10, -5)])
@pytest.mark.parametrize("rate", [0, 1e9])
def test_degenerate_traces_and_rates_still_give_a_finite_plan(apart_ms, length_ms, rate):
    spans = [
        span(name, parent, at * apart_ms, at * apart_ms + length_ms, trace=str(at))
        for at in range(120)
        for name, parent in (("a", ""), ("b", "a"))
    ]
    plan = make_plan(learnt(spans), Goals({"a": 10}, {"a": rate}))
    assert np.isfinite(plan.requests[0].predicted_ms)
    assert plan.met or rate


def test_an_order_that_is_already_enforced_is_planned_for_even_if_it_is_the_wrong_one():
    rates = {"browse": 300, "buy": 1500}
    backwards = plan_shop(60, 300, rates, priorities={"store": ("buy", "browse")})
    assert [each.priority for each in backwards.microservices if each.priority] == [("buy", "browse")]
    assert backwards.replicas > plan_shop(60, 300, rates).replicas

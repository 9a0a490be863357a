import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from sublet.planner.models.curve import Windows, fit_curve
from sublet.planner.models.least_squares import nonnegative_least_squares
from sublet.planner.models.load import Readings, Series, counted_rate, counted_replicas, utilisation_by_call
from sublet.planner.traces.spans import Process, Span
from tests.planner.tracing import learnt, shop_application, span

UNKNOWN_UTILISATION = np.full(2, np.nan)


def windows(loads, latencies):
    return Windows(np.array(loads, float), np.full((len(loads), 2), np.nan), np.array(latencies, float))


@given(st.integers(0, 10_000))
def test_least_squares_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    features, targets = rng.uniform(size=(rng.integers(1, 30), 8)), rng.uniform(size=30)
    targets = targets[: len(features)]
    solution = nonnegative_least_squares(features, targets)
    assert solution.min() >= 0
    assert np.linalg.norm(features @ solution - targets) == pytest.approx(
        nnls(features, targets)[1], abs=1e-3
    )


@given(st.lists(st.tuples(st.floats(0.1, 1e4), st.floats(0.01, 1e4)), min_size=1, max_size=12))
def test_a_curve_rises_is_convex_and_is_the_maximum_of_its_lines(points):
    curve = fit_curve(windows(*zip(*points, strict=True))).curve
    loads = np.linspace(0, 2 * curve.highest_load, 50)
    latencies, (slopes, intercepts) = (
        curve.latency(loads, UNKNOWN_UTILISATION),
        curve.lines(UNKNOWN_UTILISATION),
    )
    assert min(np.diff(latencies).min(), np.diff(latencies, 2).min()) >= -1e-9 * latencies.max()
    assert (loads[:, None] * slopes + intercepts).max(axis=1) == pytest.approx(latencies, rel=1e-6)


def test_an_incident_does_not_bend_the_curve():
    loads = np.linspace(10, 100, 40)
    latencies = 5 + loads / 10
    latencies[[3, 20, 21]] = 2000
    assert fit_curve(windows(loads, latencies)).curve.latency(loads, UNKNOWN_UTILISATION) == pytest.approx(
        5 + loads / 10, rel=0.1
    )


def test_the_error_is_measured_on_windows_left_out():
    # Four points that the curve can pass through exactly, so its error on what it has seen is 0.
    fit = fit_curve(windows([10, 20, 30, 40], [10, 11, 20, 60]))
    assert fit.curve.latency(fit.windows.loads, UNKNOWN_UTILISATION) == pytest.approx(
        fit.windows.latencies, rel=0.01
    )
    assert fit.error > 0.3


def test_one_load_gives_a_flat_curve_and_says_what_is_missing():
    fit = fit_curve(windows([100, 101, 102], [10, 12, 14]))
    assert (fit.missing, fit.error) == (("traces at a second load per replica",), None)
    assert not fit.curve.slopes.any()


def test_rates_follow_real_changes_and_not_chance_or_pauses():
    rng = np.random.default_rng(0)
    gaps = np.concatenate(
        [rng.exponential(0.1, 2000), rng.exponential(0.025, 2000), [3600], rng.exponential(0.1, 2000)]
    )
    times = np.cumsum(gaps)
    rate = counted_rate(times, np.full(len(times), 10), np.zeros(0))
    assert rate.at(times[[1000, 3000, 4000, 5000]]) == pytest.approx([100, 400, 100, 100], rel=0.06)
    assert rate.values.max() < 425
    assert rate.at(times[[3999]] + 60) == 0


def test_replicas_are_counted_through_scaling_up_and_down():
    rng = np.random.default_rng(0)
    counted = counted_replicas(np.concatenate([rng.integers(count, size=1000) for count in (2, 8, 3)]))
    assert counted[[0, 500, 1500, 2500, 2999]].tolist() == [2, 2, 8, 3, 3]


def test_load_is_per_replica_over_all_request_types_and_allows_for_sampling():
    store = shop_application().microservices["store"]
    assert store.replicas == 10
    assert (store.fit.curve.lowest_load, store.fit.curve.highest_load) == pytest.approx((10, 80), rel=0.1)
    assert store.fit.error < 0.2


def test_interference_is_learnt_from_calls_on_quiet_and_busy_nodes():
    rng, spans, cpu = np.random.default_rng(0), [], {"quiet": 0.1, "half": 0.5, "busy": 0.9}
    for number in range(9000):
        load, node = (10, 20, 30)[number // 3000], list(cpu)[number % 3]
        latency_us = (5 + load * (0.1 + cpu[node])) * rng.uniform(0.5, 1.03) * 1000
        start = number * 10_000
        spans.append(
            Span(str(number), "a", "", Process("a", node, node), "get", start, start + int(latency_us))
        )
    readings = Readings(
        rates={("a", "get"): Series(np.array([0, 30, 60.0]), np.array([30, 60, 90.0]))},
        cpu={node: Series(np.zeros(1), np.array([share])) for node, share in cpu.items()},
        memory={node: Series(np.zeros(1), np.array([0.5])) for node in cpu},
    )
    fit = learnt(spans, readings).microservices["a"].fit
    assert fit.curve.sensitivity(20) == pytest.approx([20, 0], abs=2)
    assert fit.missing == ("node memory use that varies apart from load",)


def test_a_call_on_an_unknown_node_gets_the_mean_of_all_nodes_at_its_time():
    by_node = {
        "a": Series(np.array([0, 10.0]), np.array([0.2, 0.4])),
        "b": Series(np.array([5, 20.0]), np.array([0.6, 1.0])),
    }
    found = utilisation_by_call(by_node, ["", "a"], np.array([0, 0, 0, 1]), np.array([-1, 12, 25, 25.0]))
    assert found == pytest.approx([0.4, 0.5, 0.7, 0.4])


def test_a_trace_that_lost_a_span_does_not_make_the_caller_look_slow():
    spans = []
    for number in range(300):
        at, trace = number * 100, str(number)
        spans += [
            span("front", "", at, at + 50, trace=trace),
            span("db", "back", at + 2, at + 9, trace=trace),
        ]
        spans += [span("back", "front", at + 1, at + 49, trace=trace)] if number % 5 else []
    assert learnt(spans).microservices["front"].own_ms == pytest.approx(2)

import tracemalloc
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.capacity.forecast.calibrated import (
    calibrated_peak,
    initial_calibration,
    risk_seen,
    usable_calibration,
)
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.learner import Learner
from sublet.capacity.forecast.quantile import fit_quantile
from sublet.capacity.forecast.simple import node_resource_peak, pod_profile_peak
from sublet.capacity.forecast.sums import sum_profiles
from sublet.model.durations import DAY, HOUR
from sublet.model.outlook import FORECAST_VERSION, Calibration, Outlook

HORIZON = 6 * HOUR
START = initial_calibration(0.01, HORIZON)
PEAKS = slice(Feature.PEAK_HOUR, Feature.PEAK_WEEK + 1)


def sums_of(pods=1, age=7 * DAY, period=HOUR, request=1000.0, mean=100.0, deviation=0.0, nodes=1):
    """That many like pods on each node."""
    amounts = (np.full((pods * nodes, 2), each) for each in (request, mean, deviation, mean))
    return sum_profiles(
        np.repeat(np.arange(nodes), pods), *amounts, np.full(pods * nodes, age), period, nodes=nodes
    )


def outlooks_of(usage=100.0, peak=100.0, requests=1000.0, nodes=1):
    features = np.zeros((nodes, 2, len(Feature)))
    features[..., Feature.REQUESTS], features[..., PEAKS], features[..., Feature.USAGE] = (
        requests,
        peak,
        usage,
    )
    features[..., Feature.MEAN_DAY] = 100
    return Outlooks(features, np.ones(nodes, bool))


def cpu_peak(outlooks, sums, calibration=START):
    return calibrated_peak(outlooks, sums, calibration)[0, 0]


def test_every_method_counts_an_unknown_workload_at_its_full_request():
    sums = sums_of(age=HOUR - 1)
    assert cpu_peak(outlooks_of(), sums) == 1000
    assert (
        pod_profile_peak(sums, 0.99)[0, 0] == node_resource_peak(np.full((1, 2), 100.0), sums)[0, 0] == 1000
    )


def test_the_forecast_grows_bolder_as_history_builds_up():
    peaks = [
        cpu_peak(outlooks_of(), sums_of(age=age)) for age in (HOUR, 2 * HOUR, 12 * HOUR, 2 * DAY, 3 * DAY)
    ]
    assert peaks == sorted(set(peaks), reverse=True)
    assert peaks[2] > 500
    assert peaks[-1] == pytest.approx(100)


def test_a_workload_brings_its_peak_to_a_node_that_has_only_seen_it_idle():
    requests, mean, deviation, peak = (np.full((1, 2), each) for each in (1000.0, 100.0, 0.0, 800.0))
    sums = sum_profiles(np.array([0]), requests, mean, deviation, peak, np.array([7 * DAY]), HOUR, nodes=1)
    assert cpu_peak(outlooks_of(), sums) == cpu_peak(outlooks_of(peak=800.0), sums) == pytest.approx(800)


def test_a_short_profile_period_lends_within_minutes():
    assert cpu_peak(outlooks_of(), sums_of(age=300, period=60)) < 550


def test_a_pod_placed_since_the_report_adds_nothing_to_reclaim():
    assert cpu_peak(outlooks_of(), sums_of(pods=2)) == pytest.approx(1100)


@pytest.mark.parametrize(
    "outlook",
    [
        None,
        Outlook(99, HORIZON, [1] * 16, [1] * 16),
        Outlook(FORECAST_VERSION, HORIZON, [1], [1]),
        "negative",
    ],
)
def test_a_node_without_a_readable_outlook_lends_nothing(outlook):
    if outlook == "negative":
        outlook = Outlook(FORECAST_VERSION, HORIZON, [-1] * 16, [1] * 16)
    assert cpu_peak(Outlooks.of([outlook]), sums_of()) == 1000


@settings(derandomize=True, deadline=None)
@given(*[st.floats(0, 1e5)] * 4, st.floats(0, 9 * DAY))
def test_the_forecast_covers_the_present_and_never_falls_as_peaks_rise(usage, peak, more, requests, age):
    sums = sums_of(request=requests, age=age)
    lower, higher = (cpu_peak(outlooks_of(usage, each, requests), sums) for each in (peak, peak + more))
    assert usage <= lower <= higher


def test_pod_profile_adds_means_and_pools_deviations():
    assert pod_profile_peak(sums_of(pods=4, deviation=10.0), 0.97725)[0, 0] == pytest.approx(
        400 + 2 * 20, abs=0.01
    )


def test_node_resource_is_the_live_usage():
    assert node_resource_peak(np.full((1, 2), 70.0), sums_of())[0, 0] == 70


def test_the_fit_finds_a_known_quantile_and_no_negative_weight():
    random = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(5000), random.random((5000, 2))])
    outcomes = inputs @ (0, 0.5, 0) + random.uniform(0, 0.2, 5000)
    assert fit_quantile(inputs, outcomes, 0.9, np.ones(3), 1) == pytest.approx([0.18, 0.5, 0], abs=0.01)
    assert fit_quantile(inputs, outcomes - inputs[:, 2] / 2, 0.9, np.ones(3), 1)[2] == 0


def teach(learner, start, end, usage_at, nodes=20, requests=1000.0, step=1800):
    """Nodes whose features stay at 100 whatever they use. Returns the usage and the forecasts."""
    sums, seen = sums_of(nodes=nodes, request=requests), []
    for now in range(start, end, step):
        outlooks = outlooks_of(usage_at(now), requests=requests, nodes=nodes)
        forecast = calibrated_peak(outlooks, sums, learner.calibration)
        learner.observe(now, np.arange(nodes), outlooks, sums, forecast)
        seen.append((outlooks[Feature.USAGE], forecast))
    return np.swapaxes(seen, 0, 1)


def noisy(seed=0, nodes=20):
    random = np.random.default_rng(seed)
    return lambda _: 100 * random.lognormal(0, 0.4, (nodes, 2))


@pytest.mark.parametrize("risk", [0.01, 0.05])
def test_the_learner_keeps_the_promise_and_reports_the_risk_it_saw(risk):
    learner = Learner(risk, HORIZON)
    usage, forecast = teach(learner, 0, 40 * DAY, noisy())
    next_peak = np.lib.stride_tricks.sliding_window_view(usage[1:], 12, axis=0).max(axis=-1)
    violations = (next_peak > forecast[:-12])[-20 * 48 :].mean()
    assert risk / 4 < violations <= risk
    assert risk_seen(learner.calibration).mean() == pytest.approx(violations, rel=0.5)


def test_a_successor_goes_on_from_the_stored_calibration():
    first = Learner(0.01, HORIZON)
    _, before = teach(first, 0, 10 * DAY, noisy())
    stored = msgspec.json.encode(first.calibration)
    second = Learner(0.01, HORIZON, msgspec.json.decode(stored, type=Calibration))
    _, after = teach(second, 10 * DAY, 11 * DAY, noisy(1))
    assert len(stored) < 2000
    assert np.median(after) == pytest.approx(np.median(before[-48:]), rel=0.15)
    assert np.median(after) > 2 * cpu_peak(outlooks_of(), sums_of())


def test_a_calibration_of_version_one_still_opens_and_holds_only_for_its_promise():
    saved = msgspec.json.decode(
        (Path(__file__).parent / "fixtures/calibration-v1.json").read_bytes(), type=Calibration
    )
    assert usable_calibration(saved, 0.01, HORIZON) is saved
    assert cpu_peak(outlooks_of(), sums_of(), saved) > 300
    assert usable_calibration(saved, 0.05, HORIZON) == initial_calibration(0.05, HORIZON)


@pytest.mark.parametrize("damage", [{"weights": [1.0]}, {"weights": [-1.0] * 16}, {"correction": 1e9}])
def test_a_calibration_that_no_learner_could_have_made_is_not_used(damage):
    saved = msgspec.structs.replace(START, cpu=msgspec.structs.replace(START.cpu, **damage))
    assert usable_calibration(saved, 0.01, HORIZON) == START


@pytest.mark.parametrize(
    ("requests", "violations"), [(1000.0, 1), (3000.0, 0)], ids=["same pods", "new pods"]
)
def test_usage_that_comes_with_new_requests_is_no_violation(requests, violations):
    learner = Learner(0.01, HORIZON)
    teach(learner, 0, 1, lambda _: 90.0, nodes=1)
    teach(learner, 1800, 1801, lambda _: 270.0, nodes=1, requests=requests)
    assert learner.calibration.cpu.violations == violations


def test_a_node_does_not_answer_for_the_one_that_had_its_row():
    learner = Learner(0.01, HORIZON)
    teach(learner, 0, 1, lambda _: 90.0, nodes=1)
    learner.forget(0)
    teach(learner, 1800, 1801, lambda _: 900.0, nodes=1)
    assert learner.calibration.cpu.violations == 0


def test_five_thousand_nodes_are_learnt_from_in_little_memory():
    sums, outlooks = sums_of(nodes=5000), outlooks_of(nodes=5000)
    forecast = calibrated_peak(outlooks, sums, START)
    tracemalloc.start()
    learner = Learner(0.01, HORIZON)
    for now in range(0, DAY, 1800):
        learner.observe(now, np.arange(5000), outlooks, sums, forecast)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert learner.calibration.cpu.windows > 200_000
    assert peak < 16 * 2**20

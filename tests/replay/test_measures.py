"""The baseline, the scores and the Mid pods, against figures worked out by hand."""

import numpy as np
import pytest

from sublet.capacity.replay.koordinator import Histograms, KoordinatorForecast
from sublet.capacity.replay.mid_pods import MidPods
from sublet.capacity.replay.recording import Pods
from sublet.capacity.replay.scoring import Outcomes
from sublet.model.durations import DAY, HOUR
from sublet.model.policy.colocation import ColocationPolicy

NODE = np.array([[32_000.0, 64.0 * 2**30]])


def test_the_histogram_agrees_with_a_weighted_percentile_of_all_samples():
    times = np.arange(0, 70 * DAY, 4 * HOUR)
    cpu = np.random.default_rng(0).lognormal(6, 1, len(times))
    edges = 25 * (1.05 ** np.arange(200) - 1) / 0.05
    histograms = Histograms(1)
    for step, now in enumerate(times):
        order = np.argsort(cpu[: step + 1])
        weights = (0.5 ** ((now - times[: step + 1]) / (12 * HOUR)))[order].cumsum()
        percentile = cpu[order[np.searchsorted(weights, 0.95 * weights[-1])]]
        found = histograms.add(now, np.array([[cpu[step], 1]]))[0, 0]
        assert found == pytest.approx(edges[np.searchsorted(edges, percentile)])


def test_a_histogram_follows_its_pod_and_a_new_pod_inherits_nothing():
    histograms = Histograms(2)
    histograms.add(0, np.array([[9000.0, 1], [1000, 1]]))
    histograms.rearrange(np.array([1, -1, -1]))
    assert histograms.add(1, np.full((3, 2), 500.0))[:, 0] == pytest.approx([1000, 500, 500], rel=0.1)


def test_koordinator_waits_a_day_for_each_new_pod():
    forecast, requests, usage = KoordinatorForecast(1), np.full((1, 2), 4000.0), np.full((1, 2), 1000.0)

    def peak(now, pod):
        pods = Pods(np.array([pod]), np.array([0]), np.array([0]), usage, requests)
        return forecast.step(now, pods, usage, requests)[0, 0]

    assert peak(0, pod=0) == peak(DAY - 1, pod=0) == 4000
    assert 1100 <= peak(DAY, pod=0) <= 1200
    assert peak(DAY + 300, pod=1) == 4000


def by_step(values):
    return np.repeat(np.array(values, float), 2).reshape(-1, 1, 2)


def test_scores():
    usage = by_step([0, 0, 10, 10, 10, 60, 10, 10, 10])
    outcomes = Outcomes(np.arange(9.0) * HOUR, usage, by_step([100] * 9), horizon_s=2 * HOUR)
    score = outcomes.score(by_step([0, 0, 50, 50, 70, 50, 50, 50, 100]))
    assert score.reclaimed[0] == pytest.approx(280 / 700)  # the first two hours are the warm-up
    assert score.violations[0] == pytest.approx(1 / 5)  # hour 3; the last two have no whole horizon
    assert score.churn[0] == pytest.approx((0.2 + 0.2 + 0.5) / 6)


def test_a_forecast_that_lends_nothing_is_not_violated():
    outcomes = Outcomes(np.arange(4.0) * HOUR, by_step([150] * 4), by_step([100] * 4), HOUR)
    assert outcomes.score(by_step([100] * 4)).violations[0] == 0


def test_mid_pods_fill_the_offer_and_leave_only_under_real_pressure():
    mid_pods, forecasts = MidPods(NODE, 2, 300, ColocationPolicy()), np.array([NODE * (0.25, 0)] * 2)
    steps = [
        mid_pods.step(300 * at, NODE * (busy, 0), NODE, forecasts)
        for at, busy in enumerate([0.1, 0.25, 0.5, 0.5])
    ]
    # Ours: up to 83% of the CPU, less the forecast. Theirs: up to 65%, less the usage.
    assert steps[1].mid_served[:, 0].tolist() == [18_000, 17_000]
    assert steps[1].evictions.tolist() == [0, 0]
    assert steps[2].evictions.tolist() == [8, 7]  # down to 83% of 32 cores
    assert steps[3].evictions.tolist() == [0, 0]

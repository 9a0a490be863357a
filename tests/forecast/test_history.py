import zlib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.capacity.forecast.features import Feature
from sublet.capacity.forecast.history import NodeHistory, PodUsage
from sublet.capacity.replay.forecasting import Agents
from sublet.capacity.replay.recording import Pods
from sublet.model.durations import DAY, HOUR

MIDNIGHT = 20_000 * DAY
HORIZON = 6 * HOUR


def pod(uid, cpu, workload=None, request=4000):
    return PodUsage(uid, workload or uid, (request, 2**30), (cpu, 2**20))


def watch(history, start, end, pods_at, step=300):
    for second in range(start, end, step):
        history.observe(MIDNIGHT + second, pods_at(second))
    return history


def cpu(history, feature):
    return history.outlook(HORIZON).cpu[feature]


def nightly(second):
    return 3000 if 2 * HOUR <= second % DAY < 3 * HOUR else 100


def after_a_night(uid="job"):
    return watch(NodeHistory(), 0, 12 * HOUR, lambda at: [pod(uid, nightly(at), "job"), pod("web", 500)])


def test_a_node_with_no_samples_has_an_outlook_of_zeros():
    assert NodeHistory().outlook(HORIZON).cpu == (0,) * len(Feature)


def test_peaks_are_those_of_the_sum_not_the_sum_of_peaks():
    history = watch(
        NodeHistory(), 0, DAY, lambda at: [pod("a", nightly(at)), pod("b", nightly(at + 6 * HOUR))]
    )
    assert cpu(history, Feature.PEAK_DAY) == 3100


@pytest.mark.parametrize(("hour", "expected"), [(0, 3000), (12, 100)])
def test_the_season_looks_at_the_hours_that_the_horizon_covers(hour, expected):
    history = watch(NodeHistory(), 0, 2 * DAY + hour * HOUR, lambda at: [pod("job", nightly(at))])
    assert cpu(history, Feature.SEASON_YESTERDAY) == cpu(history, Feature.SEASON_LAST_WEEK) == expected


def test_a_peak_is_forgotten_after_a_week():
    history = watch(NodeHistory(), 0, 2 * DAY, lambda at: [pod("a", 3000 if at == 40 * HOUR else 100)], HOUR)
    remembering = NodeHistory.load(watch(history, 2 * DAY, 8 * DAY, lambda _: [pod("a", 100)], HOUR).dump())
    assert cpu(watch(history, 8 * DAY, 9 * DAY, lambda _: [pod("a", 100)], HOUR), Feature.PEAK_WEEK) == 100
    remembering.observe(MIDNIGHT + 8 * DAY, [pod("a", 100)])
    assert cpu(remembering, Feature.PEAK_WEEK) == 3000


def test_a_pod_that_leaves_takes_its_peak_along():
    history = after_a_night()
    history.observe(MIDNIGHT + 12 * HOUR, [pod("web", 500)])
    assert cpu(history, Feature.PEAK_WEEK) == 500


@pytest.mark.parametrize(
    "between", [[], [pod("old", 100, "job"), pod("new", 100, "job")]], ids=["gap", "surge"]
)
def test_a_rollout_keeps_the_workloads_past(between):
    history = after_a_night("old")
    history.observe(MIDNIGHT + 12 * HOUR, [*between, pod("web", 500)])
    history.observe(MIDNIGHT + 12 * HOUR + 300, [pod("new", 100, "job"), pod("web", 500)])
    assert cpu(history, Feature.PEAK_WEEK) == 3500


def test_a_newcomer_is_added_to_the_nodes_earlier_peaks():
    history = after_a_night()
    history.observe(MIDNIGHT + 12 * HOUR, [pod("job", 100), pod("web", 500), pod("new", 1000)])
    assert cpu(history, Feature.PEAK_WEEK) == 4500


def test_a_feature_rises_at_once_and_falls_by_a_percent_an_hour():
    history, seen = NodeHistory(), {}
    for second in range(0, 14 * HOUR, 300):
        history.observe(MIDNIGHT + second, [pod("job", nightly(second))])
        seen[second / HOUR] = cpu(history, Feature.PEAK_HOUR)
    assert (seen[1], seen[2]) == (100, 3000)
    assert seen[5] - seen[13] == pytest.approx(8 * 0.01 * 4000, abs=1)


def test_a_burst_between_two_reports_is_reported_as_usage():
    history = watch(NodeHistory(), 0, 60, lambda at: [pod("a", 900 if at == 20 else 100)], step=10)
    assert cpu(history, Feature.USAGE) == 900


@pytest.mark.parametrize("jump", [-400 * DAY, -600, 5 * HOUR, 30 * DAY])
def test_an_outage_or_a_jump_of_the_clock_erases_nothing(jump):
    history = after_a_night()
    history.observe(MIDNIGHT + 12 * HOUR + jump, [pod("job", 100), pod("web", 500)])
    assert cpu(history, Feature.PEAK_WEEK) == 3500


def test_pods_passing_through_do_not_grow_the_checkpoint():
    history, sizes = NodeHistory(), []
    for number in range(600):
        history.observe(MIDNIGHT + 10 * number, [pod(f"job-{number:03}", 100)])
        if number in (100, 599):
            sizes.append(len(zlib.decompress(history.dump())))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.001)


def test_a_restart_changes_no_outlook():
    history = after_a_night("old")
    history.outlook(HORIZON)
    history.observe(MIDNIGHT + 12 * HOUR, [pod("web", 500)])
    restarted = NodeHistory.load(history.dump())
    for each in (history, restarted):
        watch(each, 13 * HOUR, 15 * HOUR, lambda _: [pod("new", 200, "job"), pod("web", 600)])
    assert restarted.outlook(HORIZON) == history.outlook(HORIZON)


def test_a_history_of_version_one_still_opens():
    history = NodeHistory.load((Path(__file__).parent / "fixtures/history-v1.bin").read_bytes())
    history.observe(MIDNIGHT + 12 * HOUR, [pod("job", 100), pod("web", 500)])
    assert cpu(history, Feature.PEAK_WEEK) == 3500


@pytest.mark.parametrize("change", [{"version": 2}, {"held": [1.0]}, {"rows": [{"uid": "a"}]}, None])
def test_a_damaged_history_is_refused(change):
    dumped = after_a_night().dump()
    if change:
        dumped = zlib.compress(
            msgspec.msgpack.encode(msgspec.msgpack.decode(zlib.decompress(dumped)) | change)
        )
    with pytest.raises(ValueError, match=r"history|reshape"):
        NodeHistory.load(dumped if change else dumped[:-9])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 2**32))
def test_a_replay_computes_what_each_agent_would(seed):
    random = np.random.default_rng(seed)
    first, length = random.integers(0, 30, 12), random.integers(1, 30, 12)
    workload, node = np.arange(12) // 2, random.integers(0, 2, 12)
    together, agents = Agents(2, HORIZON), [NodeHistory(), NodeHistory()]
    for step in range(40):
        now, ids = MIDNIGHT + 300 * step, np.flatnonzero((first <= step) & (step < first + length))
        usage, requests = random.uniform(0, 1000, (len(ids), 2)), np.full((len(ids), 2), 2000.0)
        outlooks = together.step(now, Pods(ids, workload[ids], node[ids], usage, requests))
        for row, agent in enumerate(agents):
            here = np.flatnonzero(node[ids] == row)
            agent.observe(
                now,
                [PodUsage(f"{ids[at]:02}", str(workload[ids[at]]), requests[at], usage[at]) for at in here],
            )
            assert agent.outlook(HORIZON).cpu == pytest.approx(outlooks.features[row, 0], abs=1)

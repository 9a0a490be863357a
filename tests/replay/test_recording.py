import numpy as np
import pyarrow as pa
import pytest

from sublet.capacity.replay.files import columns_of, samples_of
from sublet.capacity.replay.recording import build_recording
from sublet.model.errors import SubletError


def row(workload, time_s, cpu=1.0, request=4.0, **more):
    amounts = {
        "cpu_cores": cpu,
        "memory_bytes": 1,
        "cpu_request_cores": request,
        "memory_request_bytes": 2**30,
    }
    return {"workload": workload, "time_s": time_s, **amounts, **more}


def steady(workload, start, end, step=300, **more):
    return [row(workload, time_s, **more) for time_s in range(start, end, step)]


def recording_of(rows, **options):
    return build_recording(samples_of(columns_of(pa.Table.from_pylist(rows))), **options)


def cores(recording, workload, column="usage"):
    at = recording.workloads.index(workload)
    return [getattr(pods, column)[pods.workload == at, 0].sum() / 1000 for _, pods in recording.steps()]


def test_a_missing_sample_repeats_the_last_one_for_at_most_an_hour():
    recording = recording_of([*steady("clock", 0, 6000), row("a", 0, 1), row("a", 600, 2), row("a", 5400, 3)])
    assert cores(recording, "a") == [1, 1] + [2] * 13 + [0] * 3 + [3, 3]


def test_a_workload_that_moves_is_not_counted_twice():
    recording = recording_of(steady("a", 0, 900, node="x") + steady("a", 900, 1800, node="y"))
    assert [pods.node.tolist() for _, pods in recording.steps()] == [[0]] * 3 + [[1]] * 3


def test_named_pods_are_replicas_and_leave_when_their_samples_end():
    recording = recording_of(steady("a", 0, 1200, pod="a-1") + steady("a", 300, 900, pod="a-2"))
    assert cores(recording, "a") == [1, 2, 2, 1]


def test_named_pods_whose_samples_come_a_moment_late_neither_leave_nor_come_back_as_new_ones():
    late = {"a-1": [0, 0.2, 0, 0.1, 0.3, 0], "a-2": [0, 0, 0.2, 0, 0, 0]}
    recording = recording_of(
        [row("a", 300 * step + by, pod=pod) for pod in late for step, by in enumerate(late[pod])]
    )
    assert (cores(recording, "a"), len(recording.node_of_pod)) == ([2] * 6, 2)


def test_quick_samples_are_averaged_into_the_minute_that_ends_after_them():
    recording = recording_of([row("a", time_s, cpu) for time_s, cpu in [(0, 1), (30, 2), (60, 4), (90, 8)]])
    assert (recording.times.tolist(), cores(recording, "a")) == ([0, 60, 120], [1, 3, 8])


def test_the_order_of_rows_and_exact_repeats_do_not_matter():
    rows = [row(name, time_s, time_s / 100) for name in "ab" for time_s in range(0, 1500, 300)]
    assert (
        cores(recording_of(rows[::-1] + rows[:3]), "a") == cores(recording_of(rows), "a") == [0, 3, 6, 9, 12]
    )


def test_a_missing_request_is_the_last_one_else_the_option_else_an_admitted_guess():
    rows = [
        row("a", 0, 0.3, None),
        row("a", 300, 1.5, None),
        row("a", 600, request=7.0),
        row("a", 900, request=None),
    ]
    guessed, given = recording_of(rows), recording_of(rows, request=(3000, None))
    assert (cores(guessed, "a", "requests"), cores(given, "a", "requests")) == ([1, 4, 7, 7], [3, 3, 7, 7])
    assert ["--cpu-request" in " ".join(recording.assumptions) for recording in (guessed, given)] == [
        True,
        False,
    ]


def test_packing_fills_nodes_by_request_and_reuses_what_is_freed():
    rows = [each for name in "abcde" for each in steady(name, 0, 900, pod="p")] + steady(
        "late", 900, 1500, pod="p"
    )
    recording = recording_of(rows, node_size=(8000, None))
    assert np.bincount(next(recording.steps())[1].node).tolist() == [2, 2, 1]
    assert len(recording.nodes) == 3


def test_a_pod_larger_than_a_node_gets_one_to_itself():
    recording = recording_of(steady("huge", 0, 600, request=100.0) + steady("small", 0, 600))
    assert sorted(recording.node_of_pod) == [0, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row("a", 0, 1), row("a", 0, 2)], "`pod` column"),
        ([row("a", 0), row("b", 300)], "two different times"),
        (steady("a", 0, 900_000, step=300_000), "in seconds"),
        ([row("a", 46112 + step / 288) for step in range(9)], "seems to count days"),
    ],
)
def test_samples_that_cannot_be_replayed(rows, message):
    with pytest.raises(SubletError, match=message):
        recording_of(rows)

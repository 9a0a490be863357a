"""Puts samples on a common clock and on nodes. Nothing at one step depends on a later sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sublet.capacity.replay.aligning import Aligned, align
from sublet.capacity.replay.packing import Lives, pack
from sublet.capacity.replay.samples import Given, Samples
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import HOUR
from sublet.model.errors import SubletError

DEFAULT_NODE_SIZE = (64_000.0, 256.0 * 2**30)
MAX_NODE_STEPS = 50_000_000
SILENCE_SECONDS = HOUR  # a series that is silent for longer has left


class Pods(NamedTuple):
    """The production pods at one step, in order of id. A pod keeps its id, workload and node for life."""

    id: Rows
    workload: Rows
    node: Rows
    usage: Floats
    requests: Floats


class _Runs(NamedTuple):
    """Stretches of one series' samples at consecutive steps, in order of series and time."""

    series: Rows
    first_row: Rows
    last_row: Rows
    first: Rows  # this and the next are steps
    last: Rows  # the last sample stands in until then


@dataclass(frozen=True, slots=True)
class Recording:
    times: Floats
    step_s: float
    workloads: list[str]
    nodes: list[str]
    node_size: Floats  # [node, resource]; NaN where it is not known
    workload_of_pod: Rows
    node_of_pod: Rows
    assumptions: list[str]  # what the samples did not say, in words for the report
    _runs: _Runs
    _pod_of_run: Rows
    _samples: Aligned

    def steps(self) -> Iterator[tuple[float, Pods]]:
        runs, samples = self._runs, self._samples
        by_start = np.argsort(runs.first, kind="stable")
        starting = np.split(by_start, np.searchsorted(runs.first[by_start], np.arange(1, len(self.times))))
        running: Rows = np.zeros(0, np.intp)
        for step, now in enumerate(self.times.tolist()):
            running = np.sort(np.append(running[runs.last[running] >= step], starting[step]), kind="stable")
            rows = np.minimum(runs.first_row[running] + step - runs.first[running], runs.last_row[running])
            usage, requests = (each.take(rows, axis=0) for each in (samples.usage, samples.requests))
            ids = self._pod_of_run[running]
            workloads, nodes = self.workload_of_pod[ids], self.node_of_pod[ids]
            yield now, Pods(ids, workloads, nodes, usage.astype(float), requests.astype(float))


def build_recording(
    samples: Samples, node_size: Given = (None, None), request: Given = (None, None)
) -> Recording:
    """`node_size` and `request` stand in where the samples give none."""
    aligned = align(samples, request)
    runs = _runs(aligned, pods_are_named=samples.pod is not None)
    # A series that resumes after its last sample has stopped standing in is a new pod.
    is_new = np.append(True, (runs.series[1:] != runs.series[:-1]) | (runs.first[1:] > runs.last[:-1] + 1))
    series = runs.series[is_new]
    workload_of_pod, assumptions = aligned.workload_of_series[series], list(aligned.assumptions)
    if samples.node is None:
        size = np.array([given or usual for given, usual in zip(node_size, DEFAULT_NODE_SIZE, strict=True)])
        requests = aligned.requests[runs.first_row[is_new]].astype(float)
        lives = Lives(workload_of_pod, runs.first[is_new], runs.last[np.append(is_new[1:], True)], requests)
        node_of_pod = pack(lives, samples.workload.names, size)
        nodes = [f"node-{number + 1}" for number in range(node_of_pod.max() + 1)]
        sizes = np.tile(size, (len(nodes), 1))
        assumptions.append(
            f"No node is named, so pods were packed by request on nodes of {size[0] / 1000:g} cores "
            f"and {size[1] / 2**30:g} GiB (--node-cpu, --node-memory)."
        )
    else:
        nodes, node_of_pod = samples.node.names, aligned.node_of_series[series]
        sizes = np.array([samples.node_sizes.get(name, node_size) for name in nodes], float)
        if np.isnan(sizes).any():
            assumptions.append(
                "A node of unknown size is taken to be just large enough for its pods' requests "
                "(--node-cpu, --node-memory)."
            )
    if len(aligned.times) * len(nodes) > MAX_NODE_STEPS:
        raise SubletError(
            f"{len(nodes):,} nodes over {len(aligned.times):,} steps is over {MAX_NODE_STEPS:,} node-steps; "
            "replay a shorter time, or one node pool at a time"
        )
    return Recording(
        times=aligned.times,
        step_s=aligned.step_s,
        workloads=samples.workload.names,
        nodes=nodes,
        node_size=sizes,
        workload_of_pod=workload_of_pod,
        node_of_pod=node_of_pod,
        assumptions=assumptions,
        _runs=runs,
        _pod_of_run=np.cumsum(is_new) - 1,
        _samples=aligned,
    )


def _runs(samples: Aligned, pods_are_named: bool) -> _Runs:
    """Each run's last sample stands in for missing ones, for a while or until its pod is seen again."""
    first_row = np.flatnonzero(samples.begins_series | np.append(True, np.diff(samples.step) != 1))
    last_row = np.append(first_row[1:], len(samples.step)) - 1
    series = np.cumsum(samples.begins_series[first_row]) - 1
    first, last_seen = samples.step[first_row].astype(np.intp), samples.step[last_row].astype(np.intp)
    if pods_are_named:
        # A sample that comes a moment late falls in the next step, and its pod has not left meanwhile.
        owner, silent_steps = series, 0 if samples.punctual else 1
    else:
        # Without names, a workload that appears on another node is taken to have moved there.
        owner, silent_steps = samples.workload_of_series[series], int(SILENCE_SECONDS / samples.step_s)
    # One clock for all owners, each in a stretch of its own, so that one search finds every next appearance.
    offset = owner * len(samples.times)
    appearances = np.append(np.sort(offset + first), np.iinfo(np.intp).max)
    seen_again = appearances[np.searchsorted(appearances, offset + last_seen, "right")] - offset
    deadline = samples.times[last_seen] + silent_steps * samples.step_s
    given_up = np.searchsorted(samples.times, deadline, "right")
    return _Runs(series, first_row, last_row, first, np.minimum(seen_again, given_up) - 1)

"""Puts samples on a common clock and on nodes. Nothing at one step depends on a later sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sublet.capacity.forecast.arrays import HOUR, Floats, Rows
from sublet.capacity.replay.packing import Lives, pack
from sublet.capacity.replay.samples import Codes, Samples
from sublet.capacity.replay.tidying import Tidy, tidy
from sublet.model.errors import SubletError

DEFAULT_NODE_SIZE = (64_000.0, 256.0 * 2**30)
MAX_NODE_STEPS = 50_000_000
SILENCE_SECONDS = HOUR  # a series that is silent for longer has left

Amount = tuple[float | None, float | None]


class Pods(NamedTuple):
    """The production pods at one step, in order of id. A pod keeps its id, workload and node for life."""

    id: Rows
    workload: Rows
    node: Rows
    usage: Floats
    requests: Floats


@dataclass(frozen=True, slots=True)
class Trace:
    times: Floats
    step_s: float
    workloads: list[str]
    nodes: list[str]
    node_size: Floats  # [node, resource]; NaN where it is not known
    lives: Lives
    node_of_pod: Rows
    assumptions: list[str]  # what the samples did not say, in words for the report
    _starts: Rows  # where each step's rows begin
    _pod: Codes
    _usage: Floats
    _requests: Floats

    def steps(self) -> Iterator[tuple[float, Pods]]:
        for now, start, end in zip(self.times.tolist(), self._starts, self._starts[1:], strict=False):
            ids = self._pod[start:end].astype(np.intp)
            usage, requests = self._usage[start:end].astype(float), self._requests[start:end].astype(float)
            yield now, Pods(ids, self.lives.workload[ids], self.node_of_pod[ids], usage, requests)


def build_trace(samples: Samples, node_size: Amount = (None, None), request: Amount = (None, None)) -> Trace:
    """`node_size` and `request` stand in where the samples give none."""
    rows = tidy(samples, request)
    source, step = _carried_over_gaps(rows, silence=0 if samples.pod else int(SILENCE_SECONDS / rows.step_s))
    series = rows.series[source]
    born = np.flatnonzero((np.diff(series, prepend=-1) != 0) | (np.diff(step, prepend=-2) != 1))
    lives = Lives(
        workload=rows.workload_of_series[series[born]],
        first=step[born],
        last=step[np.append(born[1:], len(step)) - 1],
        requests=rows.requests[source[born]].astype(float),
    )
    assumptions = list(rows.assumptions)
    if samples.node is None:
        size = np.array([given or usual for given, usual in zip(node_size, DEFAULT_NODE_SIZE, strict=True)])
        node_of_pod = pack(lives, samples.workload.names, size)
        nodes = [f"node-{number + 1}" for number in range(node_of_pod.max() + 1)]
        sizes = np.tile(size, (len(nodes), 1))
        assumptions.append(
            f"No node is named, so pods were packed by request on nodes of {size[0] / 1000:g} cores "
            f"and {size[1] / 2**30:g} GiB (--node-cpu, --node-memory)."
        )
    else:
        nodes, node_of_pod = samples.node.names, rows.node_of_series[series[born]]
        sizes = np.array([samples.node_sizes.get(name, node_size) for name in nodes], float)
        if np.isnan(sizes).any():
            assumptions.append(
                "A node of unknown size is taken to be just large enough for its pods' requests "
                "(--node-cpu, --node-memory)."
            )
    if len(rows.times) * len(nodes) > MAX_NODE_STEPS:
        raise SubletError(
            f"{len(nodes):,} nodes over {len(rows.times):,} steps is over {MAX_NODE_STEPS:,} node-steps; "
            "replay a shorter time, or one node pool at a time"
        )
    pod = np.repeat(np.arange(len(born), dtype=np.int32), lives.last - lives.first + 1)
    by_step = np.argsort(step, kind="stable")
    source = source[by_step]
    return Trace(
        times=rows.times,
        step_s=rows.step_s,
        workloads=samples.workload.names,
        nodes=nodes,
        node_size=sizes,
        lives=lives,
        node_of_pod=node_of_pod,
        assumptions=assumptions,
        _starts=np.append(0, np.bincount(step, minlength=len(rows.times)).cumsum()),
        _pod=pod[by_step],
        _usage=rows.usage.take(source, axis=0),
        _requests=rows.requests.take(source, axis=0),
    )


def _carried_over_gaps(rows: Tidy, silence: int) -> tuple[Codes, Codes]:
    """Let a sample stand for up to `silence` missing ones. For each resulting row, its source and its step.

    That ends early when the workload appears somewhere else, since the pod has then been replaced.
    """
    continued = (rows.series[1:] == rows.series[:-1]) & (np.diff(rows.step) == 1)
    firsts, lasts = np.flatnonzero(np.append(True, ~continued)), np.flatnonzero(np.append(~continued, True))
    steps = len(rows.times)
    workloads = rows.workload_of_series[rows.series[firsts]]
    appearances = np.append(np.sort(workloads * steps + rows.step[firsts]), np.iinfo(np.intp).max)
    last_seen = workloads * steps + rows.step[lasts]
    until_next = appearances[np.searchsorted(appearances, last_seen, "right")] - last_seen
    in_time = np.searchsorted(rows.times, rows.times[rows.step[lasts]] + silence * rows.step_s, "right")
    repeats = np.ones(len(rows.step), np.int32)
    repeats[lasts] = np.minimum(until_next, in_time - rows.step[lasts])
    source = np.repeat(np.arange(len(repeats), dtype=np.int32), repeats)
    offset = rows.step - (np.cumsum(repeats, dtype=np.int32) - repeats)
    return source, offset[source] + np.arange(len(source), dtype=np.int32)

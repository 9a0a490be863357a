"""Sorts samples into series on one clock, and fills in the requests that they lack."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sublet.capacity.forecast.arrays import HOUR, Floats, Rows
from sublet.capacity.replay.samples import Codes, Samples
from sublet.model.durations import format_duration
from sublet.model.errors import SubletError, quoted

SHORTEST_STEP_SECONDS = 60  # agents report no more often
LONGEST_STEP_SECONDS = HOUR
_REQUEST_OPTIONS = (("CPU", "--cpu-request", 1000.0), ("memory", "--memory-request", 2.0**30))


@dataclass(frozen=True, slots=True)
class Tidy:
    """One row for each series and step, sorted that way. A series is a pod's name on one node."""

    times: Floats  # of the steps that have any sample
    step_s: float
    series: Codes
    step: Codes
    usage: Floats
    requests: Floats
    workload_of_series: Rows
    node_of_series: Rows
    assumptions: list[str]


def tidy(samples: Samples, request: tuple[float | None, float | None]) -> Tidy:
    order, series = _sorted_series(samples)
    time_s = samples.time_s[order]
    same_series = series[1:] == series[:-1]
    _refuse_conflicts(samples, order, np.flatnonzero(same_series & (time_s[1:] == time_s[:-1])))
    step_s = _step_seconds(np.diff(time_s)[same_series])
    # Rounding up puts a sample at a step that is not before it.
    ticks = np.ceil((time_s - time_s.min()) / step_s - 1e-9).astype(np.int64)
    used = np.unique(ticks)
    step = np.searchsorted(used, ticks).astype(np.int32)

    firsts = np.flatnonzero(np.append(True, ~same_series))
    usage, requests = samples.usage.take(order, axis=0), samples.requests.take(order, axis=0)
    assumptions = [
        assumption
        for at in range(2)
        if (assumption := _fill_requests(requests[:, at], usage[:, at], firsts, at, request[at]))
    ]
    heads = order[firsts]
    begins = np.flatnonzero(np.append(True, ~same_series | (step[1:] != step[:-1])))
    if len(begins) < len(step):  # several samples fall in one step
        counts = np.diff(begins, append=len(step))
        usage = (np.add.reduceat(usage, begins, dtype=float) / counts[:, None]).astype(np.float32)
        requests, series, step = requests[begins + counts - 1], series[begins], step[begins]
    return Tidy(
        times=time_s.min() + used * step_s,
        step_s=step_s,
        series=series,
        step=step,
        usage=usage,
        requests=requests,
        workload_of_series=samples.workload.codes[heads].astype(np.intp),
        node_of_series=samples.node.codes[heads].astype(np.intp) if samples.node else np.zeros_like(heads),
        assumptions=assumptions,
    )


def _sorted_series(samples: Samples) -> tuple[Rows, Codes]:
    """The rows that hold a measurement, by series and time, and the series of each."""
    measured = np.flatnonzero(~np.isnan(samples.usage[:, 0] + samples.usage[:, 1]))
    if len(measured) == 0:
        raise SubletError("no sample has both a CPU and a memory usage; there is nothing to replay")
    keys = [names.codes[measured] for names in (samples.node, samples.pod, samples.workload) if names]
    order = np.lexsort([samples.time_s[measured], *keys])
    begins = np.logical_or.reduce([np.diff(key[order], prepend=-1) != 0 for key in keys])
    return measured[order], np.cumsum(begins, dtype=np.int32) - 1


def _refuse_conflicts(samples: Samples, order: Rows, repeats: Rows) -> None:
    first, second = order[repeats], order[repeats + 1]
    if len(conflicts := first[(samples.usage[first] != samples.usage[second]).any(axis=1)]):
        raise SubletError(
            f"workload {quoted(samples.workload[conflicts[0]])} has two different samples at time "
            f"{samples.time_s[conflicts[0]]:.0f}; if they are replicas, name them in a `pod` column"
        )


def _step_seconds(gaps: Floats) -> float:
    gaps = gaps[gaps > 0]
    if len(gaps) == 0:
        raise SubletError("no workload has samples at two different times; there is nothing to replay")
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    if usual > LONGEST_STEP_SECONDS:
        raise SubletError(
            f"the samples are {format_duration(usual)} apart; "
            "give time_s in seconds, and at least a sample an hour"
        )
    return max(round(usual), SHORTEST_STEP_SECONDS)


def _fill_requests(requests: Floats, usage: Floats, firsts: Rows, resource: int, given: float | None) -> str:
    """Fill one resource's gaps in place, with a series' last request if it had one. Says what it guessed."""
    if not np.isnan(requests).any():
        return ""
    name, option, unit = _REQUEST_OPTIONS[resource]
    guessed = 0
    for start, end in pairwise([*firsts.tolist(), len(requests)]):
        own = requests[start:end]
        own[:] = own[np.maximum.accumulate(np.where(np.isnan(own), 0, np.arange(len(own))))]
        if missing := int(np.isnan(own).sum()):  # these are at the start
            highest = np.maximum.accumulate(np.maximum(usage[start : start + missing] / unit, 1 / 64))
            own[:missing] = unit * 2 ** np.ceil(np.log2(2 * highest)) if given is None else given
            guessed += 1
    if not guessed or given is not None:
        return ""
    return (
        f"{guessed:,} of {len(firsts):,} pods have no {name} request, so what is reclaimed from them rests "
        f"on a guess: twice their highest usage so far, rounded up to a power of two ({option} sets it)."
    )

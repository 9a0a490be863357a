"""Sorts samples into series on one clock, and fills in the requests that they lack."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sublet.capacity.replay.samples import Codes, Given, Samples, is_measured
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.durations import HOUR, format_duration
from sublet.model.errors import SubletError, quoted

SHORTEST_STEP_SECONDS = 60  # agents report no more often
LONGEST_STEP_SECONDS = HOUR
_SHORTEST_GAP_SECONDS = 0.05  # an hour is 0.042 days
_REQUEST_OPTIONS = (("CPU", "--cpu-request", 1000.0), ("memory", "--memory-request", 2.0**30))


@dataclass(frozen=True, slots=True)
class Aligned:
    """One row for each series and step, sorted that way. A series is a pod's name on one node."""

    times: Floats  # of the steps that have any sample
    step_s: float
    punctual: bool  # every sample was taken exactly at a step
    step: Codes
    usage: Floats
    requests: Floats
    begins_series: Mask
    workload_of_series: Rows
    node_of_series: Rows
    assumptions: list[str]


def align(samples: Samples, request: Given) -> Aligned:
    order, begins_series = _sorted_series(samples)
    times, step_s, punctual, step = _steps(samples, order, begins_series)
    firsts = np.flatnonzero(begins_series)
    heads = order[firsts]
    usage, requests = samples.usage[order], samples.requests[order]
    assumptions = [
        assumption
        for at in range(2)
        if (assumption := _fill_requests(requests[:, at], usage[:, at], firsts, at, request[at]))
    ]
    begins_step = begins_series | _changes(step)
    if not begins_step.all():  # several samples fall in one step
        begins = np.flatnonzero(begins_step)
        counts = np.diff(begins, append=len(step))
        usage = (np.add.reduceat(usage, begins, dtype=float) / counts[:, None]).astype(np.float32)
        requests, begins_series, step = requests[begins + counts - 1], begins_series[begins], step[begins]
    return Aligned(
        times=times,
        step_s=step_s,
        punctual=punctual,
        step=step,
        usage=usage,
        requests=requests,
        begins_series=begins_series,
        workload_of_series=samples.workload.codes[heads].astype(np.intp),
        node_of_series=samples.node.codes[heads].astype(np.intp) if samples.node else np.zeros_like(firsts),
        assumptions=assumptions,
    )


def _changes(values: Codes) -> Mask:
    """Whether each value differs from the one before it. The first does."""
    return np.append(True, values[1:] != values[:-1])


def _sorted_series(samples: Samples) -> tuple[Codes, Mask]:
    """The rows that hold a measurement, by series and time, and whether each begins a series."""
    keys = [names.codes for names in (samples.node, samples.pod, samples.workload) if names]
    order = np.lexsort([samples.time_s, *keys]).astype(np.int32)
    order = order[is_measured(samples.usage)[order]]
    return order, np.logical_or.reduce([_changes(key[order]) for key in keys])


def _steps(samples: Samples, order: Codes, begins_series: Mask) -> tuple[Floats, float, bool, Codes]:
    """The steps' times and length, whether every sample is exactly at one, and each sample's step."""
    time_s, same_series = samples.time_s[order], ~begins_series[1:]
    repeated = time_s[1:] == time_s[:-1]
    _refuse_conflicts(samples, order, np.flatnonzero(same_series & repeated))
    step_s, start = _step_seconds(np.diff(time_s)[same_series & ~repeated]), time_s.min()
    # In place, since this is the largest array. Rounding up puts a sample at a step that is not before it.
    time_s -= start
    time_s /= step_s
    time_s.round(6, out=time_s)  # a rounding error is not lateness
    punctual = not (time_s % 1).any()
    ticks = np.ceil(time_s, out=time_s)
    used = np.unique(ticks)
    return start + used * step_s, step_s, punctual, np.searchsorted(used, ticks).astype(np.int32)


def _refuse_conflicts(samples: Samples, order: Codes, repeats: Rows) -> None:
    first, second = order[repeats], order[repeats + 1]
    if len(conflicts := first[(samples.usage[first] != samples.usage[second]).any(axis=1)]):
        raise SubletError(
            f"workload {quoted(samples.workload[conflicts[0]])} has two different samples at time "
            f"{samples.time_s[conflicts[0]]:.0f}; if they are replicas, name them in a `pod` column"
        )


def _step_seconds(gaps: Floats) -> float:
    if len(gaps) == 0:
        raise SubletError("no workload has samples at two different times; there is nothing to replay")
    usual = float(np.quantile(gaps, 0.5, method="lower", overwrite_input=True))
    if usual > LONGEST_STEP_SECONDS:
        raise SubletError(
            f"the samples are {format_duration(usual)} apart; "
            "give time_s in seconds, and at least a sample an hour"
        )
    if usual < _SHORTEST_GAP_SECONDS:
        raise SubletError(
            f"the samples are {usual:.2g} apart, so time_s seems to count days, as a spreadsheet's dates do; "
            "give seconds, or format the column as a date and time"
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

"""What a replay found: the figures of the table, of `-o json` and of the report, and the forecasts as CSV."""

import csv
import io
import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from sublet.capacity.replay.run import DEFAULT_METHOD, METHODS, Replay
from sublet.model.arrays import Floats
from sublet.model.durations import HOUR

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Percents(Struct, frozen=True):
    """None where the recording is too short to tell."""

    cpu: float | None
    memory: float | None


class Amounts(Struct, frozen=True, rename="camel"):
    """For the whole cluster, as a mean over time."""

    cpu_cores: float
    memory_bytes: int


class MethodSummary(Struct, frozen=True, rename="camel"):
    method: str
    reclaimed: Amounts
    reclaimed_percent: Percents
    violations_percent: Percents
    churn_percent_per_hour: Percents
    mid_offered: Amounts
    batch_offered: Amounts
    mid_core_hours: float
    evictions: int
    evictions_per_thousand_core_hours: float | None


class Summary(Struct, frozen=True, rename="camel"):
    workloads: int
    pods: int
    nodes: int
    duration_seconds: float
    step_seconds: float
    warm_up_seconds: float
    risk: float
    horizon_seconds: float
    requested: Amounts
    used: Amounts
    methods: list[MethodSummary]
    assumptions: list[str]


def summarize(replay: Replay) -> Summary:
    recording, outcomes = replay.recording, replay.outcomes
    return Summary(
        workloads=len(recording.workloads),
        pods=len(recording.node_of_pod),
        nodes=len(recording.nodes),
        duration_seconds=float(recording.times[-1] - recording.times[0] + recording.step_s),
        step_seconds=recording.step_s,
        warm_up_seconds=outcomes.warm_up_s,
        risk=replay.policy.risk,
        horizon_seconds=replay.policy.horizon_seconds,
        requested=_mean(outcomes.requests[outcomes.scored].sum(axis=1, dtype=float)),
        used=_mean(outcomes.usage[outcomes.scored].sum(axis=1, dtype=float)),
        methods=[_method(replay, at) for at in range(len(METHODS))],
        assumptions=recording.assumptions,
    )


def _method(replay: Replay, at: int) -> MethodSummary:
    outcomes, scored = replay.outcomes, replay.outcomes.scored
    score = outcomes.score(replay.forecasts[at])
    core_hours = float(replay.mid_served[at, scored, 0].sum()) / 1000 * replay.recording.step_s / HOUR
    evictions = int(replay.evictions[at, scored].sum())
    return MethodSummary(
        method=METHODS[at],
        reclaimed=_mean(outcomes.reclaimed(replay.forecasts[at])[scored].sum(axis=1, dtype=float)),
        reclaimed_percent=_percents(score.reclaimed),
        violations_percent=_percents(score.violations),
        churn_percent_per_hour=_percents(score.churn),
        mid_offered=_mean(replay.mid_offered[at, scored]),
        batch_offered=_mean(replay.batch_offered[at, scored]),
        mid_core_hours=round(core_hours, 1),
        evictions=evictions,
        evictions_per_thousand_core_hours=round(1000 * evictions / core_hours, 3) if core_hours else None,
    )


def _mean(by_step: Floats) -> Amounts:
    cpu_milli, memory_bytes = by_step.mean(axis=0).tolist()
    return Amounts(round(cpu_milli / 1000, 3), round(memory_bytes))


def _percents(shares: Floats) -> Percents:
    return Percents(*(None if math.isnan(each) else round(100 * each, 3) for each in shares.tolist()))


def forecast_lines(replay: Replay) -> Iterator[str]:
    """The default method's forecast for each node and step at which it has pods, rounded up."""
    yield "node,time_s,cpu_peak_cores,memory_peak_bytes\n"
    times = np.array([f"{now:.3f}".removesuffix(".000") for now in replay.recording.times.tolist()])
    for node, name in enumerate(map(_cell, replay.recording.nodes)):
        steps = replay.occupied[:, node]
        peaks = np.ceil(replay.forecasts[DEFAULT_METHOD, steps, node]).astype(np.int64)
        for now, (cpu_milli, memory_bytes) in zip(times[steps].tolist(), peaks.tolist(), strict=True):
            yield f"{name},{now},{cpu_milli / 1000},{memory_bytes}\n"


def _cell(text: str) -> str:
    """Quoted as CSV needs, and marked so that a spreadsheet does not run it as a formula."""
    line = io.StringIO()
    csv.writer(line).writerow(["'" + text if text.startswith(_FORMULA_STARTS) else text])
    return line.getvalue().removesuffix("\r\n")

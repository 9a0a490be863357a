"""One replay, from a recording to the figures of every method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.replay.forecasting import Forecasts
from sublet.capacity.replay.koordinator import KoordinatorForecast
from sublet.capacity.replay.mid_pods import MidPods
from sublet.capacity.replay.recording import Recording
from sublet.capacity.replay.scoring import Outcomes
from sublet.model.arrays import Floats, Mask
from sublet.model.durations import format_duration
from sublet.model.errors import SubletError
from sublet.model.policy.colocation import ColocationPolicy, Method

BASELINE = "koordinator (re-implemented)"
METHODS = (*(method.value for method in Method), BASELINE)
DEFAULT_METHOD = METHODS.index(Method.CALIBRATED)


@dataclass(frozen=True, slots=True)
class Replay:
    recording: Recording
    policy: ColocationPolicy
    outcomes: Outcomes
    occupied: Mask  # [step, node]
    forecasts: Floats  # [method, step, node, resource]
    mid_offered: Floats  # this and the next two: [method, step, resource]
    batch_offered: Floats
    mid_served: Floats
    evictions: Floats  # [method, step]


def replay(
    recording: Recording, policy: ColocationPolicy, on_step: Callable[[], object] = lambda: None
) -> Replay:
    steps, nodes, step_s = len(recording.times), len(recording.nodes), recording.step_s
    if policy.horizon_seconds < step_s:
        raise SubletError(
            f"the samples are {format_duration(step_s)} apart, so none would fall within a horizon of "
            f"{format_duration(policy.horizon_seconds)}; choose a longer --horizon"
        )
    ours, theirs = Forecasts(nodes, len(recording.workloads), step_s, policy), KoordinatorForecast(nodes)
    mid_pods = MidPods(_capacity(recording), len(METHODS), step_s, policy)
    usage, requests = np.zeros((2, steps, nodes, 2), np.float32)
    occupied = np.zeros((steps, nodes), bool)
    forecasts = np.zeros((len(METHODS), steps, nodes, 2), np.float32)
    mid, batch, served = np.zeros((3, len(METHODS), steps, 2))
    evictions = np.zeros((len(METHODS), steps))
    for step, (now, pods) in enumerate(recording.steps()):
        ours.step(now, pods)
        used, requested = ours.usage, ours.sums.requests
        peaks = np.array(
            [*(ours.peaks[method] for method in Method), theirs.step(now, pods, used, requested)]
        )
        totals = mid_pods.step(now, used, requested, peaks)
        usage[step], requests[step], forecasts[:, step] = used, requested, peaks
        occupied[step, pods.node] = True
        mid[:, step], batch[:, step] = totals.mid_offered, totals.batch_offered
        served[:, step], evictions[:, step] = totals.mid_served, totals.evictions
        on_step()
    outcomes = Outcomes(recording.times, usage, requests, policy.horizon_seconds)
    return Replay(recording, policy, outcomes, occupied, forecasts, mid, batch, served, evictions)


def _capacity(recording: Recording) -> Floats:
    """No node is smaller than what was requested on it. Only offers and evictions use this, no forecast."""
    capacity = np.nan_to_num(recording.node_size, nan=1)
    for _, pods in recording.steps():
        np.maximum(capacity, sum_by_node(pods.node, pods.requests, len(capacity)), out=capacity)
    return capacity

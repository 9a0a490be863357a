"""One replay, from a trace to the figures of every method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sublet.capacity.forecast.arrays import Floats, Mask, sum_by_node
from sublet.capacity.replay.forecasting import Forecasts
from sublet.capacity.replay.koordinator import KoordinatorForecast
from sublet.capacity.replay.scoring import Outcomes
from sublet.capacity.replay.tenants import Tenancy
from sublet.capacity.replay.trace import Trace
from sublet.model.durations import format_duration
from sublet.model.errors import SubletError
from sublet.model.policy.colocation import ColocationPolicy, Method

BASELINE = "koordinator (re-implemented)"
METHODS = (*(method.value for method in Method), BASELINE)
DEFAULT_METHOD = METHODS.index(Method.CALIBRATED)


@dataclass(frozen=True, slots=True)
class Replay:
    trace: Trace
    policy: ColocationPolicy
    outcomes: Outcomes
    occupied: Mask  # [step, node]
    forecasts: Floats  # [method, step, node, resource]
    mid_offered: Floats  # this and the next two: [method, step, resource]
    batch_offered: Floats
    mid_served: Floats
    evictions: Floats  # [method, step]


def replay(trace: Trace, policy: ColocationPolicy, on_step: Callable[[], object] = lambda: None) -> Replay:
    if policy.horizon_seconds < trace.step_s:
        raise SubletError(
            f"the samples are {format_duration(trace.step_s)} apart, so none would fall within a horizon of "
            f"{format_duration(policy.horizon_seconds)}; choose a longer --horizon"
        )
    steps, nodes = len(trace.times), len(trace.nodes)
    ours, theirs = Forecasts(nodes, len(trace.workloads), trace.step_s, policy), KoordinatorForecast(nodes)
    tenancy = Tenancy(_capacity(trace), len(METHODS), trace.step_s, policy)
    usage, requests = np.zeros((2, steps, nodes, 2), np.float32)
    occupied = np.zeros((steps, nodes), bool)
    forecasts = np.zeros((len(METHODS), steps, nodes, 2), np.float32)
    mid, batch, served = np.zeros((3, len(METHODS), steps, 2))
    evictions = np.zeros((len(METHODS), steps))
    for step, (now, pods) in enumerate(trace.steps()):
        ours.step(now, pods)
        used, requested = ours.usage, ours.sums.requests
        peaks = np.array(
            [*(ours.peaks[method] for method in Method), theirs.step(now, pods, used, requested)]
        )
        lease = tenancy.step(now, used, requested, peaks)
        usage[step], requests[step], forecasts[:, step] = used, requested, peaks
        occupied[step, pods.node] = True
        mid[:, step], batch[:, step] = lease.mid_offered, lease.batch_offered
        served[:, step], evictions[:, step] = lease.mid_served, lease.evictions
        on_step()
    outcomes = Outcomes(trace.times, usage, requests, policy.horizon_seconds)
    return Replay(trace, policy, outcomes, occupied, forecasts, mid, batch, served, evictions)


def _capacity(trace: Trace) -> Floats:
    """No node is smaller than what was requested on it. Only offers and evictions use this, no forecast."""
    capacity = np.nan_to_num(trace.node_size, nan=1)
    for _, pods in trace.steps():
        np.maximum(capacity, sum_by_node(pods.node, pods.requests, len(capacity)), out=capacity)
    return capacity

"""Fills each method's Mid offer with imaginary pods, and lets the agent's eviction rule judge them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sublet.capacity.damping import next_figures
from sublet.capacity.forecast.arrays import share
from sublet.capacity.offers import Loads, compute_offers, rules_of
from sublet.capacity.replay import koordinator
from sublet.model.arrays import Floats, Rows
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.policy.thresholds import Thresholds
from sublet.model.pressure import Load, Pressure, TierPod, assess, plan_evictions
from sublet.model.tiers import Tier

PODS_PER_NODE = 32  # each pod is that part of its node
THRESHOLDS = Thresholds()


def victims(capacity: Floats, usage: Floats, pods: Sequence[TierPod], seconds: float) -> list[TierPod]:
    """Whom the agent evicts from a node whose total `usage` lasts for `seconds`."""
    load = Load(int(capacity[0]), int(capacity[1]), int(usage[0]), int(usage[1]), pods)
    pressure = assess(load, THRESHOLDS, assess(load, THRESHOLDS, Pressure(), 0), seconds)
    return [eviction.victim for eviction in plan_evictions(load, pressure, THRESHOLDS)]


@dataclass(frozen=True, slots=True)
class Totals:
    """One step, summed over nodes. The first axis is the method; amounts have a second, the resource."""

    mid_offered: Floats
    batch_offered: Floats
    mid_served: Floats
    evictions: Rows


class MidPods:
    """An endless queue of Mid+LS pods that use all they request and run for one horizon: the worst case.

    Every method gets its own copy of the nodes. The last copy is offered and filtered by Koordinator's rules.
    """

    def __init__(self, capacity: Floats, methods: int, step_s: float, policy: ColocationPolicy) -> None:
        self._methods, self._nodes = methods, len(capacity)
        self._capacity = np.tile(capacity, (methods, 1))
        self._pod: Floats = np.maximum(np.floor(self._capacity / PODS_PER_NODE), 1)
        self._policy, self._step_s = policy, step_s
        self._rules = rules_of(policy, THRESHOLDS)
        self._ceiling = self._capacity * self._rules.mid_ceiling
        self._baseline = slice(-self._nodes, None)
        self._admits_to = self._ceiling.copy()
        self._admits_to[self._baseline] = np.minimum(
            capacity * koordinator.USAGE_THRESHOLDS, self._ceiling[self._baseline]
        )
        self._published = np.zeros_like(self._capacity)
        self._running = np.zeros(len(self._capacity), np.intp)
        self._cohorts: deque[tuple[float, Rows]] = deque()  # when they started, and how many on each node

    def step(self, now: float, usage: Floats, requests: Floats, forecasts: Floats) -> Totals:
        """`forecasts` is [method, node, resource]."""
        usage, requests = (np.concatenate([each] * self._methods) for each in (usage, requests))
        evictions = self._evict(usage)
        served = self._pod * self._running[:, None]
        while self._cohorts and now - self._cohorts[0][0] >= self._policy.horizon_seconds:
            self._running -= self._cohorts.popleft()[1]
        bound = self._pod * self._running[:, None]
        mid, batch = self._offers(usage, requests, forecasts.reshape(-1, 2), bound)

        closed = (evictions > 0)[:, None]
        threshold = self._policy.resource_diff_threshold
        self._published = next_figures(self._published, mid, bound, closed, self._capacity, threshold)
        room = share(np.minimum(np.minimum(mid, self._published), self._admits_to - usage) - bound, self._pod)
        started = np.maximum(np.minimum(room[:, 0], room[:, 1]), 0).astype(np.intp)
        self._running += started
        self._cohorts.append((now, started))
        mid, batch, served = np.reshape([mid, batch, served], (3, self._methods, -1, 2)).sum(axis=2)
        return Totals(mid, batch, served, evictions.reshape(self._methods, -1).sum(axis=1))

    def _offers(
        self, usage: Floats, requests: Floats, forecast: Floats, bound: Floats
    ) -> tuple[Floats, Floats]:
        loads = Loads(self._capacity, np.zeros_like(usage), requests, forecast, usage, bound, bound)
        offers, theirs = compute_offers(loads, self._rules), self._baseline
        capacity, node_usage = self._capacity[theirs], usage[theirs] + bound[theirs]
        offers.mid[theirs] = koordinator.mid_offer(capacity, requests[theirs], forecast[theirs], node_usage)
        offers.batch[theirs] = koordinator.batch_offer(capacity, node_usage)
        return offers.mid, offers.batch

    def _evict(self, usage: Floats) -> Rows:
        load = usage + self._pod * self._running[:, None]
        evictions = np.zeros_like(self._running)
        for node in np.flatnonzero((load > self._ceiling).any(axis=1) & (self._running > 0)).tolist():
            cpu, memory = map(int, self._pod[node])
            pods = [TierPod(str(uid), Tier.MID, False, cpu, memory) for uid in range(self._running[node])]
            evictions[node] = left = len(victims(self._capacity[node], load[node], pods, self._step_s))
            for _, started in self._cohorts:  # the pods are alike, so the oldest go
                if not left:
                    break
                taken = min(left, started[node])
                started[node] -= taken
                left -= taken
        self._running -= evictions
        return evictions

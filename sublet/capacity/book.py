"""The latest survey of every node, as columns by `ClusterState` row. An event costs one node's survey."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sublet.capacity.damping import real_changes
from sublet.capacity.inputs import Inputs, Report
from sublet.capacity.occupants import most_claimed
from sublet.capacity.placement import node_days
from sublet.capacity.profiles import SLOTS
from sublet.capacity.standing import FIRST_CLOSED, STANDINGS, Standing, is_fresh, stale_at
from sublet.capacity.survey import BATCH, FIGURES, MID, Survey, published_and_bound, survey
from sublet.cluster.pacing import Pacer
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.state import PODS, UNKNOWN_ROW
from sublet.model.tiers import Tier

_PODS_PER_SURVEY = 120  # about a millisecond's work, half of it the same for any number of nodes
_PODS_PER_FIRST_SURVEY = 8000  # until the replica is ready, finishing counts for more than pausing
_UNMANAGED = STANDINGS.index(Standing.UNMANAGED)
_EXPECTATIONS_KEPT = 2048


class Columns(NamedTuple):
    """Where a column has `MID` and `BATCH` parts, the second serves Free as well."""

    standing: Rows
    stale_at: Floats
    capacity: Floats
    ceiling: Floats
    measured: Floats
    forecast: Floats
    reclaimable: Floats
    offer: Floats  # (nodes, FIGURES); infinite where the figures are the operator's
    headroom: Floats  # (nodes, FIGURES): from the expected load up to the ceiling
    falling: Mask  # (nodes, FIGURES): it is about to be lowered, so no bind may start
    falling_since: Floats  # (nodes, FIGURES); infinite where it is not falling
    changing: Mask  # some figure is worth writing
    pace: Floats  # (nodes, 3): the policy's threshold, settling time and time between rises
    firm_day: Floats  # (nodes, SLOTS, 2): the expected day of production and Mid
    whole_day: Floats  # with Batch and Free


def _blank() -> Columns:
    """The one row of a node that we know nothing about."""
    nothing, unlimited = np.zeros((1, 2)), np.full((1, 4), np.inf)
    full_day = np.ones((1, SLOTS, 2), np.float32)
    return Columns(
        standing=np.array([_UNMANAGED]),
        stale_at=np.array([np.inf]),
        capacity=np.ones((1, 2)),
        ceiling=nothing,
        measured=nothing,
        forecast=nothing,
        reclaimable=nothing,
        offer=unlimited,
        headroom=unlimited,
        falling=np.zeros((1, 4), bool),
        falling_since=unlimited,
        changing=np.zeros(1, bool),
        pace=np.zeros((1, 3)),
        firm_day=full_day,
        whole_day=full_day,
    )


def gather(column: np.ndarray, rows: Rows) -> np.ndarray:
    """`column[rows]`, keeping the nodes next to each other in memory, where numpy is many times quicker."""
    return column.T.take(rows, axis=-1).T


def is_firm(pod: Pod) -> bool:
    """Batch and Free yield to the tiers above them, so their load counts only against their own kind."""
    return pod.tier in (Tier.PROD, Tier.MID)


class Expectation(NamedTuple):
    load: Floats
    day: Floats


class Book:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.columns = _blank()
        self.ready = False  # every node that was there at the start has been surveyed
        self.names: dict[int, str] = {}  # by row
        self.problems: dict[str, str] = {}  # by node
        self.listeners: list[Callable[[Survey], None]] = []  # told of each survey
        self._rows: dict[str, int] = {}
        self._changed: set[str] = set()
        self._unsurveyed: set[str] = set()
        self._expectations: dict[tuple[object, ...], Expectation] = {}
        self._surveyed_at = 0.0
        inputs.state.nodes.listen(self._node_changed)
        inputs.state.pods.listen(self._pod_changed)
        inputs.reports.listen(self._report_changed)
        inputs.policy.listen(self._policy_changed)
        inputs.last_good_policy.listen(self._policy_changed)
        # A node takes up new profiles and calibrations with its next report.
        inputs.profile_sets.listen(lambda _old, _new: self._expectations.clear())

    async def refresh(self, now: float) -> None:
        """Survey the nodes that have changed or gone stale, a slice at a time."""
        self._fit()
        self._changed.update(self.names[row] for row in np.flatnonzero(self.columns.stale_at <= now).tolist())
        names, self._changed = self._changed, set()
        pacer = Pacer()
        for nodes in self._slices(names, _PODS_PER_SURVEY if self.ready else _PODS_PER_FIRST_SURVEY):
            self._survey(nodes, now)
            await pacer.rest()
        self.ready = True

    def _slices(self, names: Iterable[str], size: int = _PODS_PER_SURVEY) -> Iterable[list[Node]]:
        """Those that still exist, in groups that are quick to survey."""
        state, group, pods = self.inputs.state, [], 0
        for name in names:
            if node := state.nodes.get(name):
                group.append(node)
                pods += 10 + int(state.bound[PODS][state.row_of(name)])
            if pods >= size:
                yield group
                group, pods = [], 0
        if group:
            yield group

    def covering(self, rows: Rows, now: float) -> Columns:
        """The columns, sure to hold these rows: a node is never taken for open only because it is new."""
        self._fit()
        if self._unsurveyed:
            for nodes in self._slices(self._unsurveyed.intersection(map(self.names.get, rows.tolist()))):
                self._survey(nodes, now)
        return self.columns

    def expectation(self, pod: Pod) -> Expectation:
        """The load that a pod brings, by its workload's profile or else its requests."""
        key = (pod.workload, pod.cpu_milli, pod.memory_bytes, *most_claimed(pod))
        if key not in self._expectations:
            if len(self._expectations) >= _EXPECTATIONS_KEPT:
                self._expectations.clear()
            workloads, cluster = self.inputs.workloads, self.inputs.colocation.scoped.cluster
            rows, requests = workloads.rows_of([pod.workload]), np.array([key[1:3]], float)
            load, day = (
                np.minimum(expect(rows, requests, cluster.profile_period_seconds)[0], key[3:])
                for expect in (workloads.profiles.expected_load, workloads.profiles.expected_shape)
            )
            self._expectations[key] = Expectation(load, np.asfortranarray(day, np.float32))
        return self._expectations[key]

    def load_of(self, pod: Pod) -> Floats:
        """What a bound pod is expected to use, or was last reported to if that is more."""
        load, report = self.expectation(pod).load, self.inputs.reports.get(pod.node)
        used = report.tier_usage.get(pod.uid) if report else None
        return np.maximum(load, (used.cpu_milli, used.memory_bytes)) if used else load

    def _survey(self, nodes: list[Node], now: float) -> None:
        found = survey(self.inputs, nodes, now)
        for column, values in zip(self.columns, self._columns_of(found, now), strict=True):
            column[found.rows] = values
        self._surveyed_at = now
        for node, problem in zip(nodes, found.problems, strict=True):
            self._unsurveyed.discard(node.name)
            self.problems.pop(node.name, None)
            if problem:
                self.problems[node.name] = problem
        for listener in self.listeners:
            listener(found)

    def _columns_of(self, found: Survey, now: float) -> Columns:
        loads, occupants, capacity = found.loads, found.occupants, found.loads.capacity
        unmanaged = (found.standing == _UNMANAGED)[:, None]
        closed = (found.standing >= FIRST_CLOSED)[:, None]
        offer = np.hstack([found.offers.mid, found.offers.batch])
        ceiling = capacity * found.rules.mid_ceiling
        lower_headroom = capacity * found.rules.batch_ceiling - found.expected - occupants.lower_expected
        pace = np.array(
            [
                (p.resource_diff_threshold, p.settle_seconds, p.update_time_threshold_seconds)
                for p in found.policies
            ]
        )
        published, bound = published_and_bound(self.inputs.state, found.rows)
        drops, rises = real_changes(published, offer, bound, closed, np.tile(capacity, 2), pace[:, :1])
        falling = drops & ~unmanaged
        firm_day = node_days(occupants.production_day, occupants.mid_day, loads.forecast, loads.system)
        expiries = [
            stale_at(report, policy) if report and is_fresh(report, policy, now) else np.inf
            for report, policy in zip(found.reports, found.policies, strict=True)
        ]
        return Columns(
            standing=found.standing,
            stale_at=np.array(expiries),
            capacity=np.maximum(capacity, 1),
            ceiling=ceiling,
            measured=found.measured,
            forecast=loads.forecast,
            reclaimable=found.offers.reclaimable,
            offer=np.where(unmanaged, np.inf, offer),
            headroom=np.where(unmanaged, np.inf, np.hstack([ceiling - found.expected, lower_headroom])),
            falling=falling,
            falling_since=np.where(falling, np.minimum(self.columns.falling_since[found.rows], now), np.inf),
            changing=((drops | rises) & ~unmanaged).any(axis=1),
            pace=pace,
            firm_day=firm_day,
            whole_day=firm_day + occupants.lower_day,
        )

    def _fit(self) -> None:
        if (size := self.inputs.state.row_count) > len(self.columns.standing):
            sources = np.arange(size)
            sources[len(self.columns.standing) :] = UNKNOWN_ROW
            self.columns = Columns(*(gather(column, sources) for column in self.columns))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._fit()
        if new is not None:
            row = self._rows[new.name] = self.inputs.state.row_of(new.name)
            self.names[row] = new.name
            self._changed.add(new.name)
            if old is None:
                self._unsurveyed.add(new.name)
            elif old.allocatable != new.allocatable and self.columns.falling[row].any():
                self._survey([new], self._surveyed_at)  # this very event wakes the pods that were held off
        elif old is not None:
            row = self._rows.pop(old.name)
            del self.names[row]
            self._unsurveyed.discard(old.name)
            self.problems.pop(old.name, None)
            for column in self.columns:
                column[row] = column[UNKNOWN_ROW]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, after = (pod if pod is not None and pod.holds_node else None for pod in (old, new))
        if before and after and before.uid == after.uid:
            if before.requests != after.requests or (after.is_production and before.phase != after.phase):
                self._changed.add(after.node)
            return
        for pod, sign in ((before, -1), (after, +1)):
            if pod is not None and pod.node in self._rows and pod.node not in self._unsurveyed:
                self._count(pod, sign)
                if sign < 0 or pod.is_production or self._may_move_a_figure(pod):
                    self._changed.add(pod.node)

    def _may_move_a_figure(self, pod: Pod) -> bool:
        """A tier pod that takes up an offer changes none, so most binds of a burst need no survey."""
        state, row = self.inputs.state, self._rows[pod.node]
        fills_a_ledger = any(
            state.bound[name][row] + pod.requests[name] > state.allocatable[name][row]
            for name in FIGURES
            if name in pod.requests
        )
        return bool(
            fills_a_ledger or self.columns.changing[row] or self.columns.standing[row] >= FIRST_CLOSED
        )

    def _count(self, pod: Pod, sign: int) -> None:
        """Until the next survey: the scheduler asks about the next pod within a millisecond."""
        columns, row = self.columns, self._rows[pod.node]
        load, day = sign * self.load_of(pod), sign * self.expectation(pod).day
        columns.headroom[row, BATCH] -= load
        columns.whole_day[row] += day
        if is_firm(pod):
            columns.headroom[row, MID] -= load
            columns.firm_day[row] += day

    def _report_changed(self, old: Report | None, new: Report | None) -> None:
        self._changed.update(report.node for report in (old, new) if report)

    def _policy_changed(self, _old: object, _new: object) -> None:
        self._changed.update(self._rows)
        self._expectations.clear()

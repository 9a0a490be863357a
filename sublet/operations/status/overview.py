"""The whole cluster at a glance, from the service's own survey. It never loops over the pods."""

from bisect import bisect_left, insort
from collections import deque
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from sublet.capacity.book import Book
from sublet.capacity.inputs import Report
from sublet.capacity.standing import FIRST_CLOSED, STANDINGS, Standing
from sublet.capacity.survey import BATCH, MID, published_and_bound
from sublet.cluster.events import Subject
from sublet.model.arrays import Floats, Rows
from sublet.model.nodes import Node
from sublet.model.tiers import CPU, MEMORY, Tier
from sublet.operations.status.timeline import Shares, Timeline, Track
from sublet.operations.totals import usage_by_tier

_EVICTIONS_KEPT = 50


class Order(StrEnum):
    NAME = "name"
    STANDING = "standing"  # closed nodes first
    PROD = "prod"  # these three by the CPU that the tier uses, most first
    MID = "mid"
    BATCH = "batch"


class ReportedEviction(NamedTuple):
    """Shaped like the service's own `Decision`s, among which it is listed."""

    at: float
    subject: Subject
    reason: str
    message: str
    warning: bool = True


class Gain(NamedTuple):
    """Amounts are (millicores, bytes). Usage and capacity are those of the nodes with a fresh report."""

    standings: dict[Standing, int]
    capacity: Floats
    requested: Floats  # natively, so by production and Free
    production_used: Floats
    tiers_used: Floats
    offered: Floats  # to Mid and Batch
    allocated: Floats


class Overview:
    def __init__(self, book: Book) -> None:
        self.timeline = Timeline()
        self.evictions: deque[ReportedEviction] = deque(maxlen=_EVICTIONS_KEPT)
        self._book, self._state = book, book.inputs.state
        self._used: Floats = np.zeros((0, len(Tier), 2))  # by row
        self._known_since: dict[str, float] = {}  # by node: when its row was last not its own
        self._names: list[str] = []  # sorted
        self._rows: Rows | None = None  # of `_names`; None after a change
        self._state.nodes.listen(self._node_changed)
        book.inputs.reports.listen(self._report_changed)

    def gain(self) -> Gain:
        state, columns = self._state, self._book.columns
        rows = np.flatnonzero(state.exists[: len(columns.standing)])
        fresh = np.isfinite(columns.stale_at).astype(float)
        used = np.tensordot(fresh[: len(self._used)], self._used[: len(fresh)], 1)
        published, bound = (ledger.sum(axis=0) for ledger in published_and_bound(state, rows))
        counts = np.bincount(columns.standing[rows], minlength=len(STANDINGS)).tolist()
        return Gain(
            standings={standing: count for standing, count in zip(STANDINGS, counts, strict=True) if count},
            capacity=fresh @ columns.capacity,
            requested=np.array([state.bound[name][: len(fresh)] @ fresh for name in (CPU, MEMORY)]),
            production_used=used[0],
            tiers_used=used[1:].sum(axis=0),
            offered=published[MID] + published[BATCH],
            allocated=bound[MID] + bound[BATCH],
        )

    def names(self, order: Order) -> list[str]:
        if order is Order.NAME:
            return self._names.copy()
        if self._rows is None:
            self._rows = self._state.rows_of(self._names)
        if order is Order.STANDING:
            key = self._book.columns.standing[self._rows] < FIRST_CLOSED
        else:
            key = -self._used[self._rows, list(Tier).index(Tier[order.name]), 0]
        return [self._names[at] for at in np.argsort(key, kind="stable").tolist()]

    def record(self, now: float) -> None:
        if self._known_since and self.timeline.is_due(now):
            last = int(np.flatnonzero(self._state.exists)[-1])
            self.timeline.record(now, self._shares(np.arange(last + 1)))

    def history(self, node: str, now: float) -> tuple[Floats, Floats]:
        """Times up to `now`, and amounts as (moments, Track, 2); NaN while the node had no fresh report."""
        row = self._state.row_of(node)
        times, shares = self.timeline.of(row, self._known_since[node])
        shares = np.concatenate([shares, self._shares(np.array([row]))])
        return np.append(times, now), shares * self._book.columns.capacity[row]

    def _shares(self, rows: Rows) -> Shares:
        """Each track as a share of the node's capacity: (rows, Track, 2)."""
        columns, published = self._book.columns, published_and_bound(self._state, rows)[0]
        amounts = np.empty((len(rows), len(Track), 2), np.float32)
        amounts[:, : len(Tier)] = self._used.take(rows, axis=0)
        amounts[:, Track.FORECAST] = columns.forecast[rows]
        amounts[:, Track.MID_OFFER], amounts[:, Track.BATCH_OFFER] = published[:, MID], published[:, BATCH]
        capacity = np.where(np.isfinite(columns.stale_at[rows, None]), columns.capacity[rows], np.nan)
        amounts /= capacity[:, None].astype(np.float32)
        return amounts

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None and new is not None:
            self._known_since[new.name], self._rows = self.timeline.latest, None
            insort(self._names, new.name)
            self._used = self._state.sized(self._used)
            self._note_usage(new.name)
        elif old is not None and new is None:
            del self._known_since[old.name]
            del self._names[bisect_left(self._names, old.name)]
            self._rows = None

    def _report_changed(self, old: Report | None, new: Report | None) -> None:
        if new is None:
            return
        if new.node in self._known_since:
            self._note_usage(new.node)
        for each in new.status.evictions:
            if old is None or each not in old.status.evictions:
                subject, message = Subject("Pod", each.name, each.namespace), f"On {new.node}, {each.message}"
                self.evictions.append(ReportedEviction(each.at.timestamp(), subject, each.reason, message))

    def _note_usage(self, node: str) -> None:
        report = self._book.inputs.reports.get(node)
        used = usage_by_tier(report.status.usage).values() if report else ()
        self._used[self._state.row_of(node)] = [(each.cpu_milli, each.memory_bytes) for each in used] or 0

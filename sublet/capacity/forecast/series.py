"""A week of usage for each pod, and the features of the nodes that those pods are on."""

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.forecast.features import Feature
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import DAY, HOUR

SLOT_SECONDS = 300
HOUR_SLOTS = HOUR // SLOT_SECONDS
DAY_SLOTS = DAY // SLOT_SECONDS
WEEK_SLOTS = 7 * DAY_SLOTS
SLOTS = WEEK_SLOTS + 2 * HOUR_SLOTS  # a week, the hour before it, and the present hour
SEASON_SLACK_SLOTS = HOUR_SLOTS // 2  # a daily job may start half an hour early or late
NOWHERE = -1

_PEAK_SLOTS = {
    Feature.PEAK_HOUR: HOUR_SLOTS,
    Feature.PEAK_SIX_HOURS: 6 * HOUR_SLOTS,
    Feature.PEAK_DAY: DAY_SLOTS,
    Feature.PEAK_WEEK: WEEK_SLOTS + HOUR_SLOTS,
}


class Series:
    """Five-minute means, oldest first, in a row for each pod. The rows shift once an hour.

    A node's past is the sum of the rows that are on it now, so a pod that leaves takes its peaks with it.
    An agent holds one node and a replay all of them, through the same code.
    """

    def __init__(self, nodes: int) -> None:
        self.slot = 0  # the newest slot, counted from the epoch
        self.means: Floats = np.zeros((0, 2, SLOTS), np.float32)
        self.node: Rows = np.zeros(0, np.intp)
        self.observed_slots: Rows = np.zeros(0, np.intp)  # since the row's first sample, gaps included
        self._samples: Rows = np.zeros(0, np.intp)  # how many the newest slot is the mean of
        self._peak_day: Floats = np.zeros((0, 2))
        self._peak_week: Floats = np.zeros((0, 2))
        self._variance: Floats = np.zeros((0, 2))
        self._nodes = nodes
        self._totals = np.zeros((nodes, 2, SLOTS), np.float32)
        self._changed: set[int] = set()

    @property
    def _end(self) -> int:
        """The column after the newest slot's."""
        return SLOTS - HOUR_SLOTS + self.slot % HOUR_SLOTS + 1

    def grow(self, rows: int) -> None:
        """Add that many unused rows."""
        for name in ("means", "node", "observed_slots", "_samples", "_peak_day", "_peak_week", "_variance"):
            column = getattr(self, name)
            setattr(self, name, np.pad(column, [(0, rows)] + [(0, 0)] * (column.ndim - 1)))
        self.node[-rows:] = NOWHERE

    def attach(self, row: int, node: int, like: int | None = None) -> None:
        """Put a row on a node, with a copy of the past of the row `like`, or with none."""
        self.node[row] = node
        self.observed_slots[row] = 0 if like is None else self.observed_slots[like]
        self._samples[row] = 0
        if like is not None:
            self.means[row] = self.means[like]
        self._changed.add(node)

    def detach(self, row: int) -> None:
        """Take a row off its node. Its past stays, for `attach` to copy."""
        self._changed.add(int(self.node[row]))
        self.node[row] = NOWHERE

    def record(self, now: float, rows: Rows, usage: Floats) -> None:
        """Take in one sample of every attached row."""
        if (slot := int(now // SLOT_SECONDS)) != self.slot:
            self._advance(slot, rows, usage)
        if (unseen := self.observed_slots[rows] == 0).any():
            self.means[rows[unseen]] = usage[unseen, :, None]
            self.observed_slots[rows[unseen]] = 1
        self._samples[rows] = samples = self._samples[rows] + 1

        newest = self.means[:, :, self._end - 1]
        newest[rows] = mean = usage + (newest[rows] - usage) * (1 - 1 / samples[:, None])
        self._totals[:, :, self._end - 1] = sum_by_node(self.node[rows], mean, self._nodes)
        for peak in (self._peak_day, self._peak_week):
            np.maximum(peak, newest, out=peak)
        while self._changed:
            self._summarize(self._changed.pop())

    def features(self, rows: Rows, usage: Floats, requests: Floats, horizon_s: float) -> Floats:
        """[node, resource, Feature], given what the attached rows use and request now."""
        past, node_rows = self._totals[:, :, : self._end], self.node[rows]
        features = np.empty((self._nodes, 2, len(Feature)))
        features[..., Feature.REQUESTS] = sum_by_node(node_rows, requests, self._nodes)
        features[..., Feature.USAGE] = sum_by_node(node_rows, usage, self._nodes)
        for feature, slots in _PEAK_SLOTS.items():
            features[..., feature] = past[..., -slots:].max(axis=-1)
        features[..., Feature.MEAN_DAY], variance = _mean_and_variance(past[..., -DAY_SLOTS:])
        features[..., Feature.DEVIATION_DAY] = np.sqrt(variance)

        for feature, squares in (
            (Feature.POD_DEVIATION, self._variance.take(rows, axis=0)),
            (Feature.POD_ROOM_DAY, np.maximum(self._peak_day.take(rows, axis=0) - usage, 0) ** 2),
            (Feature.POD_ROOM_WEEK, np.maximum(self._peak_week.take(rows, axis=0) - usage, 0) ** 2),
            (Feature.POD_ROOM_REQUEST, np.maximum(requests - usage, 0) ** 2),
        ):
            features[..., feature] = np.sqrt(sum_by_node(node_rows, squares, self._nodes))

        seasons = _seasons(past, horizon_s)
        features[..., Feature.SEASON_YESTERDAY] = seasons[..., -1]
        features[..., Feature.SEASON_LAST_WEEK] = seasons[..., 0]
        features[..., Feature.SEASON_HIGHEST] = seasons.max(axis=-1)
        features[..., Feature.SEASON_MEAN] = seasons.sum(axis=-1) / 7
        return features

    def _advance(self, slot: int, rows: Rows, usage: Floats) -> None:
        """Open the slots up to `slot`. Those that nobody watched repeat the day before.

        Whole days are passed over, so that neither a long outage nor a jump of the clock erases the week.
        """
        if self.slot - HOUR_SLOTS < slot < self.slot:  # a small step back: stay until the clock catches up
            return
        opened = (slot - self.slot) % DAY_SLOTS
        self.slot = slot - opened
        for _ in range(opened):
            self.slot += 1
            if self.slot % HOUR_SLOTS == 0:
                self._begin_hour()
            self.observed_slots += self.observed_slots > 0
            newest = self.means[:, :, self._end - 1]
            newest[:] = self.means[:, :, self._end - 1 - DAY_SLOTS]
            if self.slot < slot and opened <= HOUR_SLOTS:  # a slow sampler: its sample stands for these too
                newest[rows] = usage
        if opened > 1:
            self._changed.update(range(self._nodes))
        self._samples[:] = 0

    def _begin_hour(self) -> None:
        # One move of the whole table; what it drags into a row's new hour is never read.
        cells = self.means.reshape(-1)
        cells[:-HOUR_SLOTS] = cells[HOUR_SLOTS:]
        young = (self.observed_slots > 0) & (self.observed_slots < DAY_SLOTS + HOUR_SLOTS)
        for row in np.flatnonzero(young & (self.node != NOWHERE)).tolist():
            _fill_unseen_past(self.means[row, :, :-HOUR_SLOTS], int(self.observed_slots[row]))
        self._changed.update(range(self._nodes))

    def _summarize(self, node: int) -> None:
        """Work out afresh what `record` only keeps up, so that old peaks expire."""
        rows = np.flatnonzero(self.node == node)
        past = self.means[rows, :, : self._end]
        self._totals[node, :, : self._end] = past.sum(axis=0)
        self._peak_week[rows] = past.max(axis=-1)
        self._peak_day[rows] = past[..., -DAY_SLOTS:].max(axis=-1)
        self._variance[rows] = _mean_and_variance(past[..., -DAY_SLOTS:])[1]


def _mean_and_variance(values: Floats) -> tuple[Floats, Floats]:
    """Along the last axis. Several times quicker than numpy's own, on arrays as small as these."""
    mean = np.einsum("...i->...", values) / values.shape[-1]
    centred = (values - mean[..., None]).astype(float)
    return mean, np.vecdot(centred, centred) / values.shape[-1]


def _fill_unseen_past(past: Floats, seen: int) -> None:
    """Fill the time before a young pod's `seen` slots: with its mean at first, then with its first day."""
    unseen = past.shape[-1] - seen
    if seen < DAY_SLOTS:
        past[:, :unseen] = past[:, unseen:].sum(axis=-1, keepdims=True) / seen
    else:
        past[:, :unseen] = np.tile(past[:, unseen : unseen + DAY_SLOTS], 7)[:, -unseen:]


def _seasons(past: Floats, horizon_s: float) -> Floats:
    """The peak of the coming window on each of the last seven days, oldest first."""
    width = min(int(horizon_s // SLOT_SECONDS) + 2 * SEASON_SLACK_SLOTS, DAY_SLOTS)
    week = past[..., -WEEK_SLOTS - SEASON_SLACK_SLOTS : -SEASON_SLACK_SLOTS]
    peaks: Floats = week.reshape(*past.shape[:2], 7, DAY_SLOTS)[..., :width].max(axis=-1)
    return peaks

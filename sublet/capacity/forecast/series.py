"""A week of usage for each pod, and the features of the nodes that those pods are on."""

import numpy as np

from sublet.capacity.forecast.arrays import DAY, HOUR, Floats, Rows, sum_by_node
from sublet.capacity.forecast.features import Feature

SLOT_SECONDS = 300
HOUR_SLOTS = HOUR // SLOT_SECONDS
DAY_SLOTS = DAY // SLOT_SECONDS
SLOTS = 7 * DAY_SLOTS + HOUR_SLOTS
SEASON_SLACK_SLOTS = HOUR_SLOTS // 2  # a daily job may start half an hour early or late
NOWHERE = -1

_PEAK_SLOTS = {
    Feature.PEAK_HOUR: HOUR_SLOTS,
    Feature.PEAK_SIX_HOURS: 6 * HOUR_SLOTS,
    Feature.PEAK_DAY: DAY_SLOTS,
    Feature.PEAK_WEEK: SLOTS,
}


class Series:
    """Five-minute means in a ring, a row for each pod.

    A node's past is the sum of the rows that are on it now, so a pod that leaves takes its peaks with it.
    An agent holds one node and a replay all of them, through the same code.
    """

    def __init__(self, nodes: int) -> None:
        self.slot = 0  # the newest slot, counted from the epoch
        self.ring: Floats = np.zeros((0, 2, SLOTS), np.float32)
        self.node: Rows = np.zeros(0, np.intp)
        self.observed_slots: Rows = np.zeros(0, np.intp)
        self._samples: Rows = np.zeros(0, np.intp)  # how many the newest slot is the mean of
        self._peak_day: Floats = np.zeros((0, 2))
        self._peak_week: Floats = np.zeros((0, 2))
        self._variance: Floats = np.zeros((0, 2))
        self._nodes = nodes
        # The ring twice over, so that any stretch of the past is one slice.
        self._totals = np.zeros((nodes, 2, 2 * SLOTS), np.float32)
        self._changed: set[int] = set()

    def grow(self, rows: int) -> None:
        """Add that many unused rows."""
        for name in ("ring", "node", "observed_slots", "_samples", "_peak_day", "_peak_week", "_variance"):
            column = getattr(self, name)
            setattr(self, name, np.pad(column, [(0, rows)] + [(0, 0)] * (column.ndim - 1)))
        self.node[-rows:] = NOWHERE

    def attach(self, row: int, node: int, like: int | None = None) -> None:
        """Put a row on a node, with a copy of the past of the row `like`, or with none."""
        self.node[row] = node
        self.observed_slots[row] = 0 if like is None else self.observed_slots[like]
        self._samples[row] = 0
        if like is not None:
            self.ring[row] = self.ring[like]
        self._changed.add(node)

    def detach(self, row: int) -> None:
        """Take a row off its node. Its past stays, for `attach` to copy."""
        self._changed.add(int(self.node[row]))
        self.node[row] = NOWHERE

    def record(self, now: float, rows: Rows, usage: Floats) -> None:
        """Take in one sample of every attached row."""
        slot = max(int(now // SLOT_SECONDS), self.slot)  # a clock that steps back rewrites nothing
        if slot > self.slot:
            self._advance(slot, rows, usage)
        unseen = self.observed_slots[rows] == 0
        if unseen.any():
            self.ring[rows[unseen]] = usage[unseen, :, None]
        self.observed_slots[rows] += self._samples[rows] == 0
        self._samples[rows] += 1

        at = slot % SLOTS
        mean = self.ring[rows, :, at]
        mean = mean + (usage - mean) / self._samples[rows, None]
        self.ring[rows, :, at] = mean
        self._totals[:, :, at::SLOTS] = sum_by_node(self.node[rows], mean, self._nodes)[:, :, None]
        self._peak_day[rows] = np.maximum(self._peak_day[rows], mean)
        self._peak_week[rows] = np.maximum(self._peak_week[rows], mean)
        while self._changed:
            self._summarize(self._changed.pop())

    def features(self, rows: Rows, usage: Floats, requests: Floats, horizon_s: float) -> Floats:
        """[node, resource, Feature], given what the attached rows use and request now."""
        newest = self.slot % SLOTS + SLOTS
        past = self._totals[:, :, newest + 1 - SLOTS : newest + 1]
        node_rows = self.node[rows]
        features = np.empty((self._nodes, 2, len(Feature)))
        features[..., Feature.REQUESTS] = sum_by_node(node_rows, requests, self._nodes)
        features[..., Feature.USAGE] = sum_by_node(node_rows, usage, self._nodes)
        for feature, slots in _PEAK_SLOTS.items():
            features[..., feature] = past[..., -slots:].max(axis=-1)
        features[..., Feature.MEAN_DAY] = past[..., -DAY_SLOTS:].mean(axis=-1)
        features[..., Feature.DEVIATION_DAY] = past[..., -DAY_SLOTS:].std(axis=-1)

        for feature, squares in (
            (Feature.POD_DEVIATION, self._variance[rows]),
            (Feature.POD_ROOM_DAY, np.maximum(self._peak_day[rows] - usage, 0) ** 2),
            (Feature.POD_ROOM_WEEK, np.maximum(self._peak_week[rows] - usage, 0) ** 2),
            (Feature.POD_ROOM_REQUEST, np.maximum(requests - usage, 0) ** 2),
        ):
            features[..., feature] = np.sqrt(sum_by_node(node_rows, squares, self._nodes))

        seasons = _seasons(past, horizon_s)
        features[..., Feature.SEASON_YESTERDAY] = seasons[..., -1]
        features[..., Feature.SEASON_LAST_WEEK] = seasons[..., 0]
        features[..., Feature.SEASON_HIGHEST] = seasons.max(axis=-1)
        features[..., Feature.SEASON_MEAN] = seasons.mean(axis=-1)
        return features

    def _advance(self, slot: int, rows: Rows, usage: Floats) -> None:
        """Open the slots up to `slot`. Time that nobody watched repeats the day before."""
        first = max(self.slot + 1, slot - SLOTS + 1)
        for start in range(first, slot + 1, DAY_SLOTS):
            opened = np.arange(start, min(start + DAY_SLOTS, slot + 1))
            self.ring[:, :, opened % SLOTS] = self.ring[:, :, (opened - DAY_SLOTS) % SLOTS]
        if 0 < slot - first < HOUR_SLOTS:  # only a slow sampler: its sample stands for the slots it skipped
            skipped = np.arange(first, slot) % SLOTS
            self.ring[rows[:, None], :, skipped] = usage[:, None, :]
            self.observed_slots[rows] += len(skipped) * (self.observed_slots[rows] > 0)
        if slot > first or slot // HOUR_SLOTS > self.slot // HOUR_SLOTS:
            self._changed.update(range(self._nodes))
        self._samples[:] = 0
        self.slot = slot

    def _summarize(self, node: int) -> None:
        """Work out afresh what `record` only keeps up, so that old peaks expire and no error builds up."""
        rows = np.flatnonzero(self.node == node)
        for row in rows[self.observed_slots[rows] < DAY_SLOTS + 2 * HOUR_SLOTS]:
            self._imagine_past(row)
        ring = self.ring[rows]
        day = ring.take(np.arange(self.slot + 1 - DAY_SLOTS, self.slot + 1) % SLOTS, axis=-1)
        self._peak_week[rows] = ring.max(axis=-1)
        self._peak_day[rows] = day.max(axis=-1)
        self._variance[rows] = day.var(axis=-1)
        self._totals[node, :, :SLOTS] = self._totals[node, :, SLOTS:] = ring.sum(axis=0)

    def _imagine_past(self, row: int) -> None:
        """Fill the time before a young pod was seen: with its mean at first, then with its first day."""
        seen = self.observed_slots[row]
        newest_first = (self.slot - np.arange(SLOTS)) % SLOTS
        known = self.ring[row][:, newest_first[:seen]]
        if seen < DAY_SLOTS:
            imagined = known.mean(axis=-1, keepdims=True)
        else:
            imagined = known[:, np.arange(seen, SLOTS) % DAY_SLOTS]
        self.ring[row][:, newest_first[seen:]] = imagined


def _seasons(past: Floats, horizon_s: float) -> Floats:
    """The peak of the coming window on each of the last seven days, oldest first."""
    width = min(int(horizon_s // SLOT_SECONDS) + 2 * SEASON_SLACK_SLOTS, DAY_SLOTS)
    start = SLOTS - 7 * DAY_SLOTS - SEASON_SLACK_SLOTS
    days = past[..., start : start + 7 * DAY_SLOTS].reshape(*past.shape[:2], 7, DAY_SLOTS)
    peaks: Floats = days[..., :width].max(axis=-1)
    return peaks

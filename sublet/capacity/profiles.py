"""What one pod of each workload uses: its mean, deviation, peak and shape over the day."""

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.durations import DAY

SLOTS = 12  # the UTC day, in slots of two hours
_HALF_LIFE_SECONDS = 3 * DAY
_PEAK_HALF_LIFE_SECONDS = 7 * DAY

# Also the stored form: changing it makes a new version of the ProfileSet resource.
PROFILE = np.dtype(
    [
        ("seen_at", "<f8"),
        ("observed_s", "<f8"),
        ("mean", "<f4", 2),
        ("deviation", "<f4", 2),
        ("peak", "<f4", 2),
        ("slot_weight", "<f4", SLOTS),  # pod-seconds, fading
        ("slot_mean", "<f4", (SLOTS, 2)),
    ]
)


def slot_of(now: float) -> int:
    return int(now % DAY * SLOTS // DAY)


class Profiles:
    """A table with a row for each workload. A row that was never observed is an unknown workload."""

    def __init__(self, workloads: int) -> None:
        self.records = np.zeros(workloads, PROFILE)

    def reserve(self, workloads: int) -> None:
        """Make room for at least this many rows."""
        if workloads > len(self.records):
            before, self.records = self.records, np.zeros(workloads + workloads // 2, PROFILE)
            self.records.view(np.uint8)[: before.nbytes] = before.view(np.uint8)  # far quicker than by field

    @property
    def observed_s(self) -> Floats:
        """For how long at least one pod of the workload was watched, on any node."""
        return self.records["observed_s"]

    @property
    def mean(self) -> Floats:
        return self.records["mean"]

    @property
    def deviation(self) -> Floats:
        return self.records["deviation"]

    @property
    def peak(self) -> Floats:
        """The highest usage of any one pod. It sinks toward the mean, by half in a week."""
        return self.records["peak"]

    def shape(self, rows: Rows) -> Floats:
        """Mean usage in each slot of the day, (rows, SLOTS, 2). The mean stands in for unseen slots."""
        seen = self.records["slot_weight"][rows, :, None] > 0
        return np.where(seen, self.records["slot_mean"][rows], self.mean[rows, None])

    def known(self, rows: Rows, period_seconds: Floats | float) -> Mask:
        return self.observed_s[rows] >= period_seconds

    def expected_load(self, rows: Rows, requests: Floats, period_seconds: Floats | float) -> Floats:
        """What each pod is taken to use until it is measured: a busy moment, or else its full request."""
        busy = np.minimum(self.mean[rows] + 2 * self.deviation[rows], self.peak[rows])
        return np.where(self.known(rows, period_seconds)[:, None], busy, requests)

    def expected_shape(self, rows: Rows, requests: Floats, period_seconds: Floats | float) -> Floats:
        return np.where(self.known(rows, period_seconds)[:, None, None], self.shape(rows), requests[:, None])

    def observe(
        self,
        now: float,
        rows: Rows,
        usage: Floats,
        seconds: Floats | float,
        *,
        deviation: Floats | None = None,
        peak: Floats | None = None,
    ) -> None:
        """Add each pod's mean `usage` over the `seconds` before `now`, with its spread in them if known.

        Replicas repeat a row. Nodes may report the same span one by one, and in any order.
        """
        touched, groups, pods = np.unique(rows, return_inverse=True, return_counts=True)
        mean = sum_by_node(groups, usage, len(touched)) / pods[:, None]
        squares = (usage - mean[groups]) ** 2 + (0 if deviation is None else deviation**2)
        variance = sum_by_node(groups, squares, len(touched)) / pods[:, None]

        span = np.empty(len(touched))
        span[groups] = seconds

        new = self.records.take(touched)
        elapsed = np.maximum(now - new["seen_at"], 0)
        new["observed_s"] += np.where(new["observed_s"] > 0, np.minimum(elapsed, span), span)
        new["seen_at"] = np.maximum(new["seen_at"], now)

        kept = 0.5 ** (elapsed / _PEAK_HALF_LIFE_SECONDS)
        highest = new["mean"] + (new["peak"] - new["mean"]) * kept[:, None]
        np.maximum.at(highest, groups, usage if peak is None else peak)
        new["peak"] = highest

        slot, weight = slot_of(now - 1), pods * span
        weights = new["slot_weight"] * 0.5 ** (elapsed / _HALF_LIFE_SECONDS)[:, None]
        weights[:, slot] += weight
        new["slot_weight"] = weights
        new["slot_mean"][:, slot] += (mean - new["slot_mean"][:, slot]) * (weight / weights[:, slot])[:, None]

        share, step = (weight / weights.sum(axis=1))[:, None], mean - new["mean"]
        before = np.square(new["deviation"], dtype=np.float64)
        new["deviation"] = np.sqrt((1 - share) * (before + share * step**2) + share * variance)
        new["mean"] += share * step
        self.records.put(touched, new)

"""Profiles by workload name, and the packed forms in which they travel and are stored."""

from collections.abc import Iterable, Sequence

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.profiles import PROFILE, Profiles
from sublet.model.arrays import Floats, Rows
from sublet.model.errors import SubletError
from sublet.model.history import ProfileSet, Window

UNKNOWN_WORKLOAD = 0  # this row is never observed
WINDOW_USAGE = np.dtype([("seconds", "<f4"), ("mean", "<f4", 2), ("deviation", "<f4", 2), ("peak", "<f4", 2)])


def pack_window(
    ended_at: float, workloads: Sequence[str], usage: Floats, seconds: dict[str, float]
) -> Window:
    """Sum up readings of pods, each of one of `workloads`. `seconds` is how long each workload ran."""
    names, groups, counts = np.unique(
        np.array(workloads, dtype=object), return_inverse=True, return_counts=True
    )
    packed = np.zeros(len(names), WINDOW_USAGE)
    packed["seconds"] = [seconds[name] for name in names]
    packed["mean"] = mean = sum_by_node(groups, usage, len(names)) / counts[:, None]
    packed["deviation"] = np.sqrt(
        sum_by_node(groups, (usage - mean[groups]) ** 2, len(names)) / counts[:, None]
    )
    np.maximum.at(packed["peak"], groups, usage)
    return Window(ended_at, "\n".join(names), packed.tobytes())


def _unpacked(packed: bytes, layout: np.dtype, count: int) -> np.ndarray:
    if len(packed) != count * layout.itemsize:
        raise SubletError(f"{len(packed)} bytes of usage do not fit {count} workloads")
    records = np.frombuffer(packed, layout)
    if not all(((records[name] >= 0) & (records[name] < 2**60)).all() for name in layout.names or ()):
        raise SubletError("some usage is negative or not a number")
    return records


def read_profile_set(stored: ProfileSet) -> ProfileSet:
    """Raises `SubletError` if it is damaged."""
    _unpacked(stored.profiles, PROFILE, len(stored.workloads))
    return stored


class Workloads:
    def __init__(self) -> None:
        self.profiles = Profiles(64)
        self._rows: dict[str, int] = {}
        self._free_rows: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    def rows_of(self, workloads: Iterable[str]) -> Rows:
        row_of = self._rows.get
        return np.array([row_of(workload, UNKNOWN_WORKLOAD) for workload in workloads], np.intp)

    def observe(self, window: Window, now: float) -> list[str]:
        """Merge one node's window, and return its workloads. Raises `SubletError` if it is damaged."""
        workloads = window.workloads.splitlines()
        used = _unpacked(window.usage, WINDOW_USAGE, len(workloads))
        if not used["seconds"].all():
            raise SubletError("a workload ran for no time")
        rows = self._claim(workloads)
        # A clock that runs ahead must not stop the profile's own.
        ended_at = min(window.ended_at, now)
        self.profiles.observe(
            ended_at, rows, used["mean"], used["seconds"], deviation=used["deviation"], peak=used["peak"]
        )
        return workloads

    def pack(self, workloads: list[str]) -> bytes:
        return self.profiles.records.take(self.rows_of(workloads)).tobytes()

    def replace(self, old: ProfileSet | None, new: ProfileSet | None) -> None:
        """A listener for the stored sets."""
        if old is not None:
            self.forget(set(old.workloads).difference(new.workloads if new else ()))
        if new is not None:
            rows = self._claim(new.workloads)
            self.profiles.records.put(rows, np.frombuffer(new.profiles, PROFILE))

    def forget(self, workloads: Iterable[str]) -> None:
        rows = [self._rows.pop(workload) for workload in workloads if workload in self._rows]
        self.profiles.records[rows] = 0
        self._free_rows += rows

    def _claim(self, workloads: list[str]) -> Rows:
        for workload in workloads:
            if workload not in self._rows:
                self._rows[workload] = self._free_rows.pop() if self._free_rows else len(self._rows) + 1
        rows = self.rows_of(workloads)
        self.profiles.reserve(int(rows.max(initial=0)) + 1)
        return rows

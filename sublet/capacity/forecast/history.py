"""The agent's half of the forecaster: follow pods as they come and go, and sum up their past."""

import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import msgspec
import numpy as np

from sublet.capacity.forecast.features import Feature
from sublet.capacity.forecast.series import SLOTS, Series
from sublet.capacity.forecast.slow_fall import SlowFall
from sublet.model.arrays import Floats, Rows
from sublet.model.outlook import FORECAST_VERSION, Outlook

CHECKPOINT_VERSION: Final = 1
GONE_WORKLOADS_KEPT = 16  # for each node; bounds memory however many pods pass through
RECENT_SECONDS = 60  # the usage reported is the highest of this long, so no sample escapes the calibration


class PodRows:
    """Gives each pod a row of a `Series`. A new pod starts with the past of its workload on that node."""

    def __init__(self, nodes: int) -> None:
        self.series = Series(nodes)
        self.present: list[dict[int, str]] = [{} for _ in range(nodes)]  # row to workload
        self.gone: list[dict[str, int]] = [{} for _ in range(nodes)]  # workload to row, oldest first
        self._unused: list[int] = []

    def arrive(self, node: int, workload: str) -> int:
        """The row for a new pod."""
        like = row = self.gone[node].pop(workload, None)
        if row is None:
            like = next((peer for peer, name in self.present[node].items() if name == workload), None)
            row = self._unused_row()
        self.series.attach(row, node, like)
        self.present[node][row] = workload
        return row

    def leave(self, row: int) -> None:
        node = int(self.series.node[row])
        workload, gone = self.present[node].pop(row), self.gone[node]
        self.series.detach(row)
        if workload in gone:
            self._unused.append(gone.pop(workload))
        gone[workload] = row
        if len(gone) > GONE_WORKLOADS_KEPT:
            self._unused.append(gone.pop(next(iter(gone))))

    def _unused_row(self) -> int:
        if not self._unused:
            rows = len(self.series.node)
            self.series.grow(max(8, rows // 4))
            self._unused = list(reversed(range(rows, len(self.series.node))))
        return self._unused.pop()


@dataclass(frozen=True, slots=True)
class PodUsage:
    """A production pod's requests, and its mean usage since the last sample: (millicores, bytes)."""

    uid: str
    workload: str
    requests: tuple[float, float]
    usage: tuple[float, float]


class _SavedRow(msgspec.Struct):
    uid: str | None  # None: the pod has gone
    workload: str
    observed_slots: int
    means: bytes  # little-endian float32, [resource, slot]


class _Saved(msgspec.Struct):
    version: int
    slot: int
    rows: list[_SavedRow]
    held_at: float
    held: list[float]


class NodeHistory:
    """The last week of one node's production pods."""

    def __init__(self) -> None:
        self._pod_rows = PodRows(nodes=1)
        self._fall = SlowFall(nodes=1)
        self._row_of: dict[str, int] = {}
        self._rows: Rows = np.zeros(0, np.intp)
        self._usage: Floats = np.zeros((0, 2))
        self._requests: Floats = np.zeros((0, 2))
        self._recent: deque[tuple[float, Floats]] = deque()

    def observe(self, now: float, pods: Sequence[PodUsage]) -> None:
        """Take in a sample of all production pods; one that is not listed has left."""
        for uid in sorted(self._row_of.keys() - {pod.uid for pod in pods}):
            self._pod_rows.leave(self._row_of.pop(uid))
        for pod in pods:
            if pod.uid not in self._row_of:
                self._row_of[pod.uid] = self._pod_rows.arrive(0, pod.workload)
        self._rows = np.array([self._row_of[pod.uid] for pod in pods], np.intp)
        self._usage = np.array([pod.usage for pod in pods], float).reshape(-1, 2)
        self._requests = np.array([pod.requests for pod in pods], float).reshape(-1, 2)
        self._pod_rows.series.record(now, self._rows, self._usage)
        while self._recent and not 0 <= now - self._recent[0][0] < RECENT_SECONDS:
            self._recent.popleft()
        self._recent.append((now, self._usage.sum(axis=0)))

    def outlook(self, horizon_s: float) -> Outlook:
        """The node's features as of the last sample."""
        features = self._pod_rows.series.features(self._rows, self._usage, self._requests, horizon_s)
        if self._recent:
            features[..., Feature.USAGE] = np.max([usage for _, usage in self._recent], axis=0)
            features = self._fall.apply(self._recent[-1][0], features)
        cpu, memory = np.rint(features[0]).astype(np.int64).tolist()
        return Outlook(FORECAST_VERSION, round(horizon_s), tuple(cpu), tuple(memory))

    def dump(self) -> bytes:
        series = self._pod_rows.series
        entries: list[tuple[str | None, str, int]] = [
            *((None, workload, row) for workload, row in self._pod_rows.gone[0].items()),
            *((uid, self._pod_rows.present[0][row], row) for uid, row in self._row_of.items()),
        ]
        rows = [
            _SavedRow(
                uid, workload, int(series.observed_slots[row]), series.means[row].astype("<f4").tobytes()
            )
            for uid, workload, row in entries
        ]
        saved = _Saved(
            CHECKPOINT_VERSION, series.slot, rows, self._fall.at, self._fall.features.ravel().tolist()
        )
        return zlib.compress(msgspec.msgpack.encode(saved), level=1)

    @classmethod
    def load(cls, dumped: bytes) -> Self:
        """The history that `dump` wrote. Raises ValueError if it is damaged or of another version."""
        try:
            saved = msgspec.msgpack.decode(zlib.decompress(dumped), type=_Saved)
        except (zlib.error, msgspec.DecodeError) as error:
            raise ValueError(f"the usage history is damaged: {error}") from error
        if saved.version != CHECKPOINT_VERSION:
            raise ValueError(f"the usage history has version {saved.version}, not {CHECKPOINT_VERSION}")
        history = cls()
        pod_rows, series = history._pod_rows, history._pod_rows.series
        series.slot = saved.slot
        history._fall.at, history._fall.features = saved.held_at, np.reshape(saved.held, (1, 2, len(Feature)))
        rows = [pod_rows.arrive(0, entry.workload) for entry in saved.rows]
        for row, entry in zip(rows, saved.rows, strict=True):
            series.means[row] = np.frombuffer(entry.means, "<f4").reshape(2, SLOTS)
            series.observed_slots[row] = entry.observed_slots
            if entry.uid is None:
                pod_rows.leave(row)
            else:
                history._row_of[entry.uid] = row
        return history

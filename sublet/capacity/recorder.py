"""The node's side of the history: samples go in every second, and a summary comes out with each report."""

from collections import Counter, deque
from typing import Self

import msgspec
import numpy as np

from sublet.capacity.forecast.history import NodeHistory, PodUsage
from sublet.capacity.workloads import pack_window
from sublet.model.history import Summary, Window
from sublet.model.pods import Pod
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.report import Sample

CHECKPOINT_VERSION = 1
_STEP_SECONDS = 10  # shorter bursts are for the agent's suppression, not for a forecast
_LONGEST_WORKLOAD = 400  # a namespace, a kind and a name
_SURPRISE = 1.25  # times what was last reported
_SMALLEST_SURPRISE = np.array([250, 256 * 2**20])


class _Checkpoint(msgspec.Struct):
    version: int
    history: bytes
    summary: Summary | None


class _Sum:
    """One pod's usage times seconds, over the present step."""

    __slots__ = ("cpu", "memory", "pod", "seconds")

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.cpu = self.memory = self.seconds = 0.0

    @property
    def mean(self) -> tuple[float, float]:
        return self.cpu / self.seconds, self.memory / self.seconds


class Recorder:
    def __init__(self) -> None:
        self.surprised = False  # production has jumped since the last summary, so a report should not wait
        self._history = NodeHistory()
        self._policy = ColocationPolicy()
        self._summary: Summary | None = None
        self._step: dict[str, _Sum] = {}
        self._step_system = np.zeros(2)
        self._step_seconds = 0.0
        self._recent: deque[tuple[float, list[tuple[float, float]]]] = deque()
        self._window: Window | None = None
        self._window_seconds = 0.0
        self._workloads: list[str] = []
        self._usage: list[tuple[float, float]] = []
        self._seconds_run: Counter[str] = Counter()

    def observe(self, sample: Sample, policy: ColocationPolicy) -> None:
        if sample.seconds <= 0:
            return
        self._policy = policy
        seconds, system = sample.seconds, sample.usage.system
        for each in sample.pods:
            total = self._step.get(each.pod.uid) or self._step.setdefault(each.pod.uid, _Sum(each.pod))
            total.cpu += each.usage.cpu_milli * seconds
            total.memory += each.usage.memory_bytes * seconds
            total.seconds += seconds
        self._step_system += (system.cpu_milli * seconds, system.memory_bytes * seconds)
        self._step_seconds += seconds
        if self._step_seconds >= min(_STEP_SECONDS, policy.metric_report_interval_seconds):
            self._end_step(sample.taken_at)

    def summary(self) -> Summary | None:
        """Until the first step ends it is the checkpoint's, so that a restart changes no offer."""
        if self._recent:
            system, production = np.max([usage for _, usage in self._recent], axis=0).astype(int).tolist()
            outlook = self._history.outlook(self._policy.horizon_seconds)
            self._summary = Summary(outlook, tuple(system), tuple(production), self._window)
        self.surprised = False
        return self._summary

    def _end_step(self, now: float) -> None:
        production = [
            PodUsage(uid, total.pod.workload, (total.pod.cpu_milli, total.pod.memory_bytes), total.mean)
            for uid, total in self._step.items()
            if total.pod.is_production
        ]
        # With no pods at all the agent may only be cut off from the API; their history must not be dropped.
        if self._step or self._summary is None:
            self._history.observe(now, production)
        used = sum(pod.usage[0] for pod in production), sum(pod.usage[1] for pod in production)
        self._recent.append((now, [tuple(self._step_system / self._step_seconds), used]))
        while not 0 <= now - self._recent[0][0] <= self._policy.metric_aggregate_duration_seconds:
            self._recent.popleft()
        if self._summary is not None:
            expected = np.multiply(self._summary.recent_production, _SURPRISE) + _SMALLEST_SURPRISE
            self.surprised |= bool((expected < used).any())
        self._add_to_window(now)
        self._step, self._step_system, self._step_seconds = {}, np.zeros(2), 0.0

    def _add_to_window(self, now: float) -> None:
        # An owner's name is free text, and one pod's must not spoil the whole node's window.
        totals = [total for total in self._step.values() if _is_plain(total.pod.workload)]
        workloads = [total.pod.workload for total in totals]
        self._workloads += workloads
        self._usage += [total.mean for total in totals]
        self._seconds_run.update(dict.fromkeys(workloads, self._step_seconds))
        self._window_seconds += self._step_seconds
        if self._window_seconds >= self._policy.window_seconds:
            usage = np.array(self._usage).reshape(-1, 2)
            self._window = pack_window(now, self._workloads, usage, dict(self._seconds_run))
            self._workloads, self._usage, self._seconds_run, self._window_seconds = [], [], Counter(), 0.0

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(_Checkpoint(CHECKPOINT_VERSION, self._history.dump(), self._summary))

    @classmethod
    def load(cls, dumped: bytes) -> Self:
        """What `dump` wrote. Raises ValueError if it is damaged or of another version."""
        saved = msgspec.msgpack.decode(dumped, type=_Checkpoint)
        if saved.version != CHECKPOINT_VERSION:
            raise ValueError(f"it has version {saved.version}, and this agent reads {CHECKPOINT_VERSION}")
        recorder = cls()
        recorder._history, recorder._summary = NodeHistory.load(saved.history), saved.summary
        recorder._window = saved.summary.window if saved.summary else None
        return recorder


def _is_plain(workload: str) -> bool:
    return len(workload) <= _LONGEST_WORKLOAD and workload.isascii() and workload.isprintable()

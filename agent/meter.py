"""What the node and each of its pods use."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from agent.kernel.counters import ROOT
from agent.kernel.host import Host
from agent.kernel.layout import KubeQoS
from agent.pods import RunningPod
from sublet.model.pods import Pod
from sublet.model.report import NodeUsage, PodSample, Sample, Usage
from sublet.model.tiers import CPU, RESOURCES, QoS, Tier

_CLASSES = {Tier.PROD: "production", Tier.MID: "mid_ls", Tier.BATCH: "batch", Tier.FREE: "free"}


class _Totals(Struct, frozen=True):
    """CPU seconds so far. A group's include those of pods that have left it."""

    at: float
    node: float
    be_group: float


class _Reading(Struct, frozen=True):
    """One pod's counters."""

    at: float
    best_effort: bool
    cpu_seconds: float
    cpu_stalled: float | None
    memory_stalled: float | None
    periods: dict[str, tuple[int, int]]  # throttled and all, by cgroup


def _usage_class(pod: Pod) -> str:
    """Its field of `NodeUsage`."""
    return "mid_be" if pod.tier is Tier.MID and pod.qos is QoS.BE else _CLASSES[pod.tier]


class Meter:
    def __init__(self, host: Host) -> None:
        self.latest: Sample | None = None
        self.pods: dict[str, PodSample] = {}  # the latest, by UID
        self.has_pressure = host.counters.stalled_seconds(host.layout.kubepods, "cpu") is not None
        self._counters = host.counters
        self._readings: dict[str, _Reading] = {}
        self._be_group = host.layout.group(KubeQoS.BEST_EFFORT)
        self._totals: _Totals | None = None

    def sample(self, running_pods: Iterable[RunningPod]) -> Sample | None:
        """Usage since the last call. Each pod counts in the tier that it has at this moment."""
        before, self._readings, self.pods = self._readings, {}, {}
        sums: defaultdict[str, Usage] = defaultdict(Usage)
        sampled_in_be_group = 0
        for running in running_pods:
            if (reading := self._read(running)) is None:
                continue
            uid, memory_bytes = running.pod.uid, self._counters.working_set_bytes(running.group.path) or 0
            self._readings[uid], usage = reading, Usage(0, memory_bytes)
            if uid in before:
                self.pods[uid] = _pod_sample(running.pod, before[uid], reading, memory_bytes)
                usage = self.pods[uid].usage
            sums[_usage_class(running.pod)] += usage
            if running.group.kube_qos is KubeQoS.BEST_EFFORT:
                sampled_in_be_group += usage.cpu_milli

        last, self._totals = self._totals, self._read_totals()
        if last is None:
            return None
        seconds = self._totals.at - last.at
        # A BE pod's first and last moments fall between samples. As the system's, they would lower the offer.
        if _be_uids(before) != _be_uids(self._readings):
            group_milli = round(1000 * (self._totals.be_group - last.be_group) / seconds)
            sums["batch"] += Usage(max(group_milli - sampled_in_be_group, 0))
        node_milli = round(1000 * (self._totals.node - last.node) / seconds)
        node_bytes, known = self._counters.node_memory_bytes()[0], sum(sums.values(), Usage())
        system = Usage(max(node_milli - known.cpu_milli, 0), max(node_bytes - known.memory_bytes, 0))
        self.latest = Sample(time.time(), seconds, NodeUsage(system, **sums), tuple(self.pods.values()))
        return self.latest

    def _read_totals(self) -> _Totals:
        cpu_seconds = self._counters.cpu_seconds
        return _Totals(time.monotonic(), cpu_seconds(ROOT) or 0, cpu_seconds(self._be_group) or 0)

    def _read(self, running: RunningPod) -> _Reading | None:
        counters, path = self._counters, running.group.path
        cpu_seconds = counters.cpu_seconds(path)
        if cpu_seconds is None:
            return None
        # Throttling is counted only at the level whose quota was hit.
        names = (CPU, RESOURCES[running.pod.tier][0])
        limited = [cgroup for cgroup, c in running.named.items() if not c.limits.keys().isdisjoint(names)]
        if running.best_effort or not running.bound.limits.keys().isdisjoint(names):
            limited.append(path)
        return _Reading(
            time.monotonic(),
            running.best_effort,
            cpu_seconds,
            counters.stalled_seconds(path, "cpu") if self.has_pressure else None,
            counters.stalled_seconds(path, "memory") if self.has_pressure else None,
            {cgroup: counters.throttled_periods(cgroup) for cgroup in limited},
        )


def _pod_sample(pod: Pod, before: _Reading, after: _Reading, memory_bytes: int) -> PodSample:
    def rate(first: float | None, last: float | None) -> float | None:
        return None if first is None or last is None else max(last - first, 0) / (after.at - before.at)

    throttled_share = 0.0
    for cgroup, (throttled, periods) in after.periods.items():
        throttled_before, periods_before = before.periods.get(cgroup, (0, 0))
        if periods > periods_before:
            throttled_share = max(
                throttled_share, (throttled - throttled_before) / (periods - periods_before)
            )
    return PodSample(
        pod,
        Usage(round(1000 * (rate(before.cpu_seconds, after.cpu_seconds) or 0)), memory_bytes),
        min(throttled_share, 1),
        rate(before.cpu_stalled, after.cpu_stalled),
        rate(before.memory_stalled, after.memory_stalled),
    )


def _be_uids(readings: Mapping[str, _Reading]) -> set[str]:
    return {uid for uid, reading in readings.items() if reading.best_effort}

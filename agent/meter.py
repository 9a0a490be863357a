"""What the node and each of its pods use."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from agent.kernel.counters import ROOT
from agent.kernel.host import Host
from agent.pods import RunningPod
from sublet.model.pods import Pod
from sublet.model.report import NodeUsage, PodSample, Sample, Usage
from sublet.model.tiers import CPU, RESOURCES, QoS, Tier

_CLASSES = {Tier.PROD: "production", Tier.MID: "mid_ls", Tier.BATCH: "batch", Tier.FREE: "free"}


@dataclass(frozen=True, slots=True)
class _Reading:
    at: float
    cpu_seconds: float
    cpu_stalled: float | None
    memory_stalled: float | None
    periods: dict[str, tuple[int, int]]  # throttled and all, by cgroup


def usage_class(pod: Pod) -> str:
    """Its field of `NodeUsage`."""
    return "mid_be" if pod.tier is Tier.MID and pod.qos is QoS.BE else _CLASSES[pod.tier]


class Meter:
    def __init__(self, host: Host) -> None:
        self.latest: Sample | None = None
        self.pods: dict[str, PodSample] = {}  # the latest, by UID
        self.has_pressure = host.counters.stalled_seconds(host.layout.kubepods, "cpu") is not None
        self._counters = host.counters
        self._readings: dict[str, _Reading] = {}
        self._root: tuple[float, float] | None = None

    def sample(self, running_pods: Iterable[RunningPod]) -> Sample | None:
        """Usage since the last call. Each pod counts in the tier that it has at this moment."""
        before, self._readings, self.pods = self._readings, {}, {}
        for running in running_pods:
            uid = running.pod.uid
            if reading := self._read(running):
                self._readings[uid] = reading
                if uid in before:
                    self.pods[uid] = self._pod_sample(running, before[uid], reading)
        root_before, self._root = self._root, (time.monotonic(), self._counters.cpu_seconds(ROOT) or 0)
        if root_before is not None:
            seconds = self._root[0] - root_before[0]
            cpu_milli = round(1000 * (self._root[1] - root_before[1]) / seconds)
            node = Usage(cpu_milli, self._counters.node_memory_bytes()[0])
            pods = tuple(self.pods.values())
            self.latest = Sample(time.time(), seconds, _by_class(node, pods), pods)
        return self.latest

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
            cpu_seconds,
            counters.stalled_seconds(path, "cpu") if self.has_pressure else None,
            counters.stalled_seconds(path, "memory") if self.has_pressure else None,
            {cgroup: counters.throttled_periods(cgroup) for cgroup in limited},
        )

    def _pod_sample(self, running: RunningPod, before: _Reading, after: _Reading) -> PodSample:
        def rate(first: float | None, last: float | None) -> float | None:
            return None if first is None or last is None else max(last - first, 0) / (after.at - before.at)

        throttled_share = 0.0
        for cgroup, (throttled, periods) in after.periods.items():
            throttled_before, periods_before = before.periods.get(cgroup, (0, 0))
            if periods > periods_before:
                throttled_share = max(
                    throttled_share, (throttled - throttled_before) / (periods - periods_before)
                )
        cpu_milli = round(1000 * (rate(before.cpu_seconds, after.cpu_seconds) or 0))
        return PodSample(
            running.pod,
            Usage(cpu_milli, self._counters.working_set_bytes(running.group.path) or 0),
            min(throttled_share, 1),
            rate(before.cpu_stalled, after.cpu_stalled),
            rate(before.memory_stalled, after.memory_stalled),
        )


def _by_class(node: Usage, pods: Iterable[PodSample]) -> NodeUsage:
    sums: dict[str, Usage] = {}
    for each in pods:
        name = usage_class(each.pod)
        sums[name] = sums.get(name, Usage()) + each.usage
    known = sum(sums.values(), Usage())
    system = Usage(max(node.cpu_milli - known.cpu_milli, 0), max(node.memory_bytes - known.memory_bytes, 0))
    return NodeUsage(system=system, **sums)

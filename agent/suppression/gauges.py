"""The two readings that suppression steers by. Each reads a few cgroups, however many pods there are."""

import math
from collections.abc import Collection, Iterable

from agent.kernel.counters import ROOT
from agent.kernel.host import Host
from agent.kernel.layout import KubeQoS
from agent.pods import RunningPod

_SMOOTHING_SECONDS = 0.5
_STEP = 0.15  # of the node; a jump that large is believed at once
_THREADS_READ = 32


class CpuGauge:
    """The CPU of the BE pods and of everything else, in millicores."""

    def __init__(self, host: Host) -> None:
        self.be = self._ls = self._system = 0.0
        self._host = host
        self._be_cgroups: dict[str, int] = {}  # each with the sign that it has in their sum
        self._last: dict[str, float | None] = {}
        self._read_at = self._updated_at = -math.inf

    @property
    def others(self) -> float:
        return self._ls + max(self._system, 0)

    def follow(self, running_pods: Collection[RunningPod]) -> None:
        """Most BE pods are in the besteffort group: read that and the exceptions, if that is fewer files."""
        direct = {each.group.path: +1 for each in running_pods if each.best_effort}
        by_group = {self._host.layout.group(KubeQoS.BEST_EFFORT): +1} | {
            each.group.path: +1 if each.best_effort else -1
            for each in running_pods
            if each.best_effort != (each.group.kube_qos is KubeQoS.BEST_EFFORT)
        }
        self._be_cgroups = min(direct, by_group, key=len)

    def read(self, now: float) -> None:
        kubepods, cpu_seconds = self._host.layout.kubepods, self._host.counters.cpu_seconds
        used = {cgroup: cpu_seconds(cgroup) for cgroup in (ROOT, kubepods, *self._be_cgroups)}
        seconds, last = now - self._read_at, self._last
        self._last, self._read_at = used, now
        # A pod's first reading gives no rate, and its CPU would pass for a step in the LS load.
        if not used.keys() <= last.keys():
            return
        rates = {
            cgroup: 0
            if after is None or (before := last[cgroup]) is None
            else 1000 * (after - before) / seconds
            for cgroup, after in used.items()
        }
        be = max(sum(sign * rates[cgroup] for cgroup, sign in self._be_cgroups.items()), 0)
        ls = max(rates[kubepods] - be, 0)
        gain = 1 - math.exp((self._updated_at - now) / _SMOOTHING_SECONDS)
        self._updated_at = now
        self.be += gain * (be - self.be)
        # On v2 the root is counted in whole ticks, too coarse for a single short reading.
        self._system += gain * (rates[ROOT] - rates[kubepods] - self._system)
        stepped = ls - self._ls > _STEP * self._host.cpu_milli
        self._ls += (1 if stepped else gain) * (ls - self._ls)


class HarmGauge:
    """The share of its time that an LS pod waits for a CPU: by PSI, or else by run-queue delay."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._last: dict[str | int, tuple[float, float]] = {}  # ran and waited, by cgroup or by thread
        self._read_at = -math.inf

    def worst(self, running_pods: Iterable[RunningPod], now: float) -> tuple[float, str]:
        """The highest percentage since the last call, and whose it is."""
        seconds, last = now - self._read_at, self._last
        self._last, self._read_at = {}, now
        worst = (0.0, "")
        for running in running_pods:
            readings, scale = self._readings(running)
            self._last |= readings
            ran = scale * sum(each[0] - last[key][0] for key, each in readings.items() if key in last)
            waited = scale * sum(each[1] - last[key][1] for key, each in readings.items() if key in last)
            worst = max(worst, (100 * waited / max(seconds, ran + waited), running.pod.key))
        return worst

    def _readings(self, running: RunningPod) -> tuple[dict[str | int, tuple[float, float]], int]:
        """And what to multiply them by, where only some of the threads are read."""
        stalled = self._host.counters.stalled_seconds(running.group.path, "cpu")
        if stalled is not None:
            return {running.group.path: (0, stalled)}, 1
        processes = self._host.processes
        threads = [thread for cgroup in running.named for thread in processes.threads(cgroup)]
        stride = len(threads) // _THREADS_READ + 1
        read = (thread for thread in threads if thread % stride == 0)
        return {thread: times for thread in read if (times := processes.ran_and_waited(thread))}, stride

"""The node as the eviction rule sees it."""

from collections.abc import Mapping

from agent.enforcement.reconciler import Reconciler
from agent.kernel.host import Host
from agent.meter import Meter
from agent.pods import RunningPod
from agent.suppression.suppressor import Suppressor
from agent.view import View
from sublet.model.pressure import Load, Pool, TierPod, ceiling
from sublet.model.report import Usage

_UNMEASURED = Usage()


class LoadGauge:
    """Memory can run out between two samples, so it is read afresh. CPU is the latest sample's."""

    def __init__(
        self, host: Host, view: View, reconciler: Reconciler, meter: Meter, suppressor: Suppressor
    ) -> None:
        self._host, self._view, self._reconciler = host, view, reconciler
        self._meter, self._suppressor = meter, suppressor
        self._sample, self._revision = meter.latest, -1  # at the last reading

    def has_news(self) -> bool:
        """Whether a reading could show a shortage that the last one did not."""
        changed = self._sample is not self._meter.latest or self._revision != self._reconciler.revision
        return changed or self._is_over_ceiling()

    def read(self, tier_pods: Mapping[str, RunningPod]) -> Load:
        self._sample, self._revision = self._meter.latest, self._reconciler.revision
        # Pods before the node, or memory freed between the two readings would look as if it must still go.
        exact = self._is_over_ceiling()
        measured = [self._measured(each, exact_memory=exact) for each in tier_pods.values()]
        # Summed from the pods that are still here, so that an evicted pod's CPU leaves with it.
        pods_milli = sum(self._usage(each).cpu_milli for each in self._reconciler.pods.values())
        suppression = self._suppressor.report
        return Load(
            self._host.cpu_milli,
            self._host.memory_bytes,
            pods_milli + (self._sample.usage.system.cpu_milli if self._sample else 0),
            self._used_bytes(),
            measured,
            suppression.be_limit_milli if suppression else None,
            self._shared_pool(),
        )

    def _measured(self, running: RunningPod, *, exact_memory: bool) -> TierPod:
        pod, usage = running.pod, self._usage(running)
        memory_bytes = usage.memory_bytes
        if exact_memory:
            memory_bytes = self._host.counters.working_set_bytes(running.group.path) or 0
        return TierPod(
            pod.uid, pod.tier, running.best_effort, usage.cpu_milli, memory_bytes, pod.cpu_milli, pod.priority
        )

    def _usage(self, running: RunningPod) -> Usage:
        sample = self._meter.pods.get(running.pod.uid)
        return sample.usage if sample else _UNMEASURED

    def _is_over_ceiling(self) -> bool:
        limit = ceiling(self._host.cpu_milli, self._host.memory_bytes, self._view.thresholds)
        return self._used_bytes() > limit.memory_bytes

    def _used_bytes(self) -> int:
        """The pods run out at the node's allocatable, however little of its reservation the system uses."""
        counters = self._host.counters
        pods = counters.working_set_bytes(self._host.layout.kubepods) or 0
        return max(counters.node_memory_bytes()[0], pods + self._view.reserved_bytes)

    def _shared_pool(self) -> Pool | None:
        pins = self._reconciler.cpusets.pins
        if pins.ls_pool is None:
            return None
        sharing = (
            e for e in self._reconciler.pods.values() if not e.best_effort and e.pod.uid not in pins.own
        )
        return Pool(1000 * len(pins.ls_pool), sum(self._usage(each).cpu_milli for each in sharing))

"""Gauges, worked out at each scrape from the latest sample, so that a pod's series end with it."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agent.pods import RunningPod
from agent.reporting.status import Status
from sublet.model.pressure import PressureReason
from sublet.model.report import NodeUsage, Phase, PodSample
from sublet.model.tiers import QoS, Tier

_CLASS_LABELS = ["tier", "koordinator_qos_class"]
_CLASSES: dict[str, list[str]] = {
    "system": ["system", QoS.SYSTEM],
    "production": [Tier.PROD, QoS.LS],
    "mid_ls": [Tier.MID, QoS.LS],
    "mid_be": [Tier.MID, QoS.BE],
    "batch": [Tier.BATCH, QoS.BE],
    "free": [Tier.FREE, QoS.BE],
}
# In the order of the values that `_pods` lists. The last four are for tier pods only.
_POD_GAUGES = {
    "sublet_pod_cpu_usage_cores": "CPU in use",
    "sublet_pod_memory_working_set_bytes": "Memory in use, without the inactive page cache",
    "sublet_pod_cpu_throttled_ratio": "Share of its scheduler periods in which it hit a quota",
    "sublet_pod_cpu_pressure_ratio": "Share of time spent waiting for a CPU",
    "sublet_pod_memory_pressure_ratio": "Share of time spent waiting for memory",
    "sublet_pod_cpu_limit_cores": "A tier pod's CPU limit, or less while it is suppressed",
    "sublet_pod_cpu_request_ratio": "A tier pod's CPU use, over its request of its tier's resource",
    "sublet_pod_memory_request_ratio": "A tier pod's memory use, over its request of its tier's resource",
    "cpu_avail": "Cores that a tier pod could use now",
}


class NodeCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._condition()
        if sample := self._status.meter.latest:
            yield from self._node(sample.usage)
            yield from self._pods(sample.usage)

    def _condition(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        phase = GaugeMetricFamily("sublet_agent_phase", "1 for the agent's phase", labels=["phase"])
        for each in Phase:
            phase.add_metric([each], each is status.reconciler.phase)
        features = GaugeMetricFamily(
            "sublet_agent_feature", "1 for each feature's state", labels=["feature", "state"]
        )
        for name, feature in status.features().items():
            features.add_metric([name, feature.state], 1)
        hot = GaugeMetricFamily("sublet_agent_hot", "1 under a sustained shortage", labels=["reason"])
        for reason in PressureReason:
            hot.add_metric([reason], reason in status.evictor.pressure.reasons)
        yield from (phase, features, hot)
        yield GaugeMetricFamily(
            "sublet_agent_problems", "Problems in the node's report", len(status.problems())
        )
        cooling = status.evictor.cooling_until is not None
        yield GaugeMetricFamily("sublet_agent_cooling_down", "1 while closed after an eviction", cooling)
        waiting = status.suppressor.harm_percent / 100
        yield GaugeMetricFamily(
            "sublet_agent_ls_waiting_ratio", "The most that an LS pod waits for CPU", waiting
        )
        if report := status.suppressor.report:
            cores = report.be_limit_milli / 1000
            yield GaugeMetricFamily(
                "sublet_agent_be_limit_cores", "What suppression leaves to BE pods", cores
            )

    def _node(self, usage: NodeUsage) -> Iterator[GaugeMetricFamily]:
        host = self._status.host
        cpu = GaugeMetricFamily(
            "sublet_agent_cpu_usage_cores", "CPU in use on the node", labels=_CLASS_LABELS
        )
        memory = GaugeMetricFamily(
            "sublet_agent_memory_usage_bytes", "Memory in use on the node", labels=_CLASS_LABELS
        )
        for name, labels in _CLASSES.items():
            cpu.add_metric(labels, getattr(usage, name).cpu_milli / 1000)
            memory.add_metric(labels, getattr(usage, name).memory_bytes)
        yield from (cpu, memory)
        yield GaugeMetricFamily("sublet_agent_cpu_capacity_cores", "The node's CPUs", len(host.cpus))
        yield GaugeMetricFamily("sublet_agent_memory_capacity_bytes", "The node's memory", host.memory_bytes)

    def _pods(self, usage: NodeUsage) -> Iterator[GaugeMetricFamily]:
        names = ["namespace", "pod", *_CLASS_LABELS]
        gauges = [GaugeMetricFamily(name, text, labels=names) for name, text in _POD_GAUGES.items()]
        idle_milli = max(self._status.host.cpu_milli - usage.total.cpu_milli, 0)
        be_milli = (usage.mid_be + usage.batch + usage.free).cpu_milli
        for running, sample in self._status.measured():
            if running.deleted:  # its successor may have its name, and the two would be one series
                continue
            pod = running.pod
            values = [
                sample.usage.cpu_milli / 1000,
                sample.usage.memory_bytes,
                sample.throttled_share,
                sample.cpu_pressure,
                sample.memory_pressure,
            ]
            if not pod.is_production:
                values += self._tier_values(
                    running, sample, idle_milli + (0 if running.best_effort else be_milli)
                )
            for gauge, value in zip(gauges, values, strict=False):
                if value is not None:
                    gauge.add_metric([pod.namespace, pod.name, pod.tier, pod.qos], value)
        yield from gauges

    def _tier_values(
        self, running: RunningPod, sample: PodSample, obtainable_milli: int
    ) -> list[float | None]:
        pod, used, limit = running.pod, sample.usage, self._status.cpu_limit_milli(running)
        available = used.cpu_milli + obtainable_milli
        return [
            limit and limit / 1000,
            used.cpu_milli / pod.cpu_milli if pod.cpu_milli else None,
            used.memory_bytes / pod.memory_bytes if pod.memory_bytes else None,
            min(available, limit or available) / 1000,
        ]

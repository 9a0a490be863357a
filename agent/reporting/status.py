"""The node's condition, gathered from the agent's parts for the report and the metrics alike."""

import heapq
from dataclasses import dataclass

from agent.enforcement.reconciler import Reconciler
from agent.eviction.evictor import Evictor
from agent.history import History
from agent.kernel.host import Host
from agent.meter import Meter
from agent.pods import RunningPod
from agent.suppression.suppressor import Suppressor
from agent.values.limits import least, own_cpu_limit
from agent.view import View
from sublet.model.report import FeatureStatus, PodReport, PodSample, Support, ThrottleCause

_MOST_TIER_PODS = 256
_MOST_PRODUCTION_PODS = 16  # of the throttled, and as many again of the busiest
_MOST_PROBLEMS = 16


@dataclass(slots=True)
class Status:
    host: Host
    view: View
    reconciler: Reconciler
    meter: Meter
    suppressor: Suppressor
    evictor: Evictor
    history: History
    disk_problem: str | None = None

    def features(self) -> dict[str, FeatureStatus]:
        pressure = FeatureStatus(Support.ACTIVE)
        if not self.meter.has_pressure:
            pressure = FeatureStatus(
                Support.UNSUPPORTED, "no PSI for cgroups; run-queue delay is used instead"
            )
        return {name.value: status for name, status in self.reconciler.features.items()} | {"psi": pressure}

    def problems(self) -> tuple[str, ...]:
        problems = (*self.view.problems, self.disk_problem, *self.history.problems, *self.reconciler.problems)
        return tuple(dict.fromkeys(problem[:1024] for problem in problems if problem))[:_MOST_PROBLEMS]

    def measured(self) -> list[tuple[RunningPod, PodSample]]:
        samples = self.meter.pods
        return [
            (each, samples[each.pod.uid]) for each in self.reconciler.pods.values() if each.pod.uid in samples
        ]

    def cpu_limit_milli(self, running: RunningPod) -> int | None:
        own = own_cpu_limit(running)
        stretched = own and round(own * self.reconciler.burst_factors.get(running.pod.uid, 1))
        narrowed = self.reconciler.cpusets.be_cpus if running.best_effort else None
        return least(
            stretched,
            self.reconciler.quotas.get(running.pod.uid),
            1000 * len(narrowed) if narrowed else None,
        )

    def pod_reports(self) -> tuple[PodReport, ...]:
        measured = self.measured()
        tier = [pair for pair in measured if not pair[0].pod.is_production]
        production = [pair for pair in measured if pair[0].pod.is_production]
        throttled = [pair for pair in production if pair[1].throttled_share]
        chosen = (
            *heapq.nlargest(_MOST_TIER_PODS, tier, key=lambda pair: pair[1].usage.cpu_milli),
            *heapq.nlargest(_MOST_PRODUCTION_PODS, throttled, key=lambda pair: pair[1].throttled_share),
            *heapq.nlargest(_MOST_PRODUCTION_PODS, production, key=lambda pair: pair[1].usage.cpu_milli),
        )
        return tuple({each.pod.uid: self._pod_report(each, sample) for each, sample in chosen}.values())

    def _pod_report(self, running: RunningPod, sample: PodSample) -> PodReport:
        pod, limit = running.pod, self.cpu_limit_milli(running)
        cause = ThrottleCause.LIMIT if sample.throttled_share else None
        if running.best_effort and limit != own_cpu_limit(running):
            cause = ThrottleCause.SUPPRESSED
        return PodReport(
            uid=pod.uid,
            namespace=pod.namespace,
            name=pod.name,
            qos=pod.qos,
            usage=sample.usage,
            tier=pod.tier,
            cpu_limit_milli=limit,
            throttled_percent=round(100 * sample.throttled_share),
            throttle_cause=cause,
            cpu_pressure_percent=round(100 * (sample.cpu_pressure or 0)),
        )

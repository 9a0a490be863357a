"""The node's condition, gathered from the agent's parts for the report and the metrics alike."""

import heapq
from dataclasses import dataclass

from agent.evictor import Evictor
from agent.history import History
from agent.keeper import Keeper
from agent.kernel.host import Host
from agent.meter import Meter
from agent.residents import Occupant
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
    keeper: Keeper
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
        return {name.value: status for name, status in self.keeper.features.items()} | {"psi": pressure}

    def problems(self) -> tuple[str, ...]:
        problems = (*self.view.problems, self.disk_problem, *self.history.problems, *self.keeper.problems)
        return tuple(dict.fromkeys(problem[:1024] for problem in problems if problem))[:_MOST_PROBLEMS]

    def measured(self) -> list[tuple[Occupant, PodSample]]:
        samples = self.meter.pods
        return [
            (each, samples[each.pod.uid])
            for each in self.keeper.occupants.values()
            if each.pod.uid in samples
        ]

    def cpu_limit_milli(self, occupant: Occupant) -> int | None:
        own = own_cpu_limit(occupant)
        stretched = own and round(own * self.keeper.stretches.get(occupant.pod.uid, 1))
        narrowed = self.keeper.cpusets.be_cpus if occupant.best_effort else None
        return least(
            stretched,
            self.keeper.allowances.get(occupant.pod.uid),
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

    def _pod_report(self, occupant: Occupant, sample: PodSample) -> PodReport:
        pod, limit = occupant.pod, self.cpu_limit_milli(occupant)
        cause = ThrottleCause.LIMIT if sample.throttled_share else None
        if occupant.best_effort and limit != own_cpu_limit(occupant):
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

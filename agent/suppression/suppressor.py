"""The loop that measures, decides, and hands the BE pods' quotas to the reconciler."""

import asyncio
import heapq
import math
import time

from agent.enforcement.reconciler import Reconciler
from agent.features import Feature
from agent.kernel.host import Host
from agent.meter import Meter
from agent.pods import RunningPod
from agent.reasons import AgentReason
from agent.suppression.control import Backoff, Cap, follow_harm, follow_threshold
from agent.suppression.gauges import CpuGauge, HarmGauge
from agent.suppression.shares import Demand, apportion
from agent.suppression.terms import floor_milli, terms_of
from agent.values.limits import own_cpu_limit
from agent.view import View
from sublet.cluster.events import Events, Subject
from sublet.model.policy.thresholds import SuppressPolicy
from sublet.model.report import SuppressionReport

# A load step is answered after one tick at the median. Ticks are the largest part of the cost of suppressing.
_THRESHOLD_TICK_SECONDS = 0.07
_HARM_TICK_SECONDS = 1.0
_WATCHED_PODS = 8
_THROTTLED_SHARE = 0.02
_EVENT_SECONDS = 300
_DYING_FLOOR_MILLI = 1000


class Suppressor:
    def __init__(self, host: Host, view: View, reconciler: Reconciler, meter: Meter, events: Events) -> None:
        self.report: SuppressionReport | None = None
        self.harm_percent = 0.0
        self._host, self._view, self._reconciler = host, view, reconciler
        self._meter, self._events = meter, events
        self._cpu, self._harm = CpuGauge(host), HarmGauge(host)
        self._cap: Cap | None = None
        self._backoff = Backoff()
        self._terms = terms_of(view.thresholds, ())
        self._demands: list[Demand] = []  # one for each BE pod
        self._sample, self._revision = meter.latest, -1  # that those two were worked out from
        self._applied: tuple[float, AgentReason] | None = None
        self._harmed_pod = ""
        self._harm_due = self._event_due = -math.inf
        self._announced = False

    async def run(self) -> None:
        while True:
            self.step(time.monotonic())
            quick = self._demands and self._terms.threshold_percent is not None
            await asyncio.sleep(_THRESHOLD_TICK_SECONDS if quick else _HARM_TICK_SECONDS)

    def step(self, now: float) -> None:
        outdated = self._revision != self._reconciler.revision or self._sample is not self._meter.latest
        if outdated:
            self._read_pods()
        self._steer(now)
        caps = ((self._cap, AgentReason.OVER_THRESHOLD), (self._backoff.cap, AgentReason.LS_WAITING))
        tightest = min(((cap.limit, reason) for cap, reason in caps if cap), default=None)
        if outdated or tightest != self._applied:
            self._applied = tightest
            if tightest is None:
                self._reconciler.suppress({}, None)
            self.report = tightest and self._hold_to(*tightest)
            self._announce(now)

    def _read_pods(self) -> None:
        self._sample, self._revision = self._meter.latest, self._reconciler.revision
        pods = self._reconciler.pods.values()
        active = Feature.SUPPRESSION in self._reconciler.rules.active
        self._demands = [self._demand(each) for each in pods if each.best_effort and active]
        self._terms = terms_of(self._view.thresholds, (each.pod for each in pods))
        self._cpu.follow(pods)

    def _steer(self, now: float) -> None:
        """Move the two caps: the threshold's at every tick, and the adaptive one each second."""
        terms, capacity = self._terms, self._host.cpu_milli
        if self._demands:
            self._cpu.read(now)
        if not self._demands or terms.threshold_percent is None:
            self._cap = None
        else:
            budget = capacity * terms.threshold_percent / 100 - self._cpu.others
            self._cap = follow_threshold(self._cap, budget, self._cpu.be, capacity, terms, now)
        if not self._demands or terms.harm_percent is None:
            self._backoff, self.harm_percent = Backoff(), 0
        elif now >= self._harm_due:
            self._harm_due = now + 0.9 * _HARM_TICK_SECONDS  # a timer can fire a little early
            self.harm_percent, self._harmed_pod = self._harm.worst(self._likely_harmed(), now)
            self._backoff = follow_harm(self._backoff, self.harm_percent, self._cpu.be, capacity, terms, now)

    def _likely_harmed(self) -> list[RunningPod]:
        """The LS pods most likely to be waiting, without those that wait only for their own CPU limit."""
        ranked = [
            ((sample.cpu_pressure or 0, sample.usage.cpu_milli), each)
            for each in self._reconciler.pods.values()
            if not each.best_effort
            and (sample := self._meter.pods.get(each.pod.uid))
            and sample.throttled_share < _THROTTLED_SHARE
        ]
        return [each for _, each in heapq.nlargest(_WATCHED_PODS, ranked, key=lambda pair: pair[0])]

    def _hold_to(self, limit: float, reason: AgentReason) -> SuppressionReport:
        terms, demands = self._terms, self._demands
        node_floor = self._host.cpu_milli * self._view.thresholds.cpu_suppress_min_percent / 100
        limit = max(limit, node_floor, sum(demand.least_use for demand in demands))
        if terms.policy is SuppressPolicy.CPUSET and self._reconciler.can_narrow_cpus():
            policy, count = SuppressPolicy.CPUSET, max(math.ceil(limit / 1000), 1)
            self._reconciler.suppress({}, count)
            limit = 1000 * count
        else:
            policy = SuppressPolicy.ADAPTIVE if reason is AgentReason.LS_WAITING else SuppressPolicy.CFS_QUOTA
            self._reconciler.suppress(apportion(limit, demands), None)
            if not any(demand.wants_more for demand in demands):
                # Idle pods could use their floors. Held to what they do use, they would pass for starved.
                limit = max(limit, sum(demand.floor for demand in demands))
        return SuppressionReport(policy, reason, round(limit), terms.threshold_percent, terms.asked_by)

    def _demand(self, running: RunningPod) -> Demand:
        pod, sample = running.pod, self._meter.pods.get(running.pod.uid)
        # A killed process frees its memory on its own quota, which at the floor would take minutes.
        dying = running.deleted or (pod.deleted_at or math.inf) <= time.time()
        return Demand(
            pod.uid,
            used=sample.usage.cpu_milli if sample else 0,
            wants_more=sample is None or sample.throttled_share > _THROTTLED_SHARE,
            request=pod.cpu_milli,
            floor=max(floor_milli(pod, self._view.thresholds), _DYING_FLOOR_MILLI * dying),
            limit=own_cpu_limit(running) or self._host.cpu_milli,
        )

    def _announce(self, now: float) -> None:
        """A node can cross its threshold every few seconds; a pair of events in five minutes will do."""
        node, report = Subject.node(self._view.node_name), self.report
        if report is None and self._announced:
            self._announced = False
            self._events.record(node, AgentReason.SUPPRESSION_LIFTED, "BE pods may use all idle CPU again")
        elif report is not None and not self._announced and now >= self._event_due:
            self._announced, self._event_due = True, now + _EVENT_SECONDS
            reason = AgentReason(report.reason)
            if reason is AgentReason.LS_WAITING:
                cause = f"pod {self._harmed_pod} waits for a CPU {self.harm_percent:.0f}% of the time"
            else:
                percent = 100 * (self._cpu.others + self._cpu.be) / self._host.cpu_milli
                source = f"pod {report.asked_by}" if report.asked_by else "policy"
                cause = f"node CPU is at {percent:.0f}%, and {source} allows {report.threshold_percent:g}%"
            held = f"{len(self._demands)} BE pods are held to {report.be_limit_milli}m ({report.policy})"
            self._events.record(node, reason, f"{cause}; {held}")

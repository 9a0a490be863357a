"""Carries out the eviction rule, and keeps the node closed for a while afterwards."""

import asyncio
import errno
import time
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog
from prometheus_client import Counter

from agent.enforcement.reconciler import Reconciler
from agent.enforcement.writer import Writer
from agent.features import Feature
from agent.kernel.host import Host
from agent.kernel.knobs import Knob
from agent.meter import Meter
from agent.pods import RunningPod
from agent.reasons import AgentReason
from agent.suppression.suppressor import Suppressor
from agent.view import View
from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError
from sublet.cluster.events import Events, Subject
from sublet.cluster.eviction import Eviction as Outcome
from sublet.cluster.eviction import delete_pod, evict
from sublet.model.pressure import (
    Eviction,
    Load,
    Pool,
    Pressure,
    PressureReason,
    Tenant,
    assess,
    ceiling,
    plan_evictions,
)
from sublet.model.quantity import approximate_bytes
from sublet.model.reasons import Reason
from sublet.model.report import EvictionReport

log = structlog.get_logger()
EVICTIONS = Counter(
    "sublet_agent_evictions_total", "Tier pods removed from the node", ["reason", "tier", "how"]
)

_API_PATIENCE_SECONDS = 5
_BUDGET_RETRY_SECONDS = 10
_CRITICAL_GRACE_SECONDS = 2
_TEARDOWN_SECONDS = 30  # after its grace; a pod that is still there then is no relief to count on
_KILL_SETTLE_SECONDS = 3
_CLOCK_SLACK_SECONDS = 3
_LIMIT_ATTEMPTS = 5


@dataclass(frozen=True, slots=True)
class _Verdict:
    running: RunningPod
    reason: Reason
    message: str
    critical: bool  # it goes despite its budget, and despite the API server


@dataclass(slots=True)
class _Notice:
    """What has been done about one pod. Times are Unix time, as a deletion's deadline is."""

    leaves_by: float | None = None  # ahead of the watch
    blocked_until: float = 0
    killed_until: float = 0


class Evictor:
    def __init__(
        self,
        api: Api | None,
        host: Host,
        view: View,
        reconciler: Reconciler,
        writer: Writer,
        meter: Meter,
        suppressor: Suppressor,
        events: Events,
    ) -> None:
        """Without an `api` it only says what it would do."""
        self.pressure = Pressure()
        self.cooling_until: datetime | None = None
        self.recent: deque[EvictionReport] = deque(maxlen=8)
        self._api, self._host, self._view, self._reconciler = api, host, view, reconciler
        self._writer, self._meter, self._suppressor, self._events = writer, meter, suppressor, events
        self._notices: dict[str, _Notice] = {}

    async def step(self) -> None:
        now, policy = time.time(), self._view.thresholds
        if self.cooling_until and self.cooling_until.timestamp() <= now:
            self.cooling_until = None
        if Feature.EVICTION not in self._reconciler.rules.active:
            self.pressure = Pressure()
            return
        tenants = {e.pod.uid: e for e in self._reconciler.pods.values() if not e.pod.is_production}
        self._notices = {uid: self._notices.get(uid) or _Notice() for uid in tenants}
        load = self._load(tenants, now)
        self.pressure = assess(load, policy, self.pressure, time.monotonic())
        verdicts = {
            each.victim.uid: _Verdict(
                tenants[each.victim.uid], each.shortage.reason, _explained(each), each.shortage.critical
            )
            for each in plan_evictions(load, self.pressure, policy)
        }
        verdicts |= self._over_their_limits(load, tenants)
        await asyncio.gather(*map(self._carry_out, verdicts.values()))

    def _load(self, tenants: dict[str, RunningPod], now: float) -> Load:
        host, policy, samples = self._host, self._view.thresholds, self._meter.pods
        memory = {uid: samples[uid].usage.memory_bytes for uid in tenants if uid in samples}
        used_bytes = self._used_bytes()
        if tenants and used_bytes > ceiling(host.cpu_milli, host.memory_bytes, policy).memory_bytes:
            # Pods first: memory freed between the two readings must not look as if it were still wanted.
            memory = {
                uid: host.counters.working_set_bytes(each.group.path) or 0 for uid, each in tenants.items()
            }
            used_bytes = self._used_bytes()
        critical = 100 * used_bytes >= policy.memory_critical_percent * host.memory_bytes
        # Summed from the pods that are still here, so that an evicted pod's CPU leaves with it.
        present = (samples.get(each.pod.uid) for each in self._reconciler.pods.values())
        system_milli = self._meter.latest.usage.system.cpu_milli if self._meter.latest else 0
        cpu_milli = system_milli + sum(sample.usage.cpu_milli for sample in present if sample)
        listed = [self._tenant(each, memory.get(uid, 0), critical, now) for uid, each in tenants.items()]
        be_limit = self._suppressor.report.be_limit_milli if self._suppressor.report else None
        return Load(
            host.cpu_milli,
            host.memory_bytes,
            cpu_milli,
            used_bytes,
            [*filter(None, listed)],
            be_limit,
            self._shared_pool(),
        )

    def _shared_pool(self) -> Pool | None:
        pins = self._reconciler.cpusets.pins
        if pins.ls_pool is None:
            return None
        sharing = (
            self._meter.pods.get(each.pod.uid)
            for each in self._reconciler.pods.values()
            if not each.best_effort and each.pod.uid not in pins.own
        )
        return Pool(1000 * len(pins.ls_pool), sum(sample.usage.cpu_milli for sample in sharing if sample))

    def _used_bytes(self) -> int:
        """The pods run out at the node's allocatable, however little of its reservation the system uses."""
        pods = self._host.counters.working_set_bytes(self._host.layout.kubepods) or 0
        return max(self._host.counters.node_memory_bytes()[0], pods + self._view.reserved_bytes)

    def _tenant(self, running: RunningPod, memory_bytes: int, critical: bool, now: float) -> Tenant | None:
        pod = running.pod
        notice, sample = self._notices[pod.uid], self._meter.pods.get(pod.uid)
        if (running.deleted or pod.finished) and notice.leaves_by is None:
            notice.leaves_by = now
        deadline = min(filter(None, (notice.leaves_by, pod.deleted_at)), default=None)
        if deadline is not None and now > deadline + _TEARDOWN_SECONDS:
            return None
        # A pod that is taking a longer grace than we allow is evicted again, which shortens it.
        soon = now + self._longest_grace(critical) + _CLOCK_SLACK_SECONDS
        return Tenant(
            pod.uid,
            pod.tier,
            running.best_effort,
            cpu_milli=sample.usage.cpu_milli if sample else 0,
            memory_bytes=memory_bytes,
            cpu_request_milli=pod.cpu_milli,
            priority=(pod.priority,),
            leaving=(deadline is not None and deadline <= soon) or now < notice.killed_until,
            budget_spent=now < notice.blocked_until,
        )

    def _longest_grace(self, critical: bool) -> int:
        longest = self._view.thresholds.evict_max_grace_seconds
        return min(longest, _CRITICAL_GRACE_SECONDS) if critical else longest

    def _over_their_limits(self, load: Load, tenants: dict[str, RunningPod]) -> dict[str, _Verdict]:
        """v1 will not set a memory limit that is exceeded already, where v2 would kill."""
        stubborn = {
            failure.owner
            for (_, knob), failure in self._writer.failures.items()
            if knob is Knob.MEMORY_MAX
            and failure.errno == errno.EBUSY
            and failure.attempts >= _LIMIT_ATTEMPTS
        }
        return {
            each.uid: _Verdict(
                tenants[each.uid],
                AgentReason.OVER_MEMORY_LIMIT,
                f"it uses {approximate_bytes(each.memory_bytes)}, more than its memory limit; raise that",
                critical=True,
            )
            for each in load.tenants
            if each.uid in stubborn and not each.leaving
        }

    async def _carry_out(self, verdict: _Verdict) -> None:
        pod = verdict.running.pod
        notice = self._notices[pod.uid]
        # A grace of zero would drop the pod from the API while its containers still run.
        grace = max(min(verdict.running.bound.grace_seconds, self._longest_grace(verdict.critical)), 1)
        if self._api is None:
            log.info("would evict", pod=pod.key, reason=str(verdict.reason), message=verdict.message)
            notice.leaves_by = time.time() + grace
            return
        try:
            async with asyncio.timeout(_API_PATIENCE_SECONDS):
                how, outcome = "evicted", await evict(self._api, pod, grace)
                if outcome is Outcome.BLOCKED and verdict.critical:
                    how, outcome = "deleted", await delete_pod(self._api, pod, grace)
        except (ApiError, TimeoutError) as error:
            log.warning("eviction failed", pod=pod.key, cause=str(error) or "timed out")
            if verdict.critical:
                self._kill(verdict)
            return
        if outcome is Outcome.BLOCKED:
            notice.blocked_until = time.time() + _BUDGET_RETRY_SECONDS
            message = f"its disruption budget keeps it here despite {verdict.reason}; other pods go first"
            self._events.record(Subject.pod(pod), AgentReason.EVICTION_BLOCKED, message, warning=True)
            return
        notice.leaves_by = time.time() + grace
        if outcome is Outcome.STARTED:
            despite = " despite its disruption budget" if how == "deleted" else ""
            self._record(verdict, how, f"{how}{despite}, with {grace} s of grace")

    def _kill(self, verdict: _Verdict) -> None:
        """The pod stays bound, and the kubelet restarts its containers after a back-off."""
        self._notices[verdict.running.pod.uid].killed_until = time.time() + _KILL_SETTLE_SECONDS
        try:
            for cgroup in verdict.running.named:
                self._host.processes.kill(cgroup)
        except PermissionError:
            log.error("cannot kill; the agent needs CAP_KILL", pod=verdict.running.pod.key)
        else:
            self._record(
                verdict, "killed", "its containers were killed, as the API server would not evict it"
            )

    def _record(self, verdict: _Verdict, how: str, deed: str) -> None:
        pod, now = verdict.running.pod, datetime.now(UTC)
        message = f"{deed}: {verdict.message}"
        EVICTIONS.labels(verdict.reason, pod.tier, how).inc()
        self._events.record(Subject.pod(pod), verdict.reason, message, warning=True)
        self.recent.append(EvictionReport(pod.uid, pod.namespace, pod.name, now, verdict.reason, message))
        self.cooling_until = now + timedelta(seconds=self._view.thresholds.evict_cool_down_seconds)


def _explained(eviction: Eviction) -> str:
    shortage = eviction.shortage
    level = f"{shortage.percent:.0f}% (threshold {shortage.threshold_percent:g}%)"
    if shortage.reason is PressureReason.MEMORY:
        excess, freed = approximate_bytes(shortage.excess), approximate_bytes(eviction.freed)
        return f"node memory is at {level}; {excess} must be freed, and it uses {freed}"
    if shortage.reason is PressureReason.BE_STARVED:
        remedy = f"{shortage.excess}m of requests must go, and it holds {eviction.freed}m"
        return f"BE pods can get {level} of the CPU they request; {remedy}"
    what = "node CPU" if shortage.reason is PressureReason.NODE_CPU else "CPU outside BE pods"
    return f"{what} is at {level}; {shortage.excess}m must be freed, and it uses {eviction.freed}m"

"""Carries out the eviction rule, and keeps the node closed for a while afterwards."""

import asyncio
import math
import time
from collections import deque
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import structlog
from prometheus_client import Counter

from agent.enforcement.reconciler import Reconciler
from agent.eviction.load import LoadGauge
from agent.features import Feature
from agent.kernel.host import Host
from agent.pods import RunningPod
from agent.reasons import AgentReason
from agent.view import View
from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError, Unavailable
from sublet.cluster.events import Events, Subject
from sublet.cluster.eviction import Outcome, delete_pod, evict
from sublet.model.pressure import Load, Pressure, TierPod, assess, plan_evictions
from sublet.model.quantity import approximate_bytes
from sublet.model.reasons import Reason
from sublet.model.report import EvictionReport, ReportStatus

log = structlog.get_logger()
EVICTIONS = Counter(
    "sublet_agent_evictions_total", "Tier pods removed from the node", ["reason", "tier", "how"]
)

_API_PATIENCE_SECONDS = 5
_BLOCKED_SECONDS = 10
_CRITICAL_GRACE_SECONDS = 2
_TEARDOWN_SECONDS = 30  # after its grace; a pod that is still there then is no relief to count on
_KILL_SETTLE_SECONDS = 3  # for killed processes to free their memory
_CLOCK_SLACK_SECONDS = 3


@dataclass(frozen=True, slots=True)
class _Victim:
    running: RunningPod
    reason: Reason
    message: str
    critical: bool  # it goes despite its budget, and despite the API server


@dataclass(slots=True)
class _Progress:
    """What has been done about one pod. Times are Unix time, as a deletion's deadline is."""

    leaves_by: float | None = None  # known here before the watch tells of the deletion
    blocked_until: float = 0
    killed_until: float = 0


class Evictor:
    def __init__(
        self,
        api: Api | None,
        host: Host,
        view: View,
        reconciler: Reconciler,
        gauge: LoadGauge,
        events: Events,
    ) -> None:
        """Without an `api` it only says what it would do."""
        self.pressure = Pressure()
        self.cooling_until: datetime | None = None
        self.recent: deque[EvictionReport] = deque(maxlen=8)
        self._api, self._host, self._view = api, host, view
        self._reconciler, self._gauge, self._events = reconciler, gauge, events
        self._progress: dict[str, _Progress] = {}

    def resume(self, last: ReportStatus) -> None:
        """Take over from the last report: a restart must not reopen a node that is cooling down."""
        if not self.recent:
            self.recent.extend(last.evictions)
            if last.cooling_until and last.cooling_until > datetime.now(UTC):
                self.cooling_until = last.cooling_until

    async def step(self) -> None:
        if self.cooling_until and self.cooling_until <= datetime.now(UTC):
            self.cooling_until = None
        if Feature.EVICTION not in self._reconciler.rules.active:
            self.pressure = Pressure()
        elif self.pressure.since or self._reconciler.over_memory_limit or self._gauge.has_news():
            await asyncio.gather(*map(self._remove, self._choose()))

    def _choose(self) -> list[_Victim]:
        policy = self._view.thresholds
        pods = {each.pod.uid: each for each in self._reconciler.pods.values() if not each.pod.is_production}
        self._progress = {uid: self._progress.get(uid) or _Progress() for uid in pods}
        load = self._gauge.read(pods)
        load = replace(load, tier_pods=[self._with_progress(e, pods[e.uid], load) for e in load.tier_pods])
        self.pressure = assess(load, policy, self.pressure, time.monotonic())
        victims = {
            each.victim.uid: _Victim(
                pods[each.victim.uid], each.shortage.reason, each.message, each.shortage.critical
            )
            for each in plan_evictions(load, self.pressure, policy)
        }
        over_limit = self._reconciler.over_memory_limit
        for each in load.tier_pods:
            if each.uid in over_limit and not (each.leaving or each.stuck):
                message = (
                    f"it uses {approximate_bytes(each.memory_bytes)}, more than its memory limit; raise that"
                )
                victims[each.uid] = _Victim(pods[each.uid], AgentReason.OVER_MEMORY_LIMIT, message, True)
        return list(victims.values())

    def _with_progress(self, measured: TierPod, running: RunningPod, load: Load) -> TierPod:
        pod, progress, now = running.pod, self._progress[measured.uid], time.time()
        if (running.deleted or pod.finished) and progress.leaves_by is None:
            progress.leaves_by = now
        deadline = min(progress.leaves_by or math.inf, pod.deleted_at or math.inf)
        if now > deadline + _TEARDOWN_SECONDS:
            return replace(measured, stuck=True)
        # A pod that is taking a longer grace than we allow is evicted again, which shortens it.
        grace = self._longest_grace(load.is_critical(self._view.thresholds))
        if deadline <= now + grace + _CLOCK_SLACK_SECONDS or now < progress.killed_until:
            return replace(measured, leaving=True)
        return replace(measured, blocked=True) if now < progress.blocked_until else measured

    def _longest_grace(self, critical: bool) -> int:
        longest = self._view.thresholds.evict_max_grace_seconds
        return min(longest, _CRITICAL_GRACE_SECONDS) if critical else longest

    async def _remove(self, victim: _Victim) -> None:
        pod = victim.running.pod
        progress = self._progress[pod.uid]
        # A grace of zero would drop the pod from the API while its containers still run.
        grace = max(min(victim.running.bound.grace_seconds, self._longest_grace(victim.critical)), 1)
        if self._api is None:
            log.info("would evict", pod=pod.key, reason=str(victim.reason), message=victim.message)
            progress.leaves_by = time.time() + grace
            return
        try:
            async with asyncio.timeout(_API_PATIENCE_SECONDS):
                how, outcome = "evicted", await evict(self._api, pod, grace)
                if outcome is Outcome.BLOCKED and victim.critical:
                    how, outcome = "deleted", await delete_pod(self._api, pod, grace)
        except (ApiError, TimeoutError) as error:
            log.warning("eviction failed", pod=pod.key, cause=str(error) or "timed out")
            if victim.critical:
                self._kill(victim)
            elif not isinstance(error, Unavailable | TimeoutError):
                self._pass_over(victim, f"the API server's refusal ({error})")
            return
        if outcome is Outcome.BLOCKED:
            self._pass_over(victim, "its disruption budget")
            return
        progress.leaves_by = time.time() + grace
        if outcome is Outcome.STARTED:
            despite = " despite its disruption budget" if how == "deleted" else ""
            self._record(victim, how, f"{how}{despite}, with {grace} s of grace")

    def _pass_over(self, victim: _Victim, obstacle: str) -> None:
        pod = victim.running.pod
        self._progress[pod.uid].blocked_until = time.time() + _BLOCKED_SECONDS
        message = f"{obstacle} keeps it here despite {victim.reason}; other pods go first"
        self._events.record(Subject.pod(pod), AgentReason.EVICTION_BLOCKED, message, warning=True)

    def _kill(self, victim: _Victim) -> None:
        """The pod stays bound, and the kubelet restarts its containers after a back-off."""
        self._progress[victim.running.pod.uid].killed_until = time.time() + _KILL_SETTLE_SECONDS
        try:
            for cgroup in victim.running.named:
                self._host.processes.kill(cgroup)
        except PermissionError:
            log.error("cannot kill; the agent needs CAP_KILL", pod=victim.running.pod.key)
        else:
            self._record(victim, "killed", "its containers were killed, as the API server would not evict it")

    def _record(self, victim: _Victim, how: str, action: str) -> None:
        pod, now = victim.running.pod, datetime.now(UTC)
        message = f"{action}: {victim.message}"
        EVICTIONS.labels(victim.reason, pod.tier, how).inc()
        self._events.record(Subject.pod(pod), victim.reason, message, warning=True)
        self.recent.append(EvictionReport(pod.uid, pod.namespace, pod.name, now, victim.reason, message))
        self.cooling_until = now + timedelta(seconds=self._view.thresholds.evict_cool_down_seconds)

"""Writes the NodeReport: on a heartbeat, and at once when there is news that changes what may be placed."""

import contextlib
import math
import random
import time
from datetime import UTC, datetime

import structlog

from agent.reporting.status import Status
from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError, Unreadable
from sublet.cluster.reports import read_report, write_report
from sublet.model.report import NodeUsage, ReportStatus, Sample, Usage, pack_pods

log = structlog.get_logger()

_SUPPRESSION_NEWS_SECONDS = 15  # it can come and go every few seconds, and changes no placement
_RETRY_SECONDS = (1, 5)


class Reporter:
    def __init__(self, api: Api, status: Status) -> None:
        self._api, self._status = api, status
        self._resumed = False
        self._reported_news: object = None
        self._suppressed = False
        self._reported_at = self._retry_at = -math.inf
        self._jitter = 1.0
        self._cpu_used = dict.fromkeys(NodeUsage.__struct_fields__, 0.0)  # millicore seconds, unreported
        self._seconds = 0.0

    def observe(self, sample: Sample) -> None:
        self._seconds += sample.seconds
        for name in self._cpu_used:
            self._cpu_used[name] += getattr(sample.usage, name).cpu_milli * sample.seconds

    async def step(self) -> None:
        status, now = self._status, time.monotonic()
        if status.meter.latest is None or now < self._retry_at:
            return
        try:
            if not self._resumed:
                await self._resume()
            if self._is_due(now):
                await self._report(status.meter.latest, now)
        except ApiError as error:
            log.warning("report not written", cause=str(error))
            self._retry_at = time.monotonic() + random.uniform(*_RETRY_SECONDS)

    async def _resume(self) -> None:
        with contextlib.suppress(Unreadable):  # another version's, which is simply replaced
            if last := await read_report(self._api, self._status.view.node_name):
                self._status.evictor.resume(last)
        self._resumed = True

    def _news(self) -> object:
        """The parts of the report that cannot wait for the heartbeat."""
        status, evictor = self._status, self._status.evictor
        closed_by = evictor.pressure.reasons, evictor.cooling_until
        return status.reconciler.phase, closed_by, status.features(), status.problems()

    def _is_due(self, now: float) -> bool:
        status, age = self._status, now - self._reported_at
        suppression_changed = self._suppressed != (status.suppressor.report is not None)
        return (
            self._news() != self._reported_news
            or status.history.surprised
            or age >= self._jitter * status.view.colocation.metric_report_interval_seconds
            or (suppression_changed and age >= _SUPPRESSION_NEWS_SECONDS)
        )

    async def _report(self, sample: Sample, now: float) -> None:
        status, news = self._status, self._news()
        layout, evictor = status.host.layout, status.evictor
        report = ReportStatus(
            sampled_at=datetime.fromtimestamp(sample.taken_at, UTC),
            phase=status.reconciler.phase,
            usage=self._take_usage(sample),
            hot=evictor.pressure.reasons,
            cooling_until=evictor.cooling_until,
            suppression=status.suppressor.report,
            packed_pods=pack_pods(status.pod_reports()),
            evictions=tuple(evictor.recent),
            host=f"cgroup v{layout.version}, {layout.driver}",
            static_cpu_manager=status.reconciler.cpusets.obstacle is not None,
            features=status.features(),
            problems=status.problems(),
            history=status.history.summary(),
        )
        self._reported_news = None  # so that a failed write is tried again, whatever prompted it
        await write_report(self._api, status.view.node, report)
        self._reported_news, self._reported_at = news, now
        self._suppressed = report.suppression is not None
        # Agents that were started together drift apart.
        self._jitter = random.uniform(0.9, 1)

    def _take_usage(self, latest: Sample) -> NodeUsage:
        """The mean CPU since the last call, with the latest memory."""
        if not self._seconds:
            return latest.usage
        means = {
            name: Usage(round(used / self._seconds), getattr(latest.usage, name).memory_bytes)
            for name, used in self._cpu_used.items()
        }
        self._cpu_used, self._seconds = dict.fromkeys(self._cpu_used, 0.0), 0.0
        return NodeUsage(**means)

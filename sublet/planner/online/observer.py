"""Follows one objective's traces and rates from pass to pass."""

import os
from collections import defaultdict, deque

import numpy as np

from sublet.cluster.prometheus import Prometheus
from sublet.model.durations import format_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.objective import RequestSpec
from sublet.planner.models.load import Series
from sublet.planner.online.messages import Question
from sublet.planner.online.store import TraceStore
from sublet.planner.queries import Queries
from sublet.planner.traces.jaeger import Jaeger
from sublet.planner.traces.requests import Request, TypeKey, requests_of
from sublet.planner.traces.spans import Span

_TRACES_PER_SEARCH = 300
_BACKFILL_SLICES = 24
_ARRIVAL_WINDOWS = 0.25  # spans reach Jaeger late, so the newest traces are left for the next pass
_RECENT_WINDOWS = 5  # traces older than this many windows say nothing about now
_FEWEST_OBSERVED, _ENOUGH_OBSERVED, _MOST_OBSERVED = 20, 200, 1000


class Observer:
    def __init__(self) -> None:
        self.store = TraceStore()
        self.rates: dict[TypeKey, float] = {}  # at present
        self.places: list[str] = []  # the nodes and pods that the latest calls ran on
        self._latencies: dict[TypeKey, deque[tuple[float, float]]] = defaultdict(  # each with its time
            lambda: deque(maxlen=_MOST_OBSERVED)
        )
        self._read_until: float | None = None

    async def read(self, question: Question) -> None:
        """Take in what is new since the last pass."""
        settings, now = question.settings, question.now
        start = max(self._read_until or 0, now - settings.lookback_seconds)
        end = max(now - _ARRIVAL_WINDOWS * settings.window_seconds, start)
        spans, rates = await self._fetch(question, start, end)
        requests = [
            each for each in requests_of(spans) if start < each.time <= end and _belongs(each, question)
        ]
        self._read_until = end
        self.store.add_rates(rates, now)
        self.store.add_requests(requests, question.utilisation, now)
        self.places = sorted(
            {call.process.place for each in requests[-_TRACES_PER_SEARCH:] for call in each.calls}
        )
        # The last sample holds from a little over half a window ago.
        fresh = now - settings.window_seconds
        self.rates = {key: float(each.values[-1]) for key, each in rates.items() if each.times[-1] > fresh}
        objectives = {each.key: each.latency_ms for each in question.spec.requests}
        for each in requests:
            # A quick failure is no sign of spare replicas; a slow one may be a timeout for want of them.
            if each.key in objectives and not (each.failed and each.latency_ms <= objectives[each.key]):
                self._latencies[each.key].append((each.time, each.latency_ms))

    def observed_ms(self, request: RequestSpec, question: Question) -> float | None:
        """The percentile over the last window, or over longer if that holds few traces."""
        window = question.settings.window_seconds
        what = f"{quoted(request.operation)} at {quoted(request.service)}"
        if request.key not in self.rates:
            raise SubletError(f"Prometheus has no present rate of {what}; check the names, and rateQuery")
        times, latencies = np.array(self._latencies[request.key]).reshape(-1, 2).T
        ages = question.now - times
        recent = ages <= _RECENT_WINDOWS * window
        if not recent.any():
            raise SubletError(
                f"Jaeger has no trace of {what} from the last {format_duration(_RECENT_WINDOWS * window)}; "
                "check the names, and that it is sampled"
            )
        chosen = latencies[recent][-max(int((ages <= window).sum()), _ENOUGH_OBSERVED) :]
        if len(chosen) < _FEWEST_OBSERVED:
            return None
        return float(np.percentile(chosen, question.spec.percentile))

    async def _fetch(
        self, question: Question, start: float, end: float
    ) -> tuple[list[Span], dict[TypeKey, Series]]:
        settings = question.settings
        if not settings.jaeger_url or not settings.prometheus_url:
            raise SubletError(
                "the operator has not set jaegerUrl and prometheusUrl in latency-planner-config"
            )
        spans: list[Span] = []
        rates: dict[TypeKey, Series] = {}
        prometheus = Prometheus(settings.prometheus_url, os.environ.get("PROMETHEUS_TOKEN"))
        async with Jaeger(settings.jaeger_url) as jaeger, prometheus:
            queries = Queries(prometheus, settings.window_seconds, question.namespace)
            for service in {request.service for request in question.spec.requests}:
                rates |= await queries.rates(settings.rate_query, service, start, question.now)
                if self._read_until is None:
                    spans += await jaeger.sample(service, start, end, _BACKFILL_SLICES, _TRACES_PER_SEARCH)
                else:
                    spans += await jaeger.search(service, start, end, _TRACES_PER_SEARCH)
        return spans, rates


def _belongs(request: Request, question: Question) -> bool:
    """Jaeger is shared, and another namespace's service of the same name is not this objective's to see."""
    return request.calls[0].process.namespace in ("", question.namespace)

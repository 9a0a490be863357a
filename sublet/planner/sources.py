"""Gathers what one offline plan is made from: files, a live Jaeger, and Prometheus."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sublet.model.errors import SubletError
from sublet.planner.models.load import Readings, Series
from sublet.planner.traces.files import read_spans
from sublet.planner.traces.requests import Request, TypeKey, requests_of
from sublet.planner.traces.spans import Span

_SLICES, _TRACES_PER_SLICE = 40, 1000
_ARRIVAL_S = 2  # the newest traces are still missing spans
_MOST_ENTRY_SERVICES = 20


@dataclass(frozen=True, slots=True)
class Sources:
    files: Sequence[Path]
    jaeger_url: str | None
    services: Sequence[str]
    since_s: float
    prometheus_url: str | None
    prometheus_token: str | None
    rate_query: str
    cpu_query: str
    memory_query: str
    window_s: int

    async def read(self) -> tuple[list[Request], Readings]:
        if not self.files and not self.jaeger_url:
            raise SubletError("give trace files, or --jaeger URL with --service NAME")
        if self.services and not self.jaeger_url:
            raise SubletError("--service says what to ask Jaeger about; add --jaeger URL, or leave it out")
        requests = requests_of([*read_spans(self.files), *await self._live_spans()])
        if not requests:
            raise SubletError("no trace of a request was found; check the files, or --service and --since")
        return requests, await self._readings(requests)

    async def _live_spans(self) -> list[Span]:
        if not self.jaeger_url:
            return []
        if not self.services:
            raise SubletError("--jaeger needs --service NAME, the service where requests enter")
        # Imported late, as Prometheus is: loading the HTTP client takes as long as making a plan.
        from sublet.planner.traces.jaeger import Jaeger

        end, spans = time.time() - _ARRIVAL_S, []
        async with Jaeger(self.jaeger_url) as jaeger:
            for service in self.services:
                spans += await jaeger.sample(
                    service, max(end - self.since_s, 0), end, _SLICES, _TRACES_PER_SLICE
                )
        return spans

    async def _readings(self, requests: list[Request]) -> Readings:
        if not self.prometheus_url:
            return Readings()
        from sublet.cluster.prometheus import Prometheus
        from sublet.planner.queries import Queries

        rates: dict[TypeKey, Series] = {}
        entry_services = Counter(request.service for request in requests)
        start, end = requests[0].time, min(requests[-1].time + self.window_s / 2, time.time())
        async with Prometheus(self.prometheus_url, self.prometheus_token) as prometheus:
            queries = Queries(prometheus, self.window_s)
            for service, _ in entry_services.most_common(_MOST_ENTRY_SERVICES):
                rates |= await queries.rates(self.rate_query, service, start, end)
            cpu = await queries.utilisation(self.cpu_query, start, end)
            memory = await queries.utilisation(self.memory_query, start, end)
        if not (rates or cpu or memory):
            raise SubletError(
                "Prometheus has no rates and no utilisation for the time of the traces; check --rate-query"
            )
        return Readings(rates, cpu, memory)

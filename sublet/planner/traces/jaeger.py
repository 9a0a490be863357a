"""Traces from a live Jaeger, through the API that its own UI uses."""

import numpy as np

from sublet.cluster.monitoring import MonitoringClient
from sublet.model.errors import SubletError
from sublet.planner.traces.formats import decode_spans
from sublet.planner.traces.spans import Span

_NARROWING = 4
_NARROWEST_SLICE_S = 0.01


class Jaeger(MonitoringClient):
    server, example_url = "Jaeger", "http://localhost:16686"
    max_answer_bytes, remedy_if_too_large = 256 * 2**20, "plan from files"

    async def search(self, service: str, start: float, end: float, limit: int) -> list[Span]:
        """The spans of up to `limit` traces that reach a service between two Unix times."""
        query = {
            "service": service,
            "start": str(int(start * 1e6)),
            "end": str(int(end * 1e6)),
            "limit": str(limit),
        }
        status, body = await self._request("/api/traces", query=query)
        if status >= 400:
            raise SubletError(
                f"Jaeger at {self.address} gave HTTP {status}; check the URL and its credentials"
            )
        return decode_spans(bytes(body), f"the answer of {self.address}")

    async def sample(self, service: str, start: float, end: float, slices: int, limit: int) -> list[Span]:
        """Every trace in evenly spread slices of the time, each made short enough to hold fewer than `limit`.

        A search that hits its limit leaves traces out, and rates counted from it would be too low.
        """
        spans, whole = [], (end - start) / slices
        width = whole
        for slice_end in np.linspace(start + whole, end, slices).tolist():
            while True:
                found = await self.search(service, slice_end - width, slice_end, limit)
                traces = len({span.trace_id for span in found})
                if traces < limit or width < _NARROWEST_SLICE_S:
                    break
                width /= _NARROWING
            spans += found
            if traces < limit / _NARROWING / 2:
                width = min(width * _NARROWING, whole)
        return spans

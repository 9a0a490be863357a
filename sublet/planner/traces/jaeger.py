"""Traces from a live Jaeger, through the API that its own UI uses."""

from typing import Self

import aiohttp
import numpy as np

from sublet.cluster.addresses import Address
from sublet.model.errors import SubletError
from sublet.planner.traces.formats import decode_spans
from sublet.planner.traces.spans import Span

MAX_ANSWER_BYTES = 256 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10)
_NARROWING = 4
_NARROWEST_SLICE_S = 0.01


class Jaeger:
    """The URL may hold a path prefix, and `user:password@` for basic authentication."""

    def __init__(self, url: str) -> None:
        self._address = Address.parse(url, "Jaeger", "http://localhost:16686")

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def search(self, service: str, start: float, end: float, limit: int) -> list[Span]:
        """The spans of up to `limit` traces that reach a service between two Unix times."""
        query = {
            "service": service,
            "start": str(int(start * 1e6)),
            "end": str(int(end * 1e6)),
            "limit": str(limit),
        }
        shown, body = self._address.shown, bytearray()
        try:
            async with self._session.get(f"{self._address.url}/api/traces", params=query) as response:
                if not response.ok:
                    raise SubletError(
                        f"Jaeger at {shown} gave HTTP {response.status}; check the URL and its credentials"
                    )
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise SubletError(
                            f"{shown} sent over {MAX_ANSWER_BYTES >> 20} MiB at once; plan from files"
                        )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SubletError(
                f"cannot reach Jaeger at {shown} ({type(error).__name__}); check the URL"
            ) from error
        return decode_spans(bytes(body), f"the answer of {shown}")

    async def survey(self, service: str, start: float, end: float, slices: int, limit: int) -> list[Span]:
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

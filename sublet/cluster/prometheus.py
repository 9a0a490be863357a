"""Queries to Prometheus, or to anything that speaks its HTTP API.

async with Prometheus(url) as prometheus:
    series = await prometheus.query_range("up", start, end, step_s=60)
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import aiohttp
import msgspec
import numpy as np
from numpy.typing import NDArray

from sublet.cluster.addresses import Address
from sublet.model.errors import SubletError, quoted

MAX_ANSWER_BYTES = 512 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=10)


class PrometheusError(SubletError):
    """The server is out of reach, or refused the query."""


@dataclass(frozen=True, slots=True)
class TimeSeries:
    labels: Mapping[str, str]
    times: NDArray[np.float64]  # Unix seconds; an instant query gives one
    values: NDArray[np.float64]  # may hold NaN and infinities


class _Result(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float] | None = None
    values: list[tuple[float, float]] = msgspec.field(default_factory=list)


class _Data(msgspec.Struct):
    result: list[_Result]


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""


def string_literal(text: str) -> str:
    """`text` as a PromQL string, quotes included: `f"up{{job={string_literal(job)}}}"`."""
    return json.dumps(text, ensure_ascii=False)


class Prometheus:
    """The URL may hold a path prefix, and `user:password@` for basic authentication."""

    def __init__(self, url: str, token: str | None = None) -> None:
        address = Address.parse(url, "Prometheus", "http://localhost:9090")
        if token and address.url != address.shown:
            raise PrometheusError("Prometheus is given both a token and a password; keep one")
        self._url, self.address = address.url, address.shown
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, headers=self._headers, trust_env=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def query(self, expression: str, at: float | None = None) -> list[TimeSeries]:
        """An instant vector, at a Unix time or now."""
        return await self._ask("query", {"query": expression} | ({} if at is None else {"time": str(at)}))

    async def query_range(self, expression: str, start: float, end: float, step_s: float) -> list[TimeSeries]:
        """Samples from `start` to `end`, both included. Prometheus allows 11,000 steps a query."""
        form = {"query": expression, "start": str(start), "end": str(end), "step": str(step_s)}
        return await self._ask("query_range", form)

    async def _ask(self, endpoint: str, form: Mapping[str, str]) -> list[TimeSeries]:
        status, body = await self._post(endpoint, form)
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)  # values come as strings
        except msgspec.DecodeError as error:
            remedy = "check the credentials" if status in (401, 403) else "check the URL"
            raise PrometheusError(
                f"{self.address} gave HTTP {status} and no time series; {remedy}"
            ) from error
        if answer.data is None:
            raise PrometheusError(f"{self.address} refused {quoted(form['query'], 200)}: {answer.error}")
        return [_time_series(result) for result in answer.data.result]

    async def _post(self, endpoint: str, form: Mapping[str, str]) -> tuple[int, bytearray]:
        body = bytearray()
        try:
            async with self._session.post(f"{self._url}/api/v1/{endpoint}", data=form) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise PrometheusError(
                            f"{self.address} sent over {MAX_ANSWER_BYTES >> 20} MiB; ask for fewer series"
                        )
                return response.status, body
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise PrometheusError(
                f"cannot reach Prometheus at {self.address} ({cause}); check the URL"
            ) from error


def _time_series(result: _Result) -> TimeSeries:
    samples = result.values if result.value is None else [result.value]
    times, values = np.array(samples, np.float64).reshape(-1, 2).T
    return TimeSeries(result.metric, times, values)

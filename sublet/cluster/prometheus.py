"""Queries to Prometheus, or to anything that speaks its HTTP API.

async with Prometheus(url) as prometheus:
    series = await prometheus.query_range("up", start, end, step_s=60)
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from sublet.cluster.monitoring import MonitoringClient
from sublet.model.errors import SubletError, quoted


@dataclass(frozen=True, slots=True)
class TimeSeries:
    labels: Mapping[str, str]
    times: NDArray[np.float64]  # Unix seconds
    values: NDArray[np.float64]  # may hold NaN and infinities


class _Result(msgspec.Struct):
    metric: dict[str, str]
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


class Prometheus(MonitoringClient):
    server, example_url = "Prometheus", "http://localhost:9090"
    max_answer_bytes, remedy_if_too_large = 512 * 2**20, "ask for fewer series"

    async def query_range(self, expression: str, start: float, end: float, step_s: float) -> list[TimeSeries]:
        """Samples from `start` to `end`, both included. Prometheus allows 11,000 steps a query."""
        form = {"query": expression, "start": str(start), "end": str(end), "step": str(step_s)}
        status, body = await self._request("/api/v1/query_range", form=form)
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)  # values come as strings
        except msgspec.DecodeError as error:
            remedy = "check the credentials" if status in (401, 403) else "check the URL"
            raise SubletError(f"{self.address} gave HTTP {status} and no time series; {remedy}") from error
        if answer.data is None:
            raise SubletError(f"{self.address} refused {quoted(expression, 200)}: {answer.error}")
        return [
            TimeSeries(each.metric, *np.array(each.values, np.float64).reshape(-1, 2).T)
            for each in answer.data.result
        ]

"""Request rates and node utilisation from Prometheus."""

import math
from string import Template

import numpy as np

from sublet.cluster.prometheus import Prometheus, TimeSeries, string_literal
from sublet.model.errors import SubletError, quoted
from sublet.planner.models.load import Series
from sublet.planner.traces.requests import TypeKey

_MOST_RATE_STEPS = 10_000
_MOST_NODE_STEPS = 300


class Queries:
    """Queries may hold `$window`, and `$service` and `$namespace`, which become quoted strings."""

    def __init__(self, prometheus: Prometheus, window_s: int, namespace: str = "") -> None:
        self._prometheus, self._window_s, self._namespace = prometheus, window_s, namespace

    async def rates(self, query: str, service: str, start: float, end: float) -> dict[TypeKey, Series]:
        """Requests per second at an entry service, by that service and operation."""
        found = await self._read(query, service, start, end, _MOST_RATE_STEPS, ("span_name", "operation"))
        return {(service, operation): series for operation, series in found.items()}

    async def utilisation(self, query: str, start: float, end: float) -> dict[str, Series]:
        return await self._read(query, "", start, end, _MOST_NODE_STEPS, ("node", "instance"))

    async def _read(
        self, query: str, service: str, start: float, end: float, most_steps: int, labels: tuple[str, str]
    ) -> dict[str, Series]:
        expression = Template(query).safe_substitute(
            service=string_literal(service),
            namespace=string_literal(self._namespace),
            window=f"{self._window_s}s",
        )
        step = max(self._window_s / 4, (end - start) / most_steps)
        first = end - math.floor((end - start) / step) * step  # so that the last sample is the freshest
        found = {}
        for each in await self._prometheus.query_range(expression, first, end + 0.01, round(step, 3)):
            known = np.isfinite(each.values)
            if (name := _name(each, labels, query)) in found:
                raise SubletError(
                    f"{quoted(query)} gives several series for {quoted(name)}; sum by {labels[0]}"
                )
            if known.any():
                # A sample describes the window before it, so it holds around that window's middle.
                found[name] = Series(
                    each.times[known] - (self._window_s + step) / 2, each.values[known].clip(0)
                )
        return found


def _name(series: TimeSeries, labels: tuple[str, str], query: str) -> str:
    for label in labels:
        if label in series.labels:
            return series.labels[label]
    raise SubletError(
        f"{quoted(query)} gives a series with no {' or '.join(labels)} label; sum by one of them"
    )

"""Requests sorted into request types, each with its rate over time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats
from sublet.planner.models.load import Readings, Series, counted_rate, resumptions
from sublet.planner.traces.requests import Request, TypeKey

MAX_REQUEST_TYPES = 200


@dataclass(frozen=True, slots=True)
class Traffic:
    """The traced requests of one type."""

    name: str
    requests: list[Request]
    rate: Series
    rate_source: str
    peak_rate: float
    latencies: Floats

    @property
    def key(self) -> TypeKey:
        return self.requests[0].key


def sort_traffic(requests: Sequence[Request], readings: Readings) -> list[Traffic]:
    """The commonest request types, commonest first, from requests in time order.

    A type is named after its entry operation, and after the entry service too if two services share the name.
    """
    groups = defaultdict(list)
    for request in requests:
        groups[request.key].append(request)
    commonest = sorted(groups, key=lambda key: -len(groups[key]))[:MAX_REQUEST_TYPES]
    namesakes = Counter(operation for _, operation in commonest)
    breaks = resumptions(np.array([request.time for request in requests]))
    return [
        _traffic(key[1] if namesakes[key[1]] == 1 else ": ".join(key), groups[key], readings, breaks)
        for key in commonest
    ]


def _traffic(name: str, requests: list[Request], readings: Readings, breaks: Floats) -> Traffic:
    times = np.array([request.time for request in requests])
    if (key := requests[0].key) in readings.rates:
        rate, source = readings.rates[key], "Prometheus"
    else:
        sampling = np.array([readings.sampling or request.sampling for request in requests])
        rate = counted_rate(times, 1 / sampling, breaks)
        source = (
            "traces, taken as unsampled"
            if sampling.min() == 1
            else f"traces, sampled at {sampling.mean():.3g}"
        )
        if not rate.values.any():
            source = "nothing: too few traces"
    latencies = np.array([request.latency_ms for request in requests])
    return Traffic(name, requests, rate, source, float(np.quantile(rate.at(times), 0.95)), latencies)

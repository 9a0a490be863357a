"""Learns an application from its traffic: a curve for each microservice and a graph for each request type."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats, Ints, split_by
from sublet.planner.models.curve import SHORTEST_LATENCY_MS, Fit, fit_curve, group_calls
from sublet.planner.models.graph import Graph, vote_graph
from sublet.planner.models.load import Readings, counted_replicas, utilisation_by_call
from sublet.planner.models.traffic import Traffic
from sublet.planner.traces.spans import Process

FEWEST_TRACES = 100
_MOST_TRACES_KEPT = 6000
_LATEST_CALLS = 200
_INCIDENT = 2.5  # times the curve; a window this slow is not replayed as if the load had caused it


@dataclass(frozen=True, slots=True)
class Microservice:
    name: str
    fit: Fit
    own_ms: float  # the percentile over all calls
    gap_ms: float
    replicas: int  # when last seen
    utilisation: Floats  # of its nodes' CPU and memory, when last seen


@dataclass(frozen=True, slots=True)
class RelativeTraces:
    """Real requests with the load taken out: each call's latency as a share of what its curve expected.

    Percentiles do not add. Scaling these requests to a plan and combining them along the graph keeps what a
    sum would lose: slow calls that coincide, and branches that only some requests take.
    """

    shares: Floats  # by stage and request; 0 where the request did not go
    stretch: Floats  # by request: its real latency over what the graph makes of its calls
    strain: Floats  # by request, ascending: the sum of what the curves expected; higher in busy times


@dataclass(frozen=True, slots=True)
class RequestType:
    name: str
    traces: int
    peak_rate: float
    calls: Mapping[str, float]  # per request, by microservice, awaited or not
    graph: Graph | None  # None with too few traces to predict from
    relative: RelativeTraces | None


@dataclass(frozen=True, slots=True)
class Application:
    percentile: float
    microservices: Mapping[str, Microservice]
    request_types: Mapping[str, RequestType]


class _Calls:
    """Every call of every request, as columns."""

    def __init__(self, traffic: Sequence[Traffic]) -> None:
        requests = [request for each in traffic for request in each.requests]
        calls = [call for request in requests for call in request.calls]
        lengths = np.array([len(request.calls) for request in requests])
        numbers: dict[Process, int] = {}
        self.process = np.array([numbers.setdefault(call.process, len(numbers)) for call in calls])
        self.processes = list(numbers)
        self.own = np.array([call.own_us for call in calls]) / 1000
        self.gap = np.array([call.gap_us for call in calls]) / 1000
        self.time = np.repeat([request.time for request in requests], lengths)
        self.first = np.cumsum(lengths) - lengths  # by request
        self.trusted = np.repeat(np.concatenate([_trusted(each) for each in traffic]), lengths)
        self.tail = np.full(len(calls), np.nan)  # the percentile that each call's curve expects of it

    def number(self, attribute: str) -> tuple[list[str], Ints]:
        """The values of a process attribute, and for each call the index of its value."""
        values, rows = np.unique([getattr(each, attribute) for each in self.processes], return_inverse=True)
        return values.tolist(), rows[self.process]


def _trusted(traffic: Traffic) -> list[bool]:
    """A lost span makes its caller look slow, so such traces are not timed, unless they are the rule."""
    whole = [request.whole for request in traffic.requests]
    return whole if 2 * sum(whole) > len(whole) else [not request.failed for request in traffic.requests]


def learn(traffic: Sequence[Traffic], readings: Readings, percentile: float) -> Application:
    calls = _Calls(traffic)
    fan_outs = [_calls_per_request(each) for each in traffic]
    microservices = _fit_microservices(calls, list(zip(traffic, fan_outs, strict=True)), readings, percentile)
    request_types = {}
    firsts = np.split(calls.first, np.cumsum([len(each.requests) for each in traffic])[:-1])
    for each, fan_out, first in zip(traffic, fan_outs, firsts, strict=True):
        usable = np.flatnonzero(calls.trusted[first] & (each.rate.at(calls.time[first]) > 0))
        graph, relative = (
            _relative_traces(each, usable, first, calls) if len(usable) >= FEWEST_TRACES else (None, None)
        )
        known = {name: count for name, count in fan_out.items() if name in microservices}
        request_types[each.name] = RequestType(each.name, len(usable), each.peak_rate, known, graph, relative)
    return Application(percentile, microservices, request_types)


def _calls_per_request(traffic: Traffic) -> dict[str, float]:
    counts = Counter(call.process.service for request in traffic.requests for call in request.calls)
    return {name: count / len(traffic.requests) for name, count in counts.items()}


def _fit_microservices(
    calls: _Calls, callers: list[tuple[Traffic, dict[str, float]]], readings: Readings, percentile: float
) -> dict[str, Microservice]:
    names, services = calls.number("service")
    nodes, node_rows = calls.number("place")
    _, instances = calls.number("instance")
    utilisation = np.column_stack(
        [
            utilisation_by_call(by_node, nodes, node_rows, calls.time)
            for by_node in (readings.cpu, readings.memory)
        ]
    )
    ordered = np.lexsort((calls.time, services))
    microservices = {}
    for name, rows in zip(names, split_by(services, ordered), strict=True):
        told = readings.replicas.get(name)
        replicas = np.full(len(rows), told) if told else counted_replicas(instances[rows])
        rates = sum(
            each.rate.at(calls.time[rows]) * fan_out[name] for each, fan_out in callers if name in fan_out
        )
        loads = rates / replicas
        timed = calls.trusted[rows] & (loads > 0)
        rows, loads = rows[timed], loads[timed]
        if not len(rows):
            continue
        windows, window_of = group_calls(
            loads, utilisation[rows], calls.own[rows] + calls.gap[rows], percentile
        )
        fit = fit_curve(windows)
        expected = fit.curve.latency(loads, utilisation[rows])
        seen = np.where(window_of >= 0, windows.latencies[window_of], 0)
        calls.tail[rows] = np.maximum(
            np.where(seen > _INCIDENT * expected, seen, expected), SHORTEST_LATENCY_MS
        )
        own, gap = np.percentile([calls.own[rows], calls.gap[rows]], percentile, axis=1).tolist()
        latest = utilisation[rows[-_LATEST_CALLS:]].mean(axis=0)
        microservices[name] = Microservice(name, fit, own, gap, int(replicas[-1]), latest)
    return microservices


def _relative_traces(
    traffic: Traffic, usable: Ints, first: Ints, calls: _Calls
) -> tuple[Graph, RelativeTraces]:
    chosen = usable[np.linspace(0, len(usable) - 1, min(len(usable), _MOST_TRACES_KEPT)).astype(np.intp)]
    graph, offsets = vote_graph([traffic.requests[index] for index in chosen])
    rows = first[chosen] + offsets
    latencies = np.where(offsets >= 0, calls.own[rows] + calls.gap[rows], 0)
    tails = np.where(offsets >= 0, calls.tail[rows], np.nan)
    shares = np.nan_to_num(latencies / tails)
    stretch = traffic.latencies[chosen] / np.maximum(graph.end_to_end(latencies * (shares > 0)), 1e-3)
    # A stage that a request skipped counts as usual, or the graph a request took would pass for strain.
    usual = np.nansum(tails, axis=1) / np.maximum((~np.isnan(tails)).sum(axis=1), 1)
    strain = np.where(np.isnan(tails), usual[:, None], tails).sum(axis=0)
    # Blurred, so that a prediction draws on all the times that were much alike, not on one stretch of them.
    strain *= np.random.default_rng(0).uniform(0.97, 1.03, len(strain))
    order = np.argsort(strain)
    return graph, RelativeTraces(np.ascontiguousarray(shares[:, order]), stretch[order], strain[order])

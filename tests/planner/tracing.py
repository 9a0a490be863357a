"""Builders of spans and of traffic."""

import json
from collections import defaultdict
from functools import cache

import numpy as np

from benchmarks.queueing import Microservice, Run
from sublet.planner.models.application import learn
from sublet.planner.models.load import Readings
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.traces.requests import requests_of
from sublet.planner.traces.spans import Kind, Process, Span

TYPES = ("browse", "buy")


def span(name, parent, start_ms, end_ms, *, service=None, trace="t", kind=Kind.UNSPECIFIED, **fields):
    times = round(start_ms * 1000), round(end_ms * 1000)
    return Span(trace, name, parent, Process(service or name), name, *times, kind, **fields)


def learnt(spans, readings=None):
    readings = readings or Readings()
    return learn(sort_traffic(requests_of(spans), readings), readings, 95)


def shop():
    """Both request types end at `store`; browsing also asks two services in parallel, and buying is slow."""
    search, ads = Microservice("search", 4, 0.5, 1, ("browse",)), Microservice("ads", 2, 0.5, 3, ("browse",))
    payment, store = Microservice("payment", 3, 0.5, 20, ("buy",)), Microservice("store", 10, 0.5, 1, TYPES)
    return Microservice("front", 1, 0.3, 0.5, TYPES, [[search, ads], [payment], [store]])


@cache
def shop_spans():
    """Five loads, at the highest of which every microservice is 75 to 80% busy."""
    rng, spans = np.random.default_rng(1), []
    replicas = {"front": 1, "search": 2, "ads": 1, "payment": 2, "store": 10}
    for period, rate in enumerate((50, 140, 230, 320, 400)):
        spans += Run(rng, shop(), dict.fromkeys(TYPES, rate), replicas, 20_000).spans(1000 * period, 0.06)
    return spans


@cache
def shop_application():
    return learnt(shop_spans())


def as_jaeger(spans):
    traces = defaultdict(lambda: {"spans": [], "processes": {}})
    for each in spans:
        trace, process = traces[each.trace_id], f"{each.process.service}/{each.process.instance}"
        tags = {
            "span.kind": each.kind.name.lower(),
            "sampler.type": "probabilistic",
            "sampler.param": each.sampling,
        }
        reference = {"refType": "CHILD_OF", "traceID": each.trace_id, "spanID": each.parent_id}
        trace["processes"][process] = {
            "serviceName": each.process.service,
            "tags": [{"key": "hostname", "value": each.process.instance}],
        }
        trace["spans"].append(
            {
                "traceID": each.trace_id,
                "spanID": each.id,
                "processID": process,
                "operationName": each.operation,
                "references": [reference] if each.parent_id else [],
                "startTime": each.start_us,
                "duration": each.end_us - each.start_us,
                "tags": [{"key": key, "value": value} for key, value in tags.items()],
            }
        )
    return json.dumps({"data": list(traces.values())})


def as_otlp(spans):
    """One document a line and a span, as a collector's file exporter may write them."""
    lines = []
    for each in spans:
        names = {"service.name": each.process.service, "k8s.pod.name": each.process.instance}
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in names.items()]
        body = {
            "traceId": each.trace_id,
            "spanId": each.id,
            "parentSpanId": each.parent_id,
            "name": each.operation,
            "kind": each.kind,
            "startTimeUnixNano": str(each.start_us * 1000),
            "endTimeUnixNano": each.end_us * 1000,
        }
        group = {"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [body]}]}
        lines.append(json.dumps({"resourceSpans": [group]}))
    return "\n".join(lines)

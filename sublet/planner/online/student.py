"""Follows one objective's traces and rates, keeps its models fitted, and plans from them."""

import math
import os
from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from sublet.cluster.prometheus import Prometheus
from sublet.model.durations import format_duration, parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.objective import RequestSpec, Sensitivity
from sublet.planner.metrics import Metrics
from sublet.planner.models.application import Application, Microservice, learn
from sublet.planner.models.load import Series
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.online.memory import Memory
from sublet.planner.online.messages import Advice, Observation, Question
from sublet.planner.plans.brief import Bounds, Brief, MicroservicePlan
from sublet.planner.plans.planner import make_plan
from sublet.planner.plans.prediction import Demand, Predictor
from sublet.planner.traces.jaeger import Jaeger
from sublet.planner.traces.requests import Request, requests_of

_TRACES_PER_SEARCH = 300
_BACKFILL_SLICES = 24
_ARRIVAL_WINDOWS = 0.25  # spans reach Jaeger late, so the newest traces are left for the next pass
_RECENT_WINDOWS = 5  # traces older than this many windows say nothing about now
_PASSES_PER_FIT = 20
_FEWEST_OBSERVED, _ENOUGH_OBSERVED = 20, 200
_PROBE = 0.75  # of the lowest load seen

_Key = tuple[str, str]


class Student:
    def __init__(self) -> None:
        self._memory = Memory()
        self._recent: dict[_Key, deque[tuple[float, float]]] = defaultdict(lambda: deque(maxlen=1000))
        self._places: list[str] = []
        self._read_until: float | None = None
        self._application: Application | None = None
        self._names: dict[_Key, str] = {}
        self._passes_until_fit = 0

    async def advise(self, question: Question) -> Advice:
        """Raises `SubletError` where data is missing."""
        rates = await self._read(question)
        observed = [self._observed(request, question, rates) for request in question.spec.requests]
        slow = any(
            seen and seen > _objective_ms(each)
            for each, seen in zip(question.spec.requests, observed, strict=True)
        )
        application = self._fitted(question.spec.percentile, urgently=slow)
        # A pass that ends without a plan fits again.
        passes, self._passes_until_fit = self._passes_until_fit, 0
        brief = self._brief(question, application, rates)
        plan = make_plan(application, brief)
        self._passes_until_fit = passes - 1 if plan.met else 0

        demand, uncorrected = Demand(application, brief), replace(brief, corrections={})
        ready = np.array([question.ready.get(each.name) or each.replicas for each in demand.microservices])
        expected = [
            Predictor(application.request_types[name], demand, uncorrected, brief.priorities)
            .replay(ready)
            .latency
            for name in brief.objectives
        ]
        pairs = list(zip(demand.microservices, plan.microservices, strict=True))
        culprits = {request.floor_set_by for request in plan.requests if request.problem}
        return Advice(
            plan,
            [Observation(*pair) for pair in zip(observed, expected, strict=True)],
            {model.name: _sensitivity(model, planned) for model, planned in pairs},
            {model.name: _probe(model, planned) for model, planned in pairs if model.name in culprits},
            self._places,
        )

    async def _read(self, question: Question) -> dict[_Key, float]:
        """Takes in what is new, and returns the present rates."""
        settings, now = question.settings, question.now
        if not settings.jaeger_url or not settings.prometheus_url:
            raise SubletError(
                "the operator has not set jaegerUrl and prometheusUrl in latency-planner-config"
            )
        start = max(self._read_until or 0, now - settings.lookback_seconds)
        end = max(now - _ARRIVAL_WINDOWS * settings.window_seconds, start)
        spans = []
        rates: dict[_Key, Series] = {}
        prometheus = Prometheus(settings.prometheus_url, os.environ.get("PROMETHEUS_TOKEN"))
        async with Jaeger(settings.jaeger_url) as jaeger, prometheus:
            metrics = Metrics(prometheus, settings.window_seconds, question.namespace)
            for service in {request.service for request in question.spec.requests}:
                rates |= await metrics.rates(settings.rate_query, service, start, now)
                if self._read_until is None:
                    spans += await jaeger.survey(service, start, end, _BACKFILL_SLICES, _TRACES_PER_SEARCH)
                else:
                    spans += await jaeger.search(service, start, end, _TRACES_PER_SEARCH)
        requests = [
            each for each in requests_of(spans) if start < each.time <= end and _belongs(each, question)
        ]
        self._read_until = end
        self._memory.add_rates(rates, now)
        self._memory.add_requests(requests, question.hosts, now)
        self._places = sorted(
            {call.process.place for each in requests[-_TRACES_PER_SEARCH:] for call in each.calls}
        )
        wanted = {(each.service, each.operation): _objective_ms(each) for each in question.spec.requests}
        for each in requests:
            # A quick failure is no sign of spare replicas; a slow one may be a timeout for want of them.
            limit = wanted.get((each.service, each.operation))
            if limit is not None and not (each.failed and each.latency_ms <= limit):
                self._recent[each.service, each.operation].append((each.time, each.latency_ms))
        # The last sample holds from a little over half a window ago.
        return {
            key: float(each.values[-1])
            for key, each in rates.items()
            if each.times[-1] > now - settings.window_seconds
        }

    def _observed(self, request: RequestSpec, question: Question, rates: dict[_Key, float]) -> float | None:
        """The percentile over the last window, or over longer if that holds few traces."""
        key, window = (request.service, request.operation), question.settings.window_seconds
        what = f"{quoted(request.operation)} at {quoted(request.service)}"
        if key not in rates:
            raise SubletError(f"Prometheus has no present rate of {what}; check the names, and rateQuery")
        times, latencies = np.array(self._recent[key]).reshape(-1, 2).T
        ages = question.now - times
        recent = ages <= _RECENT_WINDOWS * window
        if not recent.any():
            raise SubletError(
                f"Jaeger has no trace of {what} from the last {format_duration(_RECENT_WINDOWS * window)}; "
                "check the names, and that it is sampled"
            )
        chosen = latencies[recent][-max(int((ages <= window).sum()), _ENOUGH_OBSERVED) :]
        return (
            float(np.percentile(chosen, question.spec.percentile))
            if len(chosen) >= _FEWEST_OBSERVED
            else None
        )

    def _fitted(self, percentile: float, *, urgently: bool) -> Application:
        stale = urgently or self._passes_until_fit <= 0
        if self._application is None or self._application.percentile != percentile or stale:
            requests, readings = self._memory.recall()
            traffic = sort_traffic(requests, readings)
            self._application = learn(traffic, readings, percentile)
            self._names = {each.key: each.name for each in traffic}
            self._passes_until_fit = _PASSES_PER_FIT
        return self._application

    def _brief(self, question: Question, application: Application, rates: dict[_Key, float]) -> Brief:
        spec = question.spec
        if unseen := [
            each.operation for each in spec.requests if (each.service, each.operation) not in self._names
        ]:
            raise SubletError(
                f"too few traces of {quoted(unseen[0])} are held to fit a model; sample more of them"
            )
        names = [self._names[request.service, request.operation] for request in spec.requests]
        # Once the objective names microservices, the others stay as they are.
        fixed = {
            name: each.replicas for name, each in application.microservices.items() if spec.microservices
        }
        bounds = {name: Bounds(count, count) for name, count in fixed.items()}
        bounds |= {each.name: Bounds(each.min_replicas, each.max_replicas) for each in spec.microservices}
        bounds |= {name: Bounds(count, count) for name, count in question.pinned.items()}
        by_operation = {operation: name for (_, operation), name in self._names.items()}
        return Brief(
            objectives={
                name: _objective_ms(request) for name, request in zip(names, spec.requests, strict=True)
            },
            rates={name: rates.get(key, 0.0) for key, name in self._names.items()},
            bounds=bounds,
            priorities={
                each.name: tuple(by_operation.get(operation, operation) for operation in each.priority)
                for each in spec.microservices
                if each.priority
            },
            corrections=dict(zip(names, question.corrections, strict=True)),
        )


def _objective_ms(request: RequestSpec) -> float:
    return parse_duration(request.latency) * 1000


def _belongs(request: Request, question: Question) -> bool:
    """Jaeger is shared, and another namespace's service of the same name is not this objective's to see."""
    return request.calls[0].process.namespace in ("", question.namespace)


def _sensitivity(model: Microservice, planned: MicroservicePlan) -> Sensitivity:
    cpu, memory = model.fit.curve.sensitivity(planned.load).round(2).tolist()
    return Sensitivity(cpu_ms=cpu, memory_ms=memory)


def _probe(model: Microservice, planned: MicroservicePlan) -> int:
    """A service only ever seen overloaded would otherwise stay so. Once its curve is flat, this stops."""
    curve = model.fit.curve
    low, higher = curve.latency(curve.lowest_load * np.array([1, 1.25]), model.host)
    promising = not model.fit.load_varied or higher > 1.05 * low
    return math.ceil(planned.rate / (_PROBE * curve.lowest_load)) if promising else planned.replicas

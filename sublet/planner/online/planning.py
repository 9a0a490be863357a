"""Keeps one objective's models fitted, and plans from them."""

import math
from dataclasses import replace

import numpy as np

from sublet.model.errors import SubletError, quoted
from sublet.model.objective import Sensitivity
from sublet.planner.models.application import Application, Microservice, learn
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.online.messages import Advice, Observation, Question
from sublet.planner.online.observer import Observer
from sublet.planner.plans.goals import Bounds, Goals
from sublet.planner.plans.plan import MicroservicePlan
from sublet.planner.plans.planner import make_plan
from sublet.planner.plans.prediction import Demand, Predictor
from sublet.planner.traces.requests import TypeKey

_PASSES_PER_FIT = 20
_PROBE = 0.75  # of the lowest load seen


class ObjectivePlanner:
    def __init__(self) -> None:
        self._observer = Observer()
        self._application: Application | None = None
        self._names: dict[TypeKey, str] = {}  # of the application's request types
        self._passes_until_fit = 0

    async def advise(self, question: Question) -> Advice:
        """Raises `SubletError` where data is missing."""
        await self._observer.read(question)
        requests = question.spec.requests
        observed = [self._observer.observed_ms(request, question) for request in requests]
        slow = any(seen and seen > each.latency_ms for each, seen in zip(requests, observed, strict=True))
        application = self._fitted(question.spec.percentile, urgently=slow)
        # Unless this pass ends with a plan that meets the objectives, the next one fits again.
        passes, self._passes_until_fit = self._passes_until_fit, 0
        goals = self._goals(question, application)
        plan = make_plan(application, goals)
        self._passes_until_fit = passes - 1 if plan.met else 0

        expected = _expected_ms(application, goals, question.ready)
        pairs = [(application.microservices[each.name], each) for each in plan.microservices]
        culprits = {request.floor_set_by for request in plan.requests if request.problem}
        return Advice(
            plan,
            [Observation(*pair) for pair in zip(observed, expected, strict=True)],
            {model.name: _sensitivity(model, planned) for model, planned in pairs},
            {model.name: _probe(model, planned) for model, planned in pairs if model.name in culprits},
            self._observer.places,
        )

    def _fitted(self, percentile: float, *, urgently: bool) -> Application:
        stale = urgently or self._passes_until_fit <= 0
        if self._application is None or self._application.percentile != percentile or stale:
            requests, readings = self._observer.store.contents()
            traffic = sort_traffic(requests, readings)
            self._application = learn(traffic, readings, percentile)
            self._names = {each.key: each.name for each in traffic}
            self._passes_until_fit = _PASSES_PER_FIT
        return self._application

    def _goals(self, question: Question, application: Application) -> Goals:
        spec = question.spec
        if unseen := [each.operation for each in spec.requests if each.key not in self._names]:
            raise SubletError(
                f"too few traces of {quoted(unseen[0])} are held to fit a model; sample more of them"
            )
        objectives = {self._names[each.key]: each.latency_ms for each in spec.requests}
        bounds = {each.name: Bounds(each.min_replicas, each.max_replicas) for each in spec.microservices}
        fixed = question.fixed
        if bounds:  # once the objective names microservices, the others stay as they are
            models = application.microservices
            fixed = {name: each.replicas for name, each in models.items() if name not in bounds} | fixed
        by_operation = {operation: name for (_, operation), name in self._names.items()}
        return Goals(
            objectives=objectives,
            rates={name: self._observer.rates.get(key, 0.0) for key, name in self._names.items()},
            bounds=bounds | {name: Bounds(count, count) for name, count in fixed.items()},
            priorities={
                each.name: tuple(by_operation.get(operation, operation) for operation in each.priority)
                for each in spec.microservices
                if each.priority
            },
            corrections=dict(zip(objectives, question.corrections, strict=True)),
        )


def _expected_ms(application: Application, goals: Goals, ready: dict[str, int]) -> list[float]:
    """By request type, what the models alone predict with the replicas that are ready."""
    demand, uncorrected = Demand(application, goals), replace(goals, corrections={})
    replicas = np.array([ready.get(each.name) or each.replicas for each in demand.microservices])
    planned = [application.request_types[name] for name in goals.objectives]
    predictors = [Predictor(each, demand, uncorrected, goals.priorities) for each in planned]
    return [predictor.predict(replicas).latency for predictor in predictors]


def _sensitivity(model: Microservice, planned: MicroservicePlan) -> Sensitivity:
    cpu, memory = model.fit.curve.sensitivity(planned.load).round(2).tolist()
    return Sensitivity(cpu_ms=cpu, memory_ms=memory)


def _probe(model: Microservice, planned: MicroservicePlan) -> int:
    """A service only ever seen overloaded would otherwise stay so. Once its curve is flat, this stops."""
    curve = model.fit.curve
    low, higher = curve.latency(curve.lowest_load * np.array([1, 1.25]), model.utilisation)
    promising = not model.fit.load_varied or higher > 1.05 * low
    return math.ceil(planned.rate / (_PROBE * curve.lowest_load)) if promising else planned.replicas

"""From an application's models and the goals to a plan."""

from dataclasses import replace

import numpy as np

from sublet.planner.arrays import Floats, Ints
from sublet.planner.models.application import Application
from sublet.planner.plans.goals import Bounds, Goals
from sublet.planner.plans.merging import replicas_needed, rounded_up
from sublet.planner.plans.plan import MicroservicePlan, Plan, RequestPlan
from sublet.planner.plans.prediction import Demand, Orders, Prediction, Predictor
from sublet.planner.plans.search import Search

_LOAD_TOLERANCE = 1.03  # rates are not measured more closely than this
_NEAR_THE_FLOOR = 1.1  # what an objective that cannot be met is replaced by
_CALIBRATIONS = 3


def make_plan(application: Application, goals: Goals) -> Plan:
    """The goals must name only request types that the application has."""
    planner = Planner(application, goals, goals.priorities)
    plans = [planner.plan()]
    if not all(goals.priorities.values()):
        orders = {name: order or planner.urgency(name) for name, order in goals.priorities.items()}
        plans.append(Planner(application, goals, orders).plan())
    return min(plans, key=lambda plan: (not plan.met, plan.replicas))


def _aims(goals: Goals, floors: Floats) -> Floats:
    """By request type, the latency to plan for."""
    objectives = np.array([*goals.objectives.values()], float)
    with_headroom = np.maximum(objectives * (1 - goals.headroom), (floors + objectives) / 2)
    return np.where(floors <= objectives, with_headroom, floors * _NEAR_THE_FLOOR).clip(1e-9)


class Planner:
    """Plans for one choice of priorities."""

    def __init__(self, application: Application, goals: Goals, orders: Orders) -> None:
        self._goals, self._orders = goals, orders
        self.demand = demand = Demand(application, goals)
        # The cheapest plan for an exact rate runs its dearest queues at their knees, where a small rise is
        # ruinous. So replicas are chosen for a surge, and described at the rates given.
        rates = {name: rate * (1 + goals.surge) for name, rate in demand.type_rates.items()}
        surged = Demand(application, replace(goals, rates=rates))
        planned = [application.request_types[name] for name in goals.objectives]
        self.predictors = [Predictor(each, surged, goals, orders) for each in planned]
        self._at_given_rates = [Predictor(each, demand, goals, orders) for each in planned]
        bounds = [goals.bounds.get(name, Bounds()) for name in demand.names]
        fewest, self._allowed = np.array([(each.fewest, each.most) for each in bounds]).T
        curves = [each.fit.curve for each in demand.microservices]
        lowest, highest = np.array([(curve.lowest_load, curve.highest_load) for curve in curves]).T
        # Fewer replicas would carry a load never seen; more would bring a gain never seen.
        self._within_seen = rounded_up(demand.rates / highest / _LOAD_TOLERANCE)
        self.fewest = np.clip(self._within_seen, fewest, self._allowed)
        self.most = np.clip(rounded_up(demand.rates / lowest), self.fewest, self._allowed)
        self._floors = [predictor.predict(self.most) for predictor in self._at_given_rates]
        floors = np.array([each.latency for each in self._floors])
        surge_floors = np.array([predictor.predict(self.most).latency for predictor in self.predictors])
        self._given_aims = _aims(goals, floors)
        # What a surge adds even with the most replicas is excused, since no plan could prevent it.
        self.aims = self._given_aims + np.maximum(surge_floors - floors, 0)
        self._needs = self._closed_form()
        self.fractions = self._enough_for(self._needs)

    def plan(self) -> Plan:
        replicas = Search(self.predictors, self.aims, self.fewest, self.most).run(rounded_up(self.fractions))
        # What was excused under a surge must not cost an objective at the rates given.
        at_given_rates = Search(self._at_given_rates, self._given_aims, self.fewest, self.most)
        return self._describe(at_given_rates.top_up(replicas))

    def urgency(self, microservice: str) -> tuple[str, ...]:
        """The planned request types that call a microservice, by their target there, tightest first."""
        needs = {}
        for predictor, need in zip(self.predictors, self._needs, strict=True):
            if (here := predictor.owners == self.demand.index.get(microservice)).any():
                needs[predictor.name] = need[here].max()
        return tuple(sorted(needs, key=lambda name: (-needs[name], self._goals.objectives[name])))

    def _closed_form(self) -> list[Floats]:
        """By request type and stage, the fractional replicas that it would need if it were planned alone.

        The closed form adds latencies, and percentiles do not add, so a prediction sets its budget.
        """
        near = np.sqrt(self.fewest * self.most)
        for _ in range(_CALIBRATIONS):
            needs = []
            for predictor, aim in zip(self.predictors, self.aims, strict=True):
                prediction = predictor.predict(near)
                route = predictor.route(prediction, near)
                budget = route.graph.end_to_end(route.latencies(near)) * aim / max(prediction.latency, 1e-9)
                needs.append(replicas_needed(route, float(budget), self.most))
            near = near**0.25 * self._enough_for(needs) ** 0.75  # damped, or it would oscillate
        return needs

    def _enough_for(self, needs: list[Floats]) -> Floats:
        replicas = self.fewest.astype(float)
        for predictor, need in zip(self.predictors, needs, strict=True):
            np.maximum.at(replicas, predictor.owners, need)
        return np.asarray(np.minimum(replicas, self.most))

    def _describe(self, replicas: Ints) -> Plan:
        demand = self.demand
        targets, predicted = demand.latencies(self.fractions), demand.latencies(replicas)
        microservices = tuple(
            MicroservicePlan(
                name=each.name,
                replicas=int(replicas[index]),
                rate=float(demand.rates[index]),
                load=float(demand.rates[index] / replicas[index]),
                loads_seen=(each.fit.curve.lowest_load, each.fit.curve.highest_load),
                extrapolated=bool(replicas[index] < self._within_seen[index]),
                target_ms=float(targets[index]),
                predicted_ms=float(predicted[index]),
                fit_error=each.fit.error,
                missing=each.fit.missing,
                priority=self._orders.get(each.name, ()),
            )
            for index, each in enumerate(demand.microservices)
        )
        requests = tuple(
            self._describe_request(predictor, floor, replicas)
            for predictor, floor in zip(self._at_given_rates, self._floors, strict=True)
        )
        met = not any(request.problem for request in requests)
        return Plan(demand.percentile, int(replicas.sum()), met, requests, microservices)

    def _describe_request(self, predictor: Predictor, at_most: Prediction, replicas: Ints) -> RequestPlan:
        demand, objective, floor = self.demand, self._goals.objectives[predictor.name], at_most.latency
        culprit = int(np.bincount(predictor.owners, at_most.weights() * at_most.stage_latencies).argmax())
        called = np.array([predictor.name in demand.rates_by_type[name] for name in demand.names])
        shortfall = called * self._within_seen / self._allowed
        problem = None
        if shortfall.max() > 1:
            culprit = int(shortfall.argmax())
            problem = (
                f"{demand.names[culprit]} needs {self._within_seen[culprit]} replicas to stay within the "
                f"loads seen, and may have {self._allowed[culprit]}; allow more, or trace a higher load"
            )
        elif floor > objective:
            capped = self.most[culprit] == self._allowed[culprit]
            limit = f"its most replicas, {self.most[culprit]}" if capped else "the lowest load it was seen at"
            remedy = "allow more replicas" if capped else "trace a lower load per replica"
            problem = (
                f"the floor is {floor:.1f} ms, set by {demand.names[culprit]}, which takes "
                f"{demand.latencies(self.most)[culprit]:.1f} ms at {limit}; "
                f"raise the objective, or {remedy}"
            )
        rate, predicted = demand.type_rates[predictor.name], predictor.predict(replicas).latency
        return RequestPlan(predictor.name, rate, objective, predicted, floor, demand.names[culprit], problem)

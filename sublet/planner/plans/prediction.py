"""The latencies that given replica counts would bring at given request rates."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sublet.model.errors import SubletError, quoted
from sublet.planner.arrays import Floats, Ints
from sublet.planner.models.application import FEWEST_TRACES, Application, RequestType
from sublet.planner.plans.goals import Goals
from sublet.planner.plans.merging import Route
from sublet.planner.plans.priority import wait_factor

_REPLAYED = 1000
_BUSIEST = 0.95

Orders = Mapping[str, tuple[str, ...]]


class Demand:
    """The microservices that the objectives depend on, with all the traffic that reaches them."""

    def __init__(self, application: Application, goals: Goals) -> None:
        types = application.request_types
        for name in goals.objectives:
            if types[name].graph is None:
                raise SubletError(
                    f"{quoted(name)} has {types[name].traces} usable traces, and a fit needs "
                    f"{FEWEST_TRACES}; give traces of a longer time, or sample more of them"
                )
        self.percentile = application.percentile
        self.type_rates = {name: goals.rates.get(name, each.peak_rate) for name, each in types.items()}
        self.names = list(
            dict.fromkeys(name for planned in goals.objectives for name in types[planned].calls)
        )
        self.index = {name: index for index, name in enumerate(self.names)}
        self.microservices = [application.microservices[name] for name in self.names]
        self.rates_by_type: dict[str, dict[str, float]] = defaultdict(dict)
        for each in types.values():
            for name, count in each.calls.items():
                self.rates_by_type[name][each.name] = self.type_rates[each.name] * count
        self.rates = np.array([sum(self.rates_by_type[name].values()) for name in self.names])
        slopes, self.base = np.array(
            [each.fit.curve.lines(each.utilisation) for each in self.microservices]
        ).swapaxes(0, 1)
        self.work = slopes * self.rates[:, None]

    def latencies(self, replicas: Floats | Ints) -> Floats:
        """By microservice, first come first served."""
        return np.asarray((self.work / replicas[:, None] + self.base).max(axis=1))


@dataclass(frozen=True, slots=True)
class Prediction:
    """A request type's traces, scaled to one plan."""

    latency: float  # the end-to-end percentile
    stage_latencies: Floats
    # Of the requests around that percentile, by stage and request:
    shares: Floats
    slack: Floats

    def weights(self) -> Floats:
        """By stage, the milliseconds that one more on its percentile adds to a slow request."""
        return np.asarray((self.shares * (self.slack == 0)).mean(axis=1))

    def scale(self) -> float:
        """From the mean of those requests to the percentile."""
        return self.latency / max(float(self.weights() @ self.stage_latencies), 1e-9)


class Predictor:
    """Predicts one request type's end-to-end percentile by replaying its traces at other latencies."""

    def __init__(self, request_type: RequestType, demand: Demand, goals: Goals, orders: Orders) -> None:
        assert request_type.graph and request_type.relative, "Demand refuses a type without them"
        self.name, self.graph, self._traces = request_type.name, request_type.graph, request_type.relative
        self._demand = demand
        self._correction = goals.corrections.get(self.name, 1.0)
        names = [stage.microservice for stage in self.graph.stages]
        self.owners = np.array([demand.index[name] for name in names])
        self._orders = {stage: orders[name] for stage, name in enumerate(names) if orders.get(name)}
        # Traces taken under priority already show its gain, which must not be counted twice.
        self._undo_priority = np.ones(len(names))
        for stage in self._orders:
            shares = self._traces.shares[stage]
            if goals.priorities[names[stage]] and shares.any():
                self._undo_priority[stage] = max(1 / np.percentile(shares[shares > 0], demand.percentile), 1)

    def stage_latencies(self, replicas: Floats | Ints) -> Floats:
        idle, loaded = self._demand.base[self.owners, 0], self._demand.latencies(replicas)[self.owners]
        return np.asarray((idle + (loaded - idle) * self._wait_factors(replicas)) * self._undo_priority)

    def predict(self, replicas: Floats | Ints) -> Prediction:
        """Uses the traces from the times most like the plan, since queues change the shape of latency too."""
        stage_latencies, strain = self.stage_latencies(replicas), self._traces.strain
        middle = int(strain.searchsorted(stage_latencies.sum()))
        first = max(min(middle - _REPLAYED // 2, len(strain) - _REPLAYED), 0)
        shares = self._traces.shares[:, first : first + _REPLAYED]
        latencies = shares * stage_latencies[:, None]
        totals = self.graph.end_to_end(latencies) * self._traces.stretch[first : first + _REPLAYED]
        ranked = totals.argsort()

        def around(below: float, above: float) -> Ints:
            """The requests near the percentile, in multiples of the share that lies above it."""
            tail = len(ranked) * (1 - self._demand.percentile / 100)
            return ranked[
                max(int(len(ranked) - tail * (1 + below)), 0) : len(ranked) - int(tail * (1 - above))
            ]

        # A mean of neighbouring ranks, or the search would chase the luck of one request.
        latency, slow = float(totals[around(0.4, 0.35)].mean()) * self._correction, around(2, 0.8)
        return Prediction(latency, stage_latencies, shares[:, slow], self.graph.slack(latencies[:, slow]))

    def changes(self, prediction: Prediction, replicas: Ints) -> Floats:
        """By microservice, about what the end-to-end percentile would gain if it alone had these replicas."""
        slower = prediction.shares * (self.stage_latencies(replicas) - prediction.stage_latencies)[:, None]
        delays = np.where(prediction.slack == 0, slower, np.maximum(slower - prediction.slack, 0))
        return np.bincount(self.owners, delays.mean(axis=1) * prediction.scale(), len(replicas)).astype(float)

    def route(self, prediction: Prediction, replicas: Floats | Ints) -> Route:
        """Latencies that add, as the closed form needs: those of this prediction's typical slow request."""
        weights = (prediction.shares.mean(axis=1) * self._undo_priority)[:, None]
        factors = self._wait_factors(replicas)[:, None]
        work, base = self._demand.work[self.owners], self._demand.base[self.owners]
        idle = base[:, :1]
        return Route(
            self.graph, self.owners, weights * factors * work, weights * (idle + factors * (base - idle))
        )

    def _wait_factors(self, replicas: Floats | Ints) -> Floats:
        factors = np.ones(len(self.owners))
        if self._orders:
            # A queue that is busy a share b of the time takes 1 / (1 - b) times as long as an idle one.
            busy = 1 - self._demand.base[:, 0] / np.maximum(self._demand.latencies(replicas), 1e-9)
            for stage, order in self._orders.items():
                rates = self._demand.rates_by_type[self.graph.stages[stage].microservice]
                if any(rates.values()):
                    factors[stage] = wait_factor(
                        order, rates, self.name, min(busy[self.owners[stage]], _BUSIEST)
                    )
        return factors

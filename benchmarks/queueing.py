"""A queueing simulation of microservices that knows nothing of the planner's curves.

Each replica is one first-come worker with log-normal service times, dealt calls at random as kube-proxy deals
them. A call then waits on something that does not queue, such as a database, and makes its own calls.
"""

from dataclasses import dataclass, field

import numpy as np

from sublet.planner.traces.spans import Process, Span

DELAY_SPREAD = 0.25


@dataclass
class Microservice:
    name: str
    service_ms: float
    spread: float  # sigma of the log-normal
    delay_ms: float
    types: tuple  # the request types that reach it
    steps: list = field(default_factory=list)

    def walk(self):
        yield self
        for step in self.steps:
            for callee in step:
                yield from callee.walk()


def random_application(rng, size, types=("browse", "buy")):
    """A tree of calls, of which a third join a parallel step and a quarter serve one request type."""

    def microservice(index, reached_by):
        service_ms, delay_ms = np.exp(rng.uniform(np.log([0.3, 0.2]), np.log([10, 10])))
        return Microservice(f"service-{index}", service_ms, rng.uniform(0.3, 1.0), delay_ms, reached_by)

    everyone = [microservice(0, types)]
    for index in range(1, size):
        caller = everyone[int(rng.uniform() ** 2 * index)]
        callee = microservice(
            index, caller.types if rng.uniform() < 0.75 else (str(rng.choice(caller.types)),)
        )
        if not caller.steps or rng.uniform() > 1 / 3:
            caller.steps.append([])
        caller.steps[-1].append(callee)
        everyone.append(callee)
    return everyone[0]


def replicas_at(entry, rates, utilisation):
    return {
        each.name: int(
            np.ceil(sum(rates[name] for name in each.types) * each.service_ms / 1000 / utilisation)
        )
        for each in entry.walk()
    }


class Run:
    """Poisson arrivals at `rates` per second, of which the first fifth only warm the queues up."""

    def __init__(self, rng, entry, rates, replicas, requests):
        self.rng, self.replicas = rng, replicas
        total, count = sum(rates.values()), requests * 5 // 4
        self.kinds = rng.choice(list(rates), count, p=np.array(list(rates.values())) / total)
        self.is_kind = {name: self.kinds == name for name in rates}
        self.warm = np.arange(count) >= count - requests
        self.visits = []
        arrivals = np.cumsum(rng.exponential(1000 / total, count))
        self.latencies = self._visit(entry, None, arrivals) - arrivals

    def latencies_of(self, request_type):
        return self.latencies[self.warm & self.is_kind[request_type]]

    def _visit(self, microservice, caller, arrivals):
        here = np.flatnonzero(sum(self.is_kind[name] for name in microservice.types))
        replica = self.rng.integers(self.replicas[microservice.name], size=len(here))
        mean = np.log(microservice.service_ms) - microservice.spread**2 / 2
        work = self.rng.lognormal(mean, microservice.spread, len(here))
        # Lindley's recursion for all replicas at once: each is moved to an era of its own.
        era = replica * (arrivals.max() + work.sum())
        order = np.argsort(arrivals[here] + era)
        done = np.cumsum(work[order])
        done += np.maximum.accumulate((arrivals[here] + era)[order] - (done - work[order]))
        ends = arrivals.copy()
        ends[here[order]] = (
            done - era[order] + microservice.delay_ms * self.rng.lognormal(0, DELAY_SPREAD, len(here))
        )
        for step in microservice.steps:
            ends = np.max([self._visit(callee, microservice, ends) for callee in step], axis=0)
        self.visits.append(
            (microservice.name, caller and caller.name, here, replica, arrivals[here], ends[here])
        )
        return ends

    def spans(self, start_s, sampling=1.0):
        kept = self.warm & (self.rng.uniform(size=len(self.warm)) < sampling)
        for name, caller, here, replica, starts, ends in self.visits:
            processes = [Process(name, f"{name}-{index}") for index in range(self.replicas[name])]
            times = (np.array([starts, ends]) * 1000 + start_s * 1e6).astype(int)
            for request, index, start, end in zip(
                *np.vstack([here, replica, times])[:, kept[here]].tolist(), strict=True
            ):
                operation = "call" if caller else str(self.kinds[request])
                yield Span(
                    f"{start_s}-{request}",
                    name,
                    caller or "",
                    processes[index],
                    operation,
                    start,
                    end,
                    sampling=sampling,
                )

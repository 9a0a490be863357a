"""Plans made from the simulation's own parameters and its true load: what no planner is told.

They show how much is left to win. The search is greedy, so they are the best found, not proven the best.
"""

import numpy as np

from benchmarks.queueing import DELAY_SPREAD, replicas_at
from sublet.planner.models.graph import Graph, Stage

REQUESTS = 8000
BUSIEST = 0.97
BLUR = 0.04  # of an objective; a sharp edge would let the search chase single requests


class Queue:
    """Latencies of one microservice in the steady state, from the same draws at any replica count.

    By Pollaczek and Khinchine, a wait is the sum of a geometric number of residual service times.
    """

    def __init__(self, rng, microservice, rates, kinds):
        spread, self.reached = microservice.spread, np.isin(kinds, microservice.types)
        mean = np.log(microservice.service_ms) - spread**2 / 2
        self.busy = sum(rates[name] for name in microservice.types) * microservice.service_ms / 1000
        self.idle = rng.lognormal(mean, spread, REQUESTS)
        self.idle += microservice.delay_ms * rng.lognormal(0, DELAY_SPREAD, REQUESTS)
        residuals = rng.lognormal(mean + spread**2, spread, 2 * REQUESTS) * rng.uniform(size=2 * REQUESTS)
        self.ahead, self.luck = residuals.cumsum(), rng.exponential(size=REQUESTS)

    def latencies(self, replicas):
        if self.busy > BUSIEST * replicas:
            return np.full(REQUESTS, 1e9)
        last = np.arange(REQUESTS) + (self.luck / np.log(replicas / self.busy)).astype(int)
        return (self.idle + self.ahead[last] - self.ahead[:REQUESTS]) * self.reached


def descent(entry, rates, objectives):
    """Ever smaller plans, each with its share of late requests, by removing the replicas missed least."""
    rng, everyone = np.random.default_rng(0), list(entry.walk())
    rows = {each.name: row for row, each in enumerate(everyone)}
    steps = [[tuple(rows[callee.name] for callee in step) for step in each.steps] for each in everyone]
    graph = Graph(tuple(map(Stage, rows, steps)))
    kinds = rng.choice(list(rates), REQUESTS, p=np.array(list(rates.values())) / sum(rates.values()))
    limits = np.array([objectives[kind] for kind in kinds], np.float32)
    queues = [Queue(rng, each, rates, kinds) for each in everyone]
    replicas = replicas_at(entry, rates, 0.25)
    now, fewer = (
        np.array(
            [queue.latencies(replicas[name] - less) for name, queue in zip(rows, queues, strict=True)], "f"
        )
        for less in (0, 1)
    )

    def late(totals):
        return (1 + np.tanh((totals / limits - 1) / BLUR)).mean(axis=-1) / 2

    plans = []
    while not plans or plans[-1][1] < 0.15:
        totals = graph.end_to_end(now)
        plans.append((dict(replicas), late(totals)))
        harm = late(totals + np.maximum(fewer - now - graph.slack(now), 0)) - plans[-1][1]
        cheapest = harm.argsort()[:4]
        for row in cheapest[harm[cheapest] <= 1.3 * harm.min() + 1e-5]:
            name = everyone[row].name
            replicas[name] -= 1
            now[row], fewer[row] = fewer[row], queues[row].latencies(replicas[name] - 1)
    return plans


def best_at(plans, price):
    """`price` is the replicas that it is worth paying for all requests to be on time rather than late."""
    return min(plans, key=lambda plan: sum(plan[0].values()) + price * plan[1])[0]

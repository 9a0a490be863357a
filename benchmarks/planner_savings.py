"""The planner's replicas and violations beside re-implemented baselines, in a queueing simulation."""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.planner_oracle import best_at, descent
from benchmarks.queueing import Run, random_application, replicas_at
from sublet.planner.models.application import learn
from sublet.planner.models.load import Readings
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.plans.goals import Goals
from sublet.planner.plans.merging import rounded_up
from sublet.planner.plans.planner import Planner
from sublet.planner.traces.requests import requests_of

SIZES = (15, 21, 27, 34, 40)
RATES = {"browse": 1200.0, "buy": 400.0}
# Each period's load as a share of RATES, and the load that its plan was made for.
LOADS = {
    "steady": [(1.0, 1.0)],
    "changing": [(0.55, 0.5), (0.8, 0.73), (1.1, 1.0), (0.9, 1.0), (0.66, 0.73)],
}
STRICTNESS = (1.3, 1.6, 2.0)  # objectives, as multiples of the p95 of an idle application
# The baseline's one knob: the multiple of each objective that it is given.
SCALES = np.array([0.7, 1, 1.1, 1.2, 1.3, 1.375, 1.45, 1.525, 1.6, 1.8, 2, 3])
PRICES = (8000, 3000, 1500, 700)  # the oracle's


def scaled(share):
    return {name: rate * share for name, rate in RATES.items()}


def observe(rng, entry):
    """Ordinary traffic: fixed replicas, and a load that rises until the busiest are 85% used."""
    replicas = replicas_at(entry, scaled(4), 0.85)
    spans = []
    for period, share in enumerate(np.linspace(0.4, 4, 8)):
        spans += Run(rng, entry, scaled(share), replicas, 20_000).spans(1000 * period, sampling=0.03)
    traffic = sort_traffic(requests_of(spans), Readings())
    latencies = defaultdict(list)
    for each in traffic:
        for request in each.requests:
            for call in request.calls:
                latencies[call.process.service].append(call.own_us / 1000)
    return learn(traffic, Readings(), 95), {name: np.mean(own) for name, own in latencies.items()}


def split_by_mean(planner, means, objectives):
    """Targets in proportion to mean latency along each path, met by the same curves and bounds."""
    demand, replicas = planner.demand, planner.fewest.astype(float)
    for predictor in planner.predictors:
        stages, owners = predictor.graph.stages, predictor.owners
        own = np.array([means[stage.microservice] for stage in stages])
        subtree = predictor.graph.subtree_latencies(own)
        budgets = np.full(len(stages), objectives[predictor.name])
        for index, stage in enumerate(stages):
            for step in map(list, stage.steps):
                budgets[step] = budgets[index] * subtree[step].max() / subtree[index]
        floors = demand.latencies(planner.most)[owners]
        slack = np.maximum(budgets * own / subtree, floors)[:, None] - demand.base[owners]
        np.maximum.at(replicas, owners, (demand.work[owners] / np.maximum(slack, 1e-12)).max(axis=1))
    return np.minimum(rounded_up(replicas), planner.most)


def judge(entry, names, plans, periods, objectives):
    """Mean replicas, and the share of requests slower than their objective."""
    late = []
    for share, planned_for in periods:
        replicas = dict(zip(names, plans[planned_for].tolist(), strict=True))
        run = Run(np.random.default_rng(1), entry, scaled(share), replicas, 12_000 // len(periods) + 3000)
        late.append(
            np.mean(np.concatenate([run.latencies_of(name) > limit for name, limit in objectives.items()]))
        )
    return np.mean([plans[each].sum() for _, each in periods]), np.average(
        late, weights=[each for each, _ in periods]
    )


def compare(entry, application, means, objectives, periods):
    """Rows of replicas and violations: ours, then the baseline's at each scale."""
    planners = {share: Planner(application, Goals(objectives, scaled(share)), {}) for _, share in periods}
    plans = [
        {
            share: np.array([each.replicas for each in planner.plan().microservices])
            for share, planner in planners.items()
        }
    ]
    for scale in SCALES:
        given = {name: scale * limit for name, limit in objectives.items()}
        plans.append({share: split_by_mean(each, means, given) for share, each in planners.items()})
    return [judge(entry, planners[1.0].demand.names, each, periods, objectives) for each in plans]


def oracle(entry, objectives, periods):
    """Rows of replicas and violations at each price. The oracle is told each period's true load."""
    descents = {share: descent(entry, scaled(share), objectives) for share, _ in periods}
    names, told = [each.name for each in entry.walk()], [(share, share) for share in descents]
    plans = (
        {share: np.array([*best_at(each, price * share).values()]) for share, each in descents.items()}
        for price in PRICES
    )
    return [judge(entry, names, each, told, objectives) for each in plans]


def on_equal_terms(ours, sweep):
    """For a sweep of shrinking plans: its replicas at our violations and its violations at our replicas."""
    (size, late), (sizes, lates) = np.log(ours + 1e-5), np.log(sweep + 1e-5).T
    lates = np.maximum.accumulate(lates)
    return np.exp([np.interp(late, lates, sizes), np.interp(size, sizes[::-1], lates[::-1])])


def against_rounding(application, objectives, share):
    """Our replicas, and those of our own closed form with each fraction rounded up."""
    planner = Planner(application, Goals(objectives, scaled(share)), {})
    return planner.plan().replicas, rounded_up(planner.fractions).sum(), len(planner.fractions)


def report(load, cases, oracles):
    pooled = cases.mean(axis=0)
    ours, untuned = pooled[0], pooled[1:][SCALES == 1][0]
    print(f"{load} load, {len(cases)} cases: {ours[1]:.1%} late, {cases[:, 0, 1].max():.1%} at worst")
    print("  against splitting the objective by mean latency (re-implemented):")
    print(f"    as it is: {untuned[0] / ours[0]:.2f}x our replicas, with {untuned[1]:.1%} late")
    for label, theirs in (
        ("scaled by one factor for all cases", on_equal_terms(ours, pooled[1:])),
        ("scaled for each case", np.mean([on_equal_terms(case[0], case[1:]) for case in cases], axis=0)),
    ):
        replicas, violations = theirs / ours
        print(
            f"    {label}: {replicas:.2f}x our replicas (target 1.6x), "
            f"{violations:.2f}x our violations (target 5x)"
        )
    if oracles:
        best = on_equal_terms(ours, np.mean(oracles, axis=0))
        replicas, violations = on_equal_terms(ours, pooled[1:]) / best
        print(
            f"  an oracle would reach {replicas:.2f}x and {violations:.2f}x against the one factor; "
            f"we take {ours[0] / best[0]:.2f}x its replicas"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oracle", action="store_true", help="also search for the best plans there are")
    with_oracle = parser.parse_args().oracle
    cases, oracles, rounding = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed, size in enumerate(SIZES, 100):
        rng = np.random.default_rng(seed)
        entry = random_application(rng, size)
        application, means = observe(rng, entry)
        idle = Run(rng, entry, RATES, replicas_at(entry, RATES, 0.02), 4000)
        for strictness in STRICTNESS:
            objectives = {name: strictness * np.percentile(idle.latencies_of(name), 95) for name in RATES}
            for load, periods in LOADS.items():
                cases[load].append(compare(entry, application, means, objectives, periods))
                if with_oracle:
                    oracles[load].append(oracle(entry, objectives, periods))
            for label, share in (("small", 0.25), ("large", 4)):
                rounding[label].append(against_rounding(application, objectives, share))

    for load, rows in cases.items():
        report(load, np.array(rows), oracles[load])
    print("against Erms' rounding rule (re-implemented):")
    for label, target in (("small", "10%"), ("large", "0%")):
        ours, rounded, microservices = np.array(rounding[label]).T
        print(
            f"  {label} deployments ({ours.sum() / microservices.sum():.1f} replicas each): "
            f"{1 - ours.sum() / rounded.sum():.1%} fewer (target {target}), "
            f"more in {(ours > rounded).sum()} of {len(ours)} cases (target 0)"
        )


if __name__ == "__main__":
    main()

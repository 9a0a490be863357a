"""The default forecaster against Koordinator's rule, re-implemented, on pods that never move.

python -m benchmarks.forecast_accuracy [FILE...]

Ours runs with its defaults. The tuned baselines get hindsight: for each file, the smallest safety margin that
has no more violations than ours had.
"""

from collections import defaultdict

import numpy as np

from benchmarks.usage_data import arguments, deal, load_pool, show
from sublet.capacity.replay import koordinator
from sublet.capacity.replay.forecasting import Forecasts
from sublet.capacity.replay.scoring import Outcomes
from sublet.model.durations import DAY
from sublet.model.policy.colocation import ColocationPolicy, Method

NODES = 32
RETUNED_PERCENTILES = (0.999, 0.9999)


def our_forecasts(pool, pods, policy):
    ours = Forecasts(NODES, len(pool.requests), pool.step_s, policy)
    steps = []
    for now, usage in zip(pool.times.tolist(), pool.usage, strict=True):
        ours.step(now, pods._replace(usage=usage[pods.workload].astype(float)))
        steps.append(np.float32([ours.peaks[Method.CALIBRATED], ours.usage, ours.sums.requests]))
    peaks, usage, requests = np.swapaxes(steps, 0, 1)
    return peaks, Outcomes(pool.times, usage, requests, policy.horizon_seconds)


def percentiles(times, usage, levels=koordinator.PERCENTILES):
    histograms = koordinator.Histograms(usage.shape[1], levels)
    return np.float32([histograms.add(now, each) for now, each in zip(times.tolist(), usage, strict=True)])


def koordinators_rule(pool, pods, node_usage):
    """Its forecast as a function of its safety margin. No pod is still cold when scoring begins."""
    by_workload, by_node = percentiles(pool.times, pool.usage), percentiles(pool.times, node_usage)
    placed = np.zeros((NODES, len(pool.requests)), np.float32)
    placed[pods.node, pods.workload] = 1
    requests = pool.requests.astype(np.float32)
    return lambda margin: np.maximum(placed @ np.minimum(margin * by_workload, requests), margin * by_node)


def reclaimed_at_risk(rule, outcomes, risk):
    low, high = 0.5, 32.0
    for _ in range(11):
        margin = float(np.sqrt(low * high))
        low, high = (margin, high) if outcomes.score(rule(margin)).violations[0] > risk else (low, margin)
    return outcomes.score(rule(high)).reclaimed[0]


def measure(pool, seed):
    pods = deal(pool, NODES, np.random.default_rng(seed))
    figures = {}
    for horizon in ("1h", "6h"):
        peaks, outcomes = our_forecasts(pool, pods, ColocationPolicy(horizon=horizon))
        score = outcomes.score(peaks)
        for name, pair in score._asdict().items():
            figures[horizon, name], figures[horizon, "memory", name] = pair
    figures["first day"] = outcomes.violated(peaks)[pool.times < pool.times[0] + DAY, :, 0].mean()
    rule, risk = koordinators_rule(pool, pods, outcomes.usage), score.violations[0]
    theirs = outcomes.score(rule(koordinator.MARGIN))
    figures["their violations"], figures["their reclaimed"] = theirs.violations[0], theirs.reclaimed[0]
    figures["tuned"] = reclaimed_at_risk(rule, outcomes, risk)
    for level in RETUNED_PERCENTILES:
        by_node = percentiles(pool.times, outcomes.usage, (level, level))
        figures[level] = reclaimed_at_risk(by_node.__mul__, outcomes, risk)
    return {name: 100 * value for name, value in figures.items()}


def report(title, figures):
    print(title)
    for horizon in ("1h", "6h"):
        violations, churn = figures[horizon, "violations"], figures[horizon, "churn"]
        show(f"{horizon}: CPU reclaimed, %", figures[horizon, "reclaimed"])
        show(f"{horizon}: CPU violations, %", violations, "at most 1.2", violations <= 1.2)
        show(f"{horizon}: CPU churn, % an hour", churn, "at most 1", churn <= 1)
        show(f"{horizon}: memory violations, %", figures[horizon, "memory", "violations"])
    show("6h: CPU violations on the first day, %", figures["first day"])
    show("6h: Koordinator's defaults: reclaimed, %", figures["their reclaimed"])
    ratio = figures["their violations"] / max(figures["6h", "violations"], 1e-3)
    show("6h: Koordinator's defaults: violations, times ours", ratio, "at least 6", ratio >= 6)
    lead = figures["6h", "reclaimed"] - figures["tuned"]
    show("6h: points more than Koordinator's rule at our risk", lead, "at least 10", lead >= 10)
    for level in RETUNED_PERCENTILES:
        lead = figures["6h", "reclaimed"] - figures[level]
        show(
            f"6h: points more than its tier histogram at p{100 * level:g}, at our risk",
            lead,
            "above 0",
            lead > 0,
        )


def main():
    options = arguments(__doc__).parse_args()
    collected = defaultdict(list)
    for path in options.files or [None]:
        figures = measure(load_pool(path), options.seed)
        report(path or "generated usage (the targets are set for the Bitbrains months)", figures)
        for name, value in figures.items():
            collected[name].append(value)
    if len(options.files) > 1:
        report("mean of the files", {name: np.mean(values) for name, values in collected.items()})


if __name__ == "__main__":
    main()

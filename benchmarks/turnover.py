"""Mid evictions and hot nodes while pods arrive, leave and roll out.

python -m benchmarks.turnover [FILE...] [--mid-share 0.6]

Every policy meets the same pods and the agent's eviction rule. The baselines are re-implemented. The two
placement baselines get Sublet's offers, so only placement differs. Sublet's rebalancing is left out.
"""

from collections import Counter

import numpy as np

from benchmarks.turnover_scenario import MID_PATIENCE, draw
from benchmarks.usage_data import NODE, arguments, load_pool, show
from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.offers import Loads, compute_offers, rules_of
from sublet.capacity.placement import node_days, overloaded, placement_scores
from sublet.capacity.profiles import SLOTS
from sublet.capacity.replay import koordinator
from sublet.capacity.replay.forecasting import Forecasts
from sublet.capacity.replay.mid_pods import THRESHOLDS, victims
from sublet.capacity.replay.recording import Pods
from sublet.capacity.replay.scoring import WARM_UP_SECONDS, Outcomes
from sublet.model.policy.colocation import ColocationPolicy, Method
from sublet.model.pressure import TierPod
from sublet.model.tiers import Tier

NODES = 24
POLICY = ColocationPolicy()
RULES = rules_of(POLICY, THRESHOLDS)
CAPACITY = np.tile(NODE, (NODES, 1))
HOT = NODE * (0.75, 0.80)  # as Koordinator's descheduler has it
ESTIMATE_FACTORS = (0.85, 0.70)  # of its request: Koordinator's guess at a pod that is not measured yet
EVICTING = NODE * (THRESHOLDS.ls_cpu_evict_threshold_percent, THRESHOLDS.memory_evict_threshold_percent) / 100
PERIOD = POLICY.profile_period_seconds


def total(pods, amounts):
    return sum_by_node(pods.node, amounts, NODES)


class LeastAllocated:
    """Sublet's offers, and the scheduler's stock score on the pod's ledger."""

    def __init__(self, workloads, step_s):
        self.forecasts, self.step_s = Forecasts(NODES, workloads, step_s, POLICY), step_s
        self.forecasted = []

    def offer(self, now, production, mid):
        self.forecasts.step(now, production)
        self.forecast, used = self.forecasts.peaks[Method.CALIBRATED], self.forecasts.usage
        requested, bound = self.forecasts.sums.requests, total(mid, mid.requests)
        loads = Loads(CAPACITY, 0 * CAPACITY, requested, self.forecast, used, bound, total(mid, mid.usage))
        self.load = used + loads.mid_used
        self.forecasted.append(np.array([self.forecast, used, requested]))
        return compute_offers(loads, RULES).mid

    def choose(self, workload, requests, is_mid, fits, free_share):
        return best(free_share.mean(axis=1), fits)


class LiveLoad(LeastAllocated):
    """Sublet's offers, and Koordinator's load-aware filter and score."""

    def choose(self, workload, requests, is_mid, fits, free_share):
        after = self.load + requests * ESTIMATE_FACTORS
        cool = fits & (after <= CAPACITY * koordinator.USAGE_THRESHOLDS).all(axis=1)
        # Production is not left pending, which would lighten this policy's load.
        node = best((1 - after / CAPACITY).mean(axis=1), cool if is_mid or cool.any() else fits)
        if node is not None:
            self.load[node] = after[node]
        return node


class Koordinator(LiveLoad):
    """Koordinator's offers too."""

    def __init__(self, workloads, step_s):
        self.forecasts = koordinator.KoordinatorForecast(NODES)
        self.forecasted = []

    def offer(self, now, production, mid):
        used, requested = total(production, production.usage), total(production, production.requests)
        self.load = used + total(mid, mid.usage)
        forecast = self.forecasts.step(now, production, used, requested)
        self.forecasted.append(np.array([forecast, used, requested]))
        return koordinator.mid_offer(CAPACITY, requested, forecast, self.load)


class Sublet(LeastAllocated):
    def offer(self, now, production, mid):
        offer = super().offer(now, production, mid)
        if len(mid.id):
            self.forecasts.profiles.observe(now, mid.workload, mid.usage, self.step_s)
        self.pods, self.days = (production, mid), None
        return offer

    def choose(self, workload, requests, is_mid, fits, free_share):
        profiles, pod = self.forecasts.profiles, (np.array([workload]), requests[None], PERIOD)
        load, day = profiles.expected_load(*pod)[0], profiles.expected_shape(*pod)[0]
        if self.days is None:
            self.days = node_days(*map(self._day, self.pods), self.forecast, 0 * CAPACITY)
        if is_mid:
            fits = fits & ~overloaded(CAPACITY * RULES.mid_ceiling - self.load, load)
        node = best(placement_scores(self.days, day, CAPACITY), fits)
        if node is not None:
            self.load[node] += load
            self.days[node] += day
        return node

    def _day(self, pods):
        shapes = self.forecasts.profiles.expected_shape(pods.workload, pods.requests, PERIOD)
        on_node = pods.node == np.arange(NODES)[:, None]
        return (on_node @ shapes.reshape(-1, 2 * SLOTS)).reshape(NODES, SLOTS, 2)


def best(scores, allowed):
    return int(np.where(allowed, scores, -np.inf).argmax()) if allowed.any() else None


class Cluster:
    def __init__(self, pool, scenario, kind):
        self.pool, self.scenario = pool, scenario
        self.policy = kind(scenario.workload.max() + 1, pool.step_s)
        self.node = np.full(len(scenario.first), -1)
        self.waiting_since = scenario.first.copy()

    def run(self):
        tally, scenario, hours = Counter(), self.scenario, self.pool.step_s / 3600
        for step, now in enumerate(self.pool.times.tolist()):
            alive = np.flatnonzero((scenario.first <= step) & (step <= scenario.last))
            production, mid = (self._pods(step, alive, is_mid) for is_mid in (False, True))
            load = total(production, production.usage) + total(mid, mid.usage)
            pressed = (load >= EVICTING).any(axis=1)
            evicted = self._evict(step, mid, load, pressed)
            offer = self.policy.offer(now, production, mid) * ~pressed[:, None]
            ledgers = (CAPACITY, total(production, production.requests)), (offer, total(mid, mid.requests))
            self._schedule(step, alive[self.node[alive] < 0], ledgers)
            if now - self.pool.times[0] >= WARM_UP_SECONDS:
                tally["hot"] += (load >= HOT).any(axis=1).sum() * hours
                tally["evicting"] += pressed.sum() * hours
                tally["evictions"] += evicted
                tally["served"] += mid.requests[:, 0].sum() / 1000 * hours
                tally["production"] += production.requests[:, 0].sum() / 1000 * hours
        forecast, usage, requests = np.swapaxes(self.policy.forecasted, 0, 1)
        outcomes = Outcomes(self.pool.times, usage, requests, POLICY.horizon_seconds)
        tally["violations"] = outcomes.violated(forecast)[outcomes.scored, :, 0].sum()
        tally["forecasts"] = outcomes.judged[outcomes.scored, :, 0].sum()
        return tally

    def _pods(self, step, alive, is_mid):
        scenario = self.scenario
        ids = alive[(self.node[alive] >= 0) & (scenario.is_mid[alive] == is_mid)]
        usage = np.minimum(
            self.pool.usage[step, scenario.series[ids]] * scenario.scale[ids], scenario.limit[ids]
        )
        return Pods(ids, scenario.workload[ids], self.node[ids], usage, scenario.requests[ids])

    def _evict(self, step, mid, load, pressed):
        evicted = []
        for node in np.flatnonzero(pressed):
            here = np.flatnonzero(mid.node == node)
            pods = [TierPod(str(mid.id[at]), Tier.MID, False, *map(int, mid.usage[at])) for at in here]
            evicted += [int(victim.uid) for victim in victims(NODE, load[node], pods, self.pool.step_s)]
        self.node[evicted], self.waiting_since[evicted] = -1, step
        return len(evicted)

    def _schedule(self, step, pending, ledgers):
        scenario = self.scenario
        patient = (step - self.waiting_since[pending]) * self.pool.step_s <= MID_PATIENCE
        for pod in pending[patient | ~scenario.is_mid[pending]].tolist():
            requests, is_mid = scenario.requests[pod], bool(scenario.is_mid[pod])
            size, bound = ledgers[is_mid]
            free = size - bound - requests
            if (fits := (free >= 0).all(axis=1)).any():
                node = self.policy.choose(
                    scenario.workload[pod], requests, is_mid, fits, free / np.maximum(size, 1)
                )
                if node is not None:
                    self.node[pod] = node
                    bound[node] += requests


def report(tallies):
    def rate(tally):
        return 1000 * tally["evictions"] / max(tally["served"], 1)

    print(f"{'Prod core-h':>31}   Mid core-h  evictions  per 1,000  hot node-h  evicting h  violations")
    for kind, tally in tallies.items():
        print(
            f"  {kind.__name__:<16}{tally['production']:>13,.0f}{tally['served']:>13,.0f}"
            f"{tally['evictions']:>11,}{rate(tally):>11.2f}{tally['hot']:>12.1f}"
            f"{tally['evicting']:>12.1f}{100 * tally['violations'] / tally['forecasts']:>11.2f}%"
        )
    ours = tallies[Sublet]
    for figure, mine, theirs, most in (
        ("evictions per core-hour, over Koordinator's", rate(ours), rate(tallies[Koordinator]), 0.5),
        ("hot node-hours, over least-allocated's", ours["hot"], tallies[LeastAllocated]["hot"], 0.75),
        ("hot node-hours, over live-load's", ours["hot"], tallies[LiveLoad]["hot"], 0.75),
    ):
        if theirs:
            show(figure, mine / theirs, f"at most {most}", mine / theirs <= most)
        else:
            print(f"  {figure}: the baseline had none")


def main():
    parser = arguments(__doc__)
    parser.add_argument("--mid-share", type=float, default=0.6, help="of the cluster's CPU that Mid asks for")
    options = parser.parse_args()
    tallies = {kind: Counter() for kind in (Sublet, Koordinator, LeastAllocated, LiveLoad)}
    print(
        ", ".join(map(str, options.files)) or "generated usage (the targets are set for the Bitbrains months)"
    )
    for path in options.files or [None]:
        pool = load_pool(path)
        scenario = draw(pool, NODES, options.mid_share, np.random.default_rng(options.seed))
        for kind, tally in tallies.items():
            tally.update(Cluster(pool, scenario, kind).run())
    report(tallies)


if __name__ == "__main__":
    main()

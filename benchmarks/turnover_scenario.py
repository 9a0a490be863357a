"""Pods that arrive, leave and roll out, drawn once so that every policy meets the same ones."""

from typing import NamedTuple

import numpy as np

from benchmarks.usage_data import NODE
from sublet.model.durations import DAY

PRODUCTION_SHARE = 0.85  # of the cluster's CPU, requested
WORKLOAD_LIFE, ROLLOUT_EVERY, MID_LIFE = 14 * DAY, 3 * DAY, DAY / 4  # means
MID_WORKLOADS = 60
MID_REQUEST = np.array([2000.0, 4.0 * 2**30])
MID_PATIENCE = 3600  # a Mid pod that waits longer gives up


class Scenario(NamedTuple):
    """Pods in order of arrival. Each uses `scale` times its series of the pool, up to `limit`."""

    first: np.ndarray
    last: np.ndarray
    is_mid: np.ndarray
    workload: np.ndarray
    series: np.ndarray
    requests: np.ndarray
    scale: np.ndarray
    limit: np.ndarray


def draw(pool, nodes, mid_share, random):
    """Mid pods ask, on average, for `mid_share` of the cluster's CPU."""
    pods = _mid(pool, nodes, mid_share, random) + _production(pool, nodes, random)
    return Scenario(*map(np.array, zip(*sorted(pods, key=lambda pod: pod[0]), strict=True)))


def _steps(pool, mean_seconds, random):
    return int(random.exponential(mean_seconds) / pool.step_s) + 1


def _production(pool, nodes, random):
    """Deployments of one to three replicas. One that ends makes room for the next."""
    pods, running, workload, total = [], [], MID_WORKLOADS, len(pool.times)
    fitting = np.flatnonzero(pool.requests[:, 0] <= NODE[0] / 2)
    for step in range(total):
        running = [(end, cpu) for end, cpu in running if end > step]
        while sum(cpu for _, cpu in running) < PRODUCTION_SHARE * nodes * NODE[0]:
            series, replicas = random.choice(fitting), random.integers(1, 4)
            end, starts = step + _steps(pool, WORKLOAD_LIFE, random), [step]
            while (rollout := starts[-1] + replicas + _steps(pool, ROLLOUT_EVERY, random)) + replicas < end:
                starts.append(rollout)
            for replica in range(replicas):
                firsts = [step, *(start + replica for start in starts[1:])]
                for first, after in zip(firsts, [*firsts[1:], end], strict=True):
                    pods.append(
                        (first, after - 1, False, workload, series, pool.requests[series], (1, 1), NODE)
                    )
            running.append((end, replicas * pool.requests[series, 0]))
            workload += 1
    return pods


def _mid(pool, nodes, mid_share, random):
    """Recorded shapes, scaled so that the request is their 90th percentile, and limited to twice that."""
    series = random.choice(len(pool.requests), MID_WORKLOADS)
    scale = MID_REQUEST / np.maximum(np.quantile(pool.usage[:, series], 0.9, axis=0), 1)
    standing = mid_share * nodes * NODE[0] / MID_REQUEST[0]
    pods = []
    for step, arrivals in enumerate(random.poisson(standing * pool.step_s / MID_LIFE, len(pool.times))):
        for at in random.integers(MID_WORKLOADS, size=arrivals):
            last = step + _steps(pool, MID_LIFE, random) - 1
            pods.append((step, last, True, at, series[at], MID_REQUEST, scale[at], 2 * MID_REQUEST))
    return pods

"""Generated usage, to try `sublet replay` on. It is invented, and says nothing about any real cluster."""

import numpy as np
import pyarrow as pa

from sublet.model.arrays import Floats
from sublet.model.durations import DAY, HOUR

STEP_SECONDS = 300
KINDS = ("web", "api", "worker", "nightly", "cache")


def generated_table(workloads: int = 80, days: float = 10, seed: int = 0) -> pa.Table:
    """Services with a working day, bursty workers, nightly jobs and steady caches."""
    random = np.random.default_rng(seed)
    times = np.arange(0, int(days * DAY), STEP_SECONDS)
    tables = []
    for number in range(workloads):
        kind = KINDS[number % len(KINDS)]
        cores = float(random.choice([2, 4, 4, 8]))
        memory_mib = cores * random.choice([2048, 4096])
        busy = np.clip(
            _busy(kind, times.astype(float), random) * random.lognormal(0, 0.12, len(times)), 0, 1.2
        )
        filled = random.uniform(0.2, 0.5) + 0.2 * _smoothed(busy, 12)
        columns = {
            "workload": np.full(len(times), f"{kind}-{number // len(KINDS) + 1}"),
            "time_s": times,
            "cpu_cores": (busy * cores).round(3),
            "memory_bytes": (filled * memory_mib).astype(np.int64) * 2**20,
            "cpu_request_cores": np.full(len(times), cores),
            "memory_request_bytes": np.full(len(times), int(memory_mib) * 2**20),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def _busy(kind: str, times: Floats, random: np.random.Generator) -> Floats:
    """The share of its CPU request that a workload uses."""
    hour, base = times % DAY / HOUR, random.uniform(0.03, 0.12)
    load: Floats
    match kind:
        case "web" | "api":
            working_day = np.exp(-(((hour - random.normal(14, 1.5)) / 4.5) ** 2))
            weekend = np.where(times // DAY % 7 >= 5, 0.55, 1)
            load = random.uniform(0.15, 0.45) * working_day * weekend
        case "worker":
            load = (
                6 * _smoothed((random.random(len(times)) < 0.003).astype(float), 8) * random.uniform(0.4, 1)
            )
        case "nightly":
            load = random.uniform(0.6, 0.9) * (np.abs(hour - random.uniform(1, 4)) < 0.4)
        case _:
            load = np.full(len(times), 0.05)
    drift = np.exp(1.5 * _smoothed(random.normal(size=len(times)), 144))
    busy: Floats = (base + load) * drift
    return busy


def _smoothed(values: Floats, steps: int) -> Floats:
    return np.convolve(values, np.full(steps, 1 / steps))[: len(values)]

"""CPU time to read traces and to plan: `python -m benchmarks.planner_speed [TRACE FILE...]`."""

import gc
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.queueing import Run, random_application, replicas_at
from sublet.planner.plans.goals import Goals
from sublet.planner.plans.planner import make_plan
from sublet.planner.traces.files import read_spans
from sublet.planner.traces.requests import requests_of
from tests.planner.tracing import as_jaeger, as_otlp, learnt, shop_spans

RATES = {"browse": 1200.0, "buy": 400.0}


def timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def read(label, paths):
    count = sum(1 for _ in read_spans(paths))
    seconds = min(timed(lambda: requests_of(read_spans(paths)))[1] for _ in range(3))
    parsing = timed(
        lambda: [
            json.loads(line) for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()
        ]
    )[1]
    print(
        f"{label}: {count / seconds:,.0f} spans/s from gzip to timed calls (target 100,000); "
        f"{seconds / parsing:.1f}x the time of gunzip and json.loads alone"
    )


def plan(size):
    rng, spans = np.random.default_rng(size), []
    entry = random_application(rng, size)
    replicas = replicas_at(entry, RATES, 0.85)
    for period, share in enumerate((0.15, 0.4, 0.7, 1)):
        rates = {name: rate * share for name, rate in RATES.items()}
        spans += Run(rng, entry, rates, replicas, 4000).spans(1000 * period, sampling=0.15)
    application, fitting = timed(lambda: learnt(spans))
    idle = Run(rng, entry, RATES, replicas_at(entry, RATES, 0.1), 2000)
    objectives = {name: 1.5 * np.percentile(idle.latencies_of(name), 95) for name in RATES}
    result, planning = timed(lambda: make_plan(application, Goals(objectives, RATES)))
    assert result.met
    print(
        f"{len(result.microservices)} microservices, {result.replicas} replicas: planned in {planning:.2f} s "
        f"(target 2 s), after {fitting:.1f} s to fit {len(spans):,} spans"
    )


def main():
    gc.disable()  # as `sublet plan` does
    if sys.argv[1:]:
        read("the gzipped files given", [Path(name) for name in sys.argv[1:]])
    with tempfile.TemporaryDirectory() as directory:
        for label, write in (("Jaeger JSON", as_jaeger), ("OTLP JSON, one span a line", as_otlp)):
            (path := Path(directory, "traces.gz")).write_bytes(gzip.compress(write(shop_spans()).encode()))
            read(f"simulated, {label}", [path])
    for size in (30, 500):
        plan(size)


if __name__ == "__main__":
    main()

"""LS latency and BE throughput side by side: the agent's defaults, the kubelet alone, and the 65% rule.

In each round every case serves the same arrivals, in a new random order, so that the machine's drift favours
none. A p99 is taken over all of a case's rounds, and its interval comes from resampling whole rounds.
"""

import argparse
import os
import random
import select
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.node_rig import CPUS, Rig, latencies, running
from sublet.model.tiers import Tier
from tests.support.hosts import resident


class Load(NamedTuple):
    name: str
    share: float
    bursty: bool
    rounds: int  # the fuller the CPUs, the more a p99 varies


class Run(NamedTuple):
    latencies: np.ndarray
    be_seconds: float
    idle_seconds: float  # what the rest of the node left for BE work
    load: float  # the share of the node that the rest really used
    foreign_cores: float  # taken by other work on this machine
    waiting: float  # the agent's harm signal at the end


LOADS = (
    Load("30% steady", 0.3, False, 3),
    Load("30% bursty", 0.3, True, 3),
    Load("60% steady", 0.6, False, 7),
)
WORK = ("cpu", "memory")
ALONE, AGENT, KUBELET, RULE = "no BE work", "agent", "kubelet alone", "65% rule (re-implemented)"
RULE_EVERY = 4  # rounds: it is there for its share of the CPU, which hardly varies
RESAMPLINGS = 400
TARGET = 1.15
HEADER = f"{'BE work':9}{'held by':27} p99 ms  x alone   95% interval  of idle  x rule"


def follow_koordinator_rule(rig, servers, load):
    """Each second, the besteffort group gets 65% of the node less the rest, and grows by 10% at most."""
    group = rig.host.group("besteffort")
    cores, others = max(0.65 - load, 0.01) * CPUS, rig.cpu_seconds("") - rig.cpu_seconds(group)
    while True:
        rig.host.write(group, "cpu.cfs_quota_us", round(max(cores, 0.02) * 100_000))
        if select.select([servers[0].stdout], [], [], 1)[0]:
            break
        before, others = others, rig.cpu_seconds("") - rig.cpu_seconds(group)
        cores = min(0.65 * CPUS - (others - before), cores + 0.1 * CPUS)
    rig.host.write(group, "cpu.cfs_quota_us", -1)


def measure(rig, servers, hogs, holder, **order):
    def counters():
        be = rig.cpu_seconds(rig.host.group("besteffort"))
        return np.array([time.monotonic(), be, rig.cpu_seconds("") - be, rig.foreign_cpu_seconds()])

    with running(hogs):
        before = counters()
        # Alone, the CPUs would fall idle, and a virtual machine's slow wake-ups would flatter every ratio.
        rig.order(servers, polls=holder == ALONE, **order)
        if holder == RULE:
            follow_koordinator_rule(rig, servers, order["load"])
        for server in servers:
            select.select([server.stdout], [], [])
        seconds, be, rest, foreign = counters() - before
    waiting = rig.agent.metric("sublet_agent_ls_waiting_ratio") if holder == AGENT else 0
    return Run(
        np.array(latencies(servers)),
        be,
        CPUS * seconds - rest - foreign,
        rest / (CPUS * seconds),
        foreign / seconds,
        waiting,
    )


def cases_of(number, rng):
    """A holder's two kinds of work run back to back, which gives the adaptive policy time to engage."""
    holders = [ALONE, AGENT, KUBELET, *([] if number % RULE_EVERY else [RULE])]
    for holder in rng.sample(holders, len(holders)):
        for work in [None] if holder == ALONE else rng.sample(WORK, len(WORK)):
            yield holder, work


def p99(runs, rounds):
    return np.percentile(np.concatenate([runs[number].latencies for number in rounds]), 99)


def p99_ratio(runs, alone):
    """Over the rounds that `runs` has, and its 95% interval if those are enough for one."""
    rounds = list(runs)
    ratio = p99(runs, rounds) / p99(alone, rounds)
    if len(rounds) < 3:
        return ratio, None
    draws = np.random.default_rng(0).choice(rounds, (RESAMPLINGS, len(rounds)))
    return ratio, tuple(np.percentile([p99(runs, draw) / p99(alone, draw) for draw in draws], [2.5, 97.5]))


def verdict(low, high):
    return "met" if high <= TARGET else "MISSED" if low > TARGET else "undecided"


def show(load, results):
    alone = results[ALONE, None]
    requests = sum(len(run.latencies) for run in alone.values())
    print(f"\n{load.name}: {requests:,} requests a case; p99 alone {1000 * p99(alone, alone):.1f} ms")
    print(f"LS really used {np.mean([run.load for run in results[KUBELET, 'cpu'].values()]):.0%} of the node")
    print(HEADER)
    for work in WORK:
        under_rule = np.mean([run.be_seconds for run in results[RULE, work].values()])
        for holder in (AGENT, KUBELET, RULE):
            runs = results[holder, work]
            ratio, interval = p99_ratio(runs, alone)
            be, idle = np.mean([(run.be_seconds, run.idle_seconds) for run in runs.values()], axis=0)
            span = "{:.2f} to {:.2f}".format(*interval) if interval else ""
            note = f"  p99 target {verdict(*interval)}" if interval and holder == AGENT else ""
            print(
                f"{work:9}{holder:27}{1000 * p99(runs, runs):7.1f}{ratio:9.2f}{span:>15}"
                f"{be / idle:9.0%}{be / under_rule:8.1f}{note}"
            )
    every_run = [run for runs in results.values() for run in runs.values()]
    waiting, foreign = (
        max(run.waiting for run in every_run),
        np.mean([run.foreign_cores for run in every_run]),
    )
    print(f"The agent saw LS wait for a CPU at most {waiting:.0%} of the time; it suppresses above 10%.")
    print(
        f"Other work on this machine took {foreign:.2f} cores; above 0.05 it shows in the latencies.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of each run")
    parser.add_argument("--rounds", type=int, help="of each load; by default 3 at 30%% and 7 at 60%%")
    options = parser.parse_args()
    print(f"The agent's targets: p99 at most {TARGET} x alone; 95% of the idle CPU; at 30%, 2 x the rule's")
    with Rig() as rig:
        servers = rig.start(rig.agent.place(resident("web", cpu=str(CPUS / 2))), "serve", CPUS)
        batch = [rig.agent.place(resident(f"batch-{number}", Tier.BATCH)) for number in range(2)]
        hogs = {work: [hog for pod in batch for hog in rig.start(pod, work, CPUS)] for work in WORK}
        os.nice(-20)  # or the loads would starve this process, and it would start and end each run late
        for work in WORK:  # to warm up: the programs have yet to start and to fill their memory
            measure(rig, servers, hogs[work], KUBELET, seed="warm", load=0.1, seconds=1)
        rng = random.Random(0)
        for load in LOADS:
            # A shared core's speed drifts, so the size of a request is set again for each load.
            trial = measure(rig, servers, hogs["cpu"], KUBELET, seed="size", load=0.3, seconds=3)
            rig.chunks = round(rig.chunks * 0.3 / trial.load)
            results = defaultdict(dict)
            for number in range(options.rounds or load.rounds):
                order = {
                    "seed": number,
                    "load": load.share,
                    "bursty": load.bursty,
                    "seconds": options.seconds,
                }
                for holder, work in cases_of(number, rng):
                    rig.enforce(holder == AGENT)
                    results[holder, work][number] = measure(rig, servers, hogs.get(work, ()), holder, **order)
            show(load, results)


if __name__ == "__main__":
    main()

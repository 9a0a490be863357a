"""LS latency and BE throughput side by side: the agent's defaults, the kubelet alone, and the 65% rule."""

import argparse
import contextlib
import select
import time
from collections import defaultdict

import numpy as np

from benchmarks.node_rig import CPUS, Rig, latencies, running
from sublet.model.tiers import Tier
from tests.support.hosts import resident

LOADS = {"30% steady": (0.3, False), "30% bursty": (0.3, True), "60% steady": (0.6, False)}
WORK = ("cpu", "memory")
AGENT, KUBELET, RULE = "agent", "kubelet alone", "65% rule (re-implemented)"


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
    """Latencies, and the CPU seconds of BE work, left idle for it, and taken by the rest of the machine."""

    def counters():
        be = rig.cpu_seconds(rig.host.group("besteffort"))
        foreign = rig.foreign_cpu_seconds()
        return np.array([be, CPUS * time.monotonic() - (rig.cpu_seconds("") - be) - foreign, foreign])

    with running(hogs) if hogs else contextlib.nullcontext():
        before = counters()
        rig.order(servers, **order)
        if holder == RULE:
            follow_koordinator_rule(rig, servers, order["load"])
        return latencies(servers), counters() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.1, help="of each run; there are 21 in a round")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    p99s, seconds = defaultdict(list), defaultdict(lambda: np.zeros(3))
    with Rig() as rig:
        servers = rig.start(rig.agent.place(resident("web", cpu=str(CPUS / 2))), "serve", CPUS)
        batch = [rig.agent.place(resident(f"batch-{number}", Tier.BATCH)) for number in range(2)]
        hogs = {work: [hog for pod in batch for hog in rig.start(pod, work, CPUS)] for work in WORK}
        cases = [(None, None), *((work, holder) for holder in (KUBELET, RULE, AGENT) for work in WORK)]
        for seed in range(options.rounds):
            for name, (load, bursty) in LOADS.items():
                for work, holder in cases:
                    rig.enforce(holder == AGENT)
                    order = {"seed": seed, "load": load, "bursty": bursty, "seconds": options.seconds}
                    times, used = measure(rig, servers, hogs.get(work), holder, **order)
                    p99s[name, work, holder].append(np.percentile(times, 99))
                    seconds[name, work, holder] += used

    print(
        "Targets for the agent: p99 at most 1.15 x alone; 95% of the idle CPU; at 30%, 2 x the rule's CPU\n"
    )
    print(f"{'LS load':12}{'BE work':9}{'held by':27}{'p99 ms':>7}{'x alone':>9}{'of idle':>9}{'x rule':>8}")
    for name in LOADS:
        alone = np.array(p99s[name, None, None])
        print(f"{name:12}{'none':36}{1000 * np.median(alone):7.1f}")
        for work in WORK:
            for holder in (AGENT, KUBELET, RULE):
                p99, (be, idle, _) = p99s[name, work, holder], seconds[name, work, holder]
                print(
                    f"{name:12}{work:9}{holder:27}{1000 * np.median(p99):7.1f}{np.median(p99 / alone):9.2f}"
                    f"{be / idle:9.0%}{be / seconds[name, work, RULE][0]:8.1f}"
                )
    foreign = sum(used[2] for used in seconds.values()) / len(seconds) / options.rounds / options.seconds
    print(f"\nOther work on this machine took {foreign:.2f} cores; above 0.05 it shows in the latencies.")


if __name__ == "__main__":
    main()

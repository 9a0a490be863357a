"""How soon the agent acts on a new container and on a load step, and how Mid+LS fares beside Prod+LS."""

import random
import time

import numpy as np

from benchmarks.node_rig import CPUS, Rig, latencies, running
from sublet.model.tiers import Tier
from tests.support.agents import set_policy
from tests.support.hosts import resident
from tests.support.waiting import wait_until

STEPS = 20


def seconds_until(condition):
    start = time.perf_counter()
    wait_until(condition, interval=0.001)
    return time.perf_counter() - start


def spread(seconds):
    milliseconds = 1000 * np.array(list(seconds))
    return f"median {np.median(milliseconds):.0f} ms, most {milliseconds.max():.0f} ms"


def container_starts(rig):
    """From a container's cgroup appearing, unnamed in any status, to its quota being there."""
    for number in range(40):
        pod = rig.agent.bind(resident(f"new-{number}", Tier.BATCH, cpu="500m", cpu_limit="500m"))
        rig.host.start_sandbox(pod)
        cgroup = rig.host.cgroup(pod, "app")
        time.sleep(random.uniform(0.02, 0.05))
        rig.host.make(cgroup)
        yield seconds_until(lambda cgroup=cgroup: rig.host.read(cgroup, "cpu.cfs_quota_us") == "50000")
        rig.host.stop(pod)
        rig.plane.kube.delete(pod)


def load_steps(rig, batch, stepper):
    """From LS load rising by half the node, to BE work having lost at least half of that."""
    set_policy(rig.plane, resource_threshold_config={"clusterStrategy": {"cpuSuppressThresholdPercent": 65}})

    def share():
        return int(rig.host.read(rig.host.cgroup(batch), "cpu.cfs_quota_us")) / 100_000 / CPUS

    for _ in range(STEPS):
        wait_until(lambda: share() > 0.5, interval=0.02)
        time.sleep(random.uniform(0, 0.2))  # so that steps fall anywhere between two of the agent's readings
        level = share()
        with running(stepper):
            yield seconds_until(lambda level=level: 0 < share() < level - 0.25)
    set_policy(rig.plane)


def mid_and_prod(rig, neighbours):
    """Beside a busy production pod and BE work, since weights matter only where CPUs are contested."""
    pods = {tier: rig.agent.place(resident(tier, tier, cpu=str(CPUS / 2))) for tier in (Tier.PROD, Tier.MID)}
    servers = {tier: rig.start(pod, "serve", CPUS) for tier, pod in pods.items()}

    def p99(tier, seed, enforced=True, seconds=1.5):
        rig.enforce(enforced)
        with running(neighbours):
            rig.order(servers[tier], seed=seed, load=0.3, seconds=seconds)
            return np.percentile(latencies(servers[tier]), 99)

    ratios = [p99(Tier.MID, seed) / p99(Tier.PROD, seed) for seed in range(5)]
    return np.median(ratios), p99(Tier.MID, 0, False, 0.5) / p99(Tier.PROD, 0, False, 0.5)


def main():
    with Rig() as rig:
        print(f"New container to its values: {spread(container_starts(rig))} (target: at most 200 ms)")
        batch = rig.agent.place(resident("batch", Tier.BATCH))
        hogs = rig.start(batch, "cpu", 2 * CPUS)
        stepper = rig.start(rig.agent.place(resident("busy", cpu=str(CPUS / 4))), "cpu", CPUS // 2)
        with running(hogs):
            steps = spread(load_steps(rig, batch, stepper))
        print(f"Load step to the BE quota: {steps} (target: median 100 ms)")
        enforced, alone = mid_and_prod(rig, hogs + stepper)
        print(f"Mid+LS p99 over Prod+LS p99: {enforced:.2f} (target 1.1); with the kubelet alone {alone:.1f}")


if __name__ == "__main__":
    main()

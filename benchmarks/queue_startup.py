"""The queues' share of start-up with 5,000 nodes and 150,000 pods, in one process with no API server.

Times are the thread's CPU time, so that other work on the machine does not count.
"""

import asyncio
import gc
import random
import time
import tracemalloc

import numpy as np
from msgspec.structs import replace

from benchmarks.large_cluster import QUEUES, REPLICAS, TEAMS, TIERS
from benchmarks.realistic import stored_pod
from sublet.model.store import Store
from sublet.queues.sources import Sources
from sublet.queues.tracker import Tracker
from tests.queues.world import configure
from tests.support.builders import as_pod, make_node, make_state

NODES, PODS = 5_000, 150_000


def running_pods(nodes):
    """The mix of `large_cluster`, created at random over a month."""
    chance = random.Random(1)
    for workload in range(PODS // REPLICAS):
        fields = {"workload": f"service-{workload}", "namespace": f"team-{workload % TEAMS}"}
        tier, cpu = TIERS[workload % len(TIERS)], f"{500 + workload % 500}m"
        first = as_pod(stored_pod("first", tier, "node", cpu=cpu, **fields))
        for replica in range(REPLICAS):
            name, created_at = f"service-{workload}-{replica}", float(chance.randrange(30 * 86400))
            yield replace(first, name=name, uid=name, node=chance.choice(nodes).name, created_at=created_at)


def new_tracker(nodes):
    tracker = Tracker(Sources(make_state(nodes), Store()))
    configure(tracker.sources, QUEUES)
    return tracker


def seconds_to_store(state, pods):
    started = time.thread_time()
    for pod in pods:
        state.pods.put(pod.key, pod)
    return time.thread_time() - started


async def stretches_of(work):
    """How long it held the event loop each time, in milliseconds."""
    task, stretches = asyncio.create_task(work), []
    while not task.done():
        started = time.thread_time()
        await asyncio.sleep(0)
        stretches.append((time.thread_time() - started) * 1000)
    await task
    return stretches


async def main():
    node = make_node(cpu="64", memory="256Gi", mid=("16", "64Gi"), batch=("16", "64Gi"))
    nodes = [replace(node, name=f"node-{number}") for number in range(NODES)]
    pods = list(running_pods(nodes))
    tracker, bare = new_tracker(nodes), make_state(nodes)
    for kind, is_production in (("production", True), ("tier", False)):
        some = [pod for pod in pods if pod.is_production == is_production]
        extra = seconds_to_store(tracker.sources.state, some) - seconds_to_store(bare, some)
        print(f"hearing of {len(some):,} {kind} pods: {extra:.2f} s, {extra / len(some) * 1e6:.1f} µs each")

    gc.freeze()  # as the service does after its first sync
    for title in ("building the queues", "building them anew, and freeing the old"):
        tracker.is_stale = True
        stretches = await stretches_of(tracker.catch_up())
        p99, worst = np.percentile(stretches, (99, 100))
        print(
            f"{title}: {sum(stretches) / 1000:.2f} s, in stretches of p99 {p99:.1f} ms, worst {worst:.1f} ms"
        )

    tracemalloc.start()
    second = Tracker(tracker.sources)
    await second.catch_up()
    print(f"memory: {tracemalloc.get_traced_memory()[0] / 2**20:.0f} MiB")


if __name__ == "__main__":
    asyncio.run(main())

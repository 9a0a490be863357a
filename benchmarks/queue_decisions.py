"""The queues with 50,000 waiting pods in 1,000 queues on 5,000 nodes, in one process with no API server.

Times are the thread's CPU time, so that other work on the machine does not count.
"""

import asyncio
import gc
import heapq
import itertools
import json
import random
import time
from collections import Counter, deque

import numpy as np
from msgspec.structs import replace

from app.server import create_service
from app.settings import Settings
from sublet.model.tiers import Tier
from sublet.queues.applications import Ask
from sublet.queues.tickets import GATE
from sublet.queues.tracker import Tracker
from tests.queues.world import configure, queue, queues_yaml
from tests.support.builders import make_node, make_pod, pod_manifest
from webhook.review import Reviewer

SIZES = ("500m", "1", "2", "4")


class Cluster:
    """The real service, with an outlet that only notes who was released."""

    def __init__(self, queues, nodes):
        self.service = create_service(None, Settings(demo=True))
        self.tracker, state = self.service.part(Tracker), self.service.state
        self.tracker.outlet, self.pods = self, state.pods
        for store in (state.pods, state.nodes):
            for key in list(store):
                store.remove(key)
        node = make_node(batch=("16", "64Gi"))
        self.nodes = [f"node-{number}" for number in range(nodes)]
        for name in self.nodes:
            state.nodes.put(name, replace(node, name=name))
        configure(self.tracker.sources, queues_yaml(*queues))
        self.released, self.numbers, self.chance = deque(), itertools.count(), random.Random(1)
        gates = [{"name": GATE}]
        self.kinds = {cpu: make_pod(tier=Tier.BATCH, cpu=cpu, schedulingGates=gates) for cpu in SIZES}

    def may_act(self):
        return True

    def has_room(self):
        return True

    def carry_out(self, outcome):
        if isinstance(outcome, Ask):
            self.released.append(outcome.pod)

    def submit(self, path, cpu):
        """Each pod is an application of its own, which is the costliest case."""
        name = f"pod-{next(self.numbers)}"
        pod = replace(self.kinds[cpu], name=name, uid=name, labels={"queue": path}, created_at=time.time())
        self.pods.put(pod.key, pod)

    def bind(self):
        """Returns the pods that were released since the last call."""
        pods = [
            replace(p, gates=(), node=self.chance.choice(self.nodes), phase="Running") for p in self.released
        ]
        self.released.clear()
        for pod in pods:
            self.pods.put(pod.key, pod)
        return pods


async def timed(work):
    started = time.thread_time()
    await work
    return (time.thread_time() - started) * 1000


async def backlog(waiting, queues, nodes):
    leaves = [queue(f"q{number}", guaranteed=1) for number in range(queues // 10)]
    cluster = Cluster([queue("all", *(queue(f"t{n}", *leaves) for n in range(10)), max=2 * queues)], nodes)
    paths = [f"root.all.t{team}.{leaf['name']}" for team in range(10) for leaf in leaves]
    for number in range(waiting + queues):
        cluster.submit(paths[number % queues], cluster.chance.choice(SIZES))
    return cluster


async def churn(cluster, running, rounds):
    """A pod ends and another is submitted. Returns the time from that until all that follows is decided."""
    times = []
    for _ in range(rounds):
        ended = running.pop(cluster.chance.randrange(len(running)))
        cluster.pods.remove(ended.key)
        cluster.submit(ended.labels["queue"], cluster.chance.choice(SIZES))
        times.append(await timed(cluster.tracker.catch_up()) / max(1, len(cluster.released)))
        running += cluster.bind()
        await cluster.tracker.catch_up()
    return times


async def mutate_during(cluster, work):
    """Each request's time, with that of whatever held the event loop since the last one."""
    review = {
        "request": {"uid": "1", "object": pod_manifest(tier=Tier.BATCH, labels={"queue": "root.all.t0.q0"})}
    }
    body, reviewer = json.dumps(review).encode(), cluster.service.part(Reviewer)
    task, times = asyncio.create_task(work), []
    while not task.done():
        started = time.thread_time()
        await asyncio.sleep(0)
        _, reply = await reviewer.mutate(body)
        times.append((time.thread_time() - started) * 1000)
    assert json.loads(reply)["response"]["allowed"], reply
    return times


async def decisions():
    medians = []
    for waiting, queues, nodes in ((5_000, 100, 500), (50_000, 1_000, 5_000)):
        cluster = await backlog(waiting, queues, nodes)
        gc.freeze()  # as the service does after its first sync
        built = await timed(cluster.tracker.catch_up())
        running = cluster.bind()
        await cluster.tracker.catch_up()
        times = await churn(cluster, running, 1500)
        medians.append(np.median(times))
    print(f"a decision, median: {medians[1]:.2f} ms (target: under 1); p99 {np.percentile(times, 99):.2f} ms")
    print(f"  against a tenth of the pods, queues and nodes: {medians[1] / medians[0]:.2f} times (target: 1)")
    print(f"  building the queues from nothing: {built / 1000:.1f} s")

    async def drain():
        for _ in range(3):
            for pod in running:
                cluster.pods.remove(pod.key)
                await asyncio.sleep(0)
            await cluster.tracker.catch_up()
            running.clear()
            while cluster.released:
                pod = replace(cluster.released.pop(), gates=())
                cluster.pods.put(pod.key, pod)
                running.append(pod)
                await asyncio.sleep(0)
        cluster.tracker.is_stale = True
        await cluster.tracker.catch_up()

    times = await mutate_during(cluster, drain())
    print(f"/mutate during a drain and a rebuild, p99: {np.percentile(times, 99):.2f} ms (target: under 5)")
    print(f"  p99.9: {np.percentile(times, 99.9):.2f} ms; worst: {max(times):.0f} ms")


async def fairness():
    """Equal queues with pods of different sizes and lengths, all backlogged, for 6,000 completions."""
    cluster = Cluster([queue("all", *(queue(f"q{n}") for n in range(8)), max=400)], 100)
    sizes = {f"root.all.q{number}": SIZES[number % len(SIZES)] for number in range(8)}
    for path, cpu in sizes.items():
        for _ in range(300):
            cluster.submit(path, cpu)
    ends, used, core_seconds, now = [], Counter(), Counter(), 0.0
    for completion in range(6000):
        await cluster.tracker.catch_up()
        for pod in cluster.bind():
            path = pod.labels["queue"]
            used[path] += pod.cpu_milli
            heapq.heappush(ends, (now + cluster.chance.expovariate(1 / (1 + int(path[-1]))), pod.key, pod))
            cluster.submit(path, sizes[path])
        end, _, pod = heapq.heappop(ends)
        core_seconds.update({path: cores * (end - now) for path, cores in used.items()} if completion else {})
        now = end
        used[pod.labels["queue"]] -= pod.cpu_milli
        cluster.pods.remove(pod.key)
    equal = core_seconds.total() / len(sizes)
    worst = max(abs(share / equal - 1) for share in core_seconds.values())
    print(f"backlogged equal queues: within {worst:.1%} of equal shares (target: 5%)")
    print(f"  their parent's max was {core_seconds.total() / now / 400_000:.1%} used")


async def main():
    await fairness()
    await decisions()


if __name__ == "__main__":
    asyncio.run(main())

"""The capacity loop at the size of the largest clusters, in one process and with no API server."""

import asyncio
import gc
import random
import statistics
import time
import tracemalloc

import msgspec
import numpy as np
from msgspec.structs import replace

from sublet.capacity.inputs import Report
from sublet.capacity.profile_keeper import SETS, set_of
from sublet.capacity.recorder import Recorder
from sublet.capacity.workloads import Workloads, pack_window
from sublet.model.history import ProfileSet
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.report import ReportStatus
from sublet.model.tiers import Tier
from tests.capacity.situations import GIB, MIDNIGHT, Rehearsal, sample_of, status_of, usage
from tests.support.builders import make_node, make_pod

PODS_PER_NODE = 30
TIERS = [Tier.PROD] * 20 + [Tier.MID] * 5 + [Tier.BATCH] * 5


def build(nodes):
    """A cluster with five pods to a workload, and what its agents and last leader have stored."""
    chance, kinds = (
        random.Random(1),
        {tier: make_pod(tier=tier, cpu="1", memory="4Gi", node="n") for tier in Tier},
    )
    names = [f"node-{number}" for number in range(nodes)]
    workloads = [f"team-{n % 200}/Deployment/service-{n}" for n in range(nodes * PODS_PER_NODE // 5)]
    pods = [
        replace(
            kinds[tier],
            uid=f"{node}-{at:026}",
            name=f"{node}-{at}",
            node=node,
            workload=chance.choice(workloads),
        )
        for node in names
        for at, tier in enumerate(TIERS)
    ]
    cluster = Rehearsal([make_node(name, cpu="32", memory="128Gi") for name in names], pods)
    cluster.agents.clear()
    merged, sets = Workloads(), {}
    used = np.random.default_rng(1).uniform((50, GIB / 2), (500, 2 * GIB), (len(workloads), 2))
    merged.observe(pack_window(MIDNIGHT, workloads, used, dict.fromkeys(workloads, 7 * 86_400)), MIDNIGHT)
    for workload in workloads:
        sets.setdefault(set_of(workload), []).append(workload)
    stored = {
        name: msgspec.json.encode(ProfileSet(workloads=w, profiles=merged.pack(w)))
        for name, w in sets.items()
    }

    recorder, reports = Recorder(), {}
    for name in names:
        sample = sample_of([(pod, usage(0.3, 1.2)) for pod in cluster.state.pods_on(name)], MIDNIGHT, 300)
        if not reports:
            recorder.observe(sample, ColocationPolicy())
            summary = recorder.summary()
        here = [each.pod.workload for each in sample.pods]
        window = pack_window(MIDNIGHT, here, used[: len(here)], dict.fromkeys(here, 300))
        reports[name] = msgspec.json.encode(status_of(sample, replace(summary, window=window)))
    return cluster, stored, reports


def microseconds(call, repeats=2000):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def holds_while(work):
    """The event loop's processor time between two turns of another task, in milliseconds."""
    holds, task = [], asyncio.ensure_future(work)
    while not task.done():
        start = time.thread_time()
        await asyncio.sleep(0)
        holds.append(time.thread_time() - start)
    await task
    return [hold * 1000 for hold in holds if hold > 0.0001]


def take_reports(cluster, reports, seconds=0):
    for name, encoded in reports.items():
        status = msgspec.json.decode(encoded, type=ReportStatus)
        status = replace(status, sampled_at=status.sampled_at.replace(second=seconds))
        cluster.inputs.reports.put(name, Report.of(name, status))


async def event_microseconds(cluster, count=400):
    """A bind and a deletion, each with the survey that follows it."""
    pods = [
        make_pod(f"new-{at}", tier=Tier.MID, node=f"node-{at}", owner="StatefulSet/new")
        for at in range(count)
    ]
    start = time.process_time()
    for change in (
        lambda pod: cluster.state.pods.put(pod.key, pod),
        lambda pod: cluster.state.pods.remove(pod.key),
    ):
        for pod in pods:
            change(pod)
        await cluster.book.refresh(cluster.now)
    return (time.process_time() - start) / (2 * count) * 1e6


async def start(nodes, traced=False):
    """Read, survey and lead. Tracing memory slows everything, so it gets a run of its own."""
    cluster, stored, reports = build(nodes)
    gc.collect()
    gc.freeze()
    if traced:
        tracemalloc.start()
    started = time.process_time()
    for name, encoded in stored.items():
        cluster.inputs.profile_sets.put(name, msgspec.json.decode(encoded, type=ProfileSet))
    take_reports(cluster, reports)
    await cluster.book.refresh(cluster.now)
    seconds = time.process_time() - started
    gc.freeze()  # as the service does after its first sync
    take_reports(cluster, reports, seconds=1)
    holds = await holds_while(cluster.tick())
    for _ in range(SETS):
        holds += await holds_while(cluster.keepers[0].keep(cluster.now + 3600))
    memory = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    return cluster, seconds, memory, holds


async def node_writes_per_second(nodes=5, hours=4):
    """Scaled to 5,000 nodes whose pods wander around a daily swing, once their profiles are known."""
    chance, names = random.Random(2), [f"node-{number}" for number in range(nodes)]
    cluster = Rehearsal([make_node(name, cpu="32", memory="128Gi") for name in names])
    for at in range(nodes * 8):
        cluster.bind(f"web-{at}", names[at % nodes], cpu="3", memory="12Gi", owner=f"StatefulSet/web-{at}")
        cluster.used[f"web-{at}"] = lambda now: usage(
            max(chance.gauss(1, 0.33), 0) * (0.8 + 0.4 * np.sin(now * 2 * np.pi / 86_400)),
            chance.gauss(5, 0.2),
        )
    await cluster.run(12 * 3600, step=240)
    cluster.writes.clear()
    await cluster.run(hours * 3600, step=60)
    return cluster.writes.count("Node") / (hours * 3600) * 5000 / nodes


async def main():
    cluster, seconds, _, holds = await start(5000)
    rows, pod = cluster.state.rows_of([f"node-{at}" for at in range(1000, 1500)]), make_pod(tier=Tier.MID)
    small, _, memory, _ = await start(500, traced=True)
    events = [min([await event_microseconds(each) for _ in range(3)]) for each in (small, cluster)]
    for figure, value, target in (
        ("start-up at 5,000 nodes, 150,000 pods, s", seconds, "under 4"),
        ("held as leader, ten times 500 nodes, MiB", 10 * memory, "under 150"),
        ("event loop held, p99, ms", np.percentile(holds, 99), "about 2"),
        ("event loop held, longest, ms", max(holds), "about 2"),
        (
            "refusals for 500 nodes, µs",
            microseconds(lambda: list(cluster.advisor.refusals(pod, rows))),
            "under 50",
        ),
        ("scores for 500 nodes, µs", microseconds(lambda: cluster.advisor.scores(pod, rows)), "under 50"),
        ("a pod event at 5,000 nodes, µs", events[1], ""),
        ("the same, over its cost at 500", events[1] / events[0], "1"),
        ("Node writes a second at 5,000 nodes", await node_writes_per_second(), "low"),
    ):
        print(f"{figure:<44}{value:>8.2f}  {target}")


if __name__ == "__main__":
    asyncio.run(main())

"""Whatever arrives, ends and restarts, in whatever order."""

import gc
import sys
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.model.tiers import Tier
from sublet.queues.applications import Application, Ask
from sublet.queues.lines import Line
from tests.queues.world import World, pod_group, queue, task_groups

MAX = {"root.t": 10, "root.t.a": 8, "root.t.b": 6, "root.c": 7}
USER_MAX, MAX_APPLICATIONS = 6, 2
LEAVES = ("t.a", "t.b", "c")

policies = st.sampled_from(["fifo", "fair", "stateaware"])
arrivals = st.tuples(
    st.sampled_from(["pods", "spark", "pod group", "task group"]),
    st.sampled_from(LEAVES),
    st.sampled_from(["ann", "bob"]),
    st.integers(1, 3),  # pods
    st.integers(1, 2),  # cores each
    st.sampled_from([Tier.BATCH, Tier.BATCH, Tier.MID]),
    st.integers(0, 1),  # priority
)
happenings = st.tuples(st.sampled_from(["finish", "delete", "tick", "reap", "restart"]), st.integers(0, 50))
histories = st.lists(arrivals | happenings, min_size=5, max_size=30)


def make_world(policy):
    properties = {"application.sort.policy": policy}
    limits = [{"users": ["*"], "maxresources": {"vcore": USER_MAX}}]
    children = queue("a", guaranteed=4, max=8), queue("b", guaranteed=4, max=6)
    return World(
        queue("t", *children, max=10, properties=properties, limits=limits),
        queue("c", max=7, maxapplications=MAX_APPLICATIONS, properties=properties),
        nodes=(6, 6),
    )


def arrive(world, name, kind, leaf, user, count, cores, tier, priority):
    fields = {"app": name, "user": user, "cpu": cores, "tier": tier, "priority": priority}
    if kind == "spark":
        world.submit(f"{name}-driver", leaf, role="driver", **fields)
        return
    if kind == "pod group":
        fields["labels"] = pod_group(name, count)
    elif kind == "task group":
        fields["annotations"] = task_groups(all=(count, cores)) | {
            "yunikorn.apache.org/task-group-name": "all"
        }
    world.submit_many(f"{name}-", count, leaf, **fields)


def play(world, history):
    """Yields after each happening. A driver that is running creates its executor."""
    for number, (what, *details) in enumerate(history):
        running = [name for name in world.released() if world.pod(name).node]
        if what in ("finish", "delete") and running:
            getattr(world, what)(running[details[0] % len(running)])
        elif what == "tick":
            world.tick(details[0])
        elif what in ("reap", "restart"):
            getattr(world, what)()
        elif len(details) > 1:
            arrive(world, f"app{number}", what, *details)
        world.run()
        yield
        start_executors(world)
        yield


def start_executors(world):
    names = {pod.name for pod in world.pods.values()}
    for pod in list(world.pods.values()):
        app = pod.labels["applicationId"]
        if pod.name.endswith("driver") and pod.holds_node and f"{app}-exec" not in names:
            marks = {"labels": {"queue": pod.labels["queue"]}, "annotations": dict(pod.annotations)}
            world.submit(f"{app}-exec", app=app, role="executor", cpu=2, tier=pod.tier, **marks)
    world.run()


@settings(max_examples=120)
@given(policies, histories)
def test_no_limit_is_exceeded_and_the_books_match_a_rebuild(policy, history):
    world = make_world(policy)
    for _ in play(world, history):
        cores, applications = Counter(), set()
        for pod in map(world.pod, world.released()):
            path = pod.labels["queue"]
            for holder in (path, path.rpartition(".")[0]):
                cores[holder] += pod.cpu_milli / 1000
            if path == "root.c":
                applications.add(pod.labels["applicationId"])
            else:
                cores[world.place(pod.name).user] += pod.cpu_milli / 1000
        assert all(cores[path] <= most for path, most in MAX.items())
        assert max(cores["ann"], cores["bob"]) <= USER_MAX
        assert len(applications) <= MAX_APPLICATIONS
    rebuilt = world.rebuilt()
    for path, kept in world.engine.tree.queues.items():
        fresh = rebuilt.tree.queues[path]
        assert (kept.waiting, kept.leaving) == (fresh.waiting, fresh.leaving)
        assert kept.applications_running == fresh.applications_running
    for key, (application,) in world.engine.registry.applications.items():
        assert [application.used] == [fresh.used for fresh in rebuilt.registry.applications[key]]


@settings(max_examples=120)
@given(policies, histories)
def test_everything_finishes_and_nothing_is_left_behind(policy, history):
    world = make_world(policy)
    for _ in play(world, history):
        pass
    for _ in range(200):
        world.reap()
        start_executors(world)
        running = {name for name in world.released() if world.pod(name).node}
        # A driver ends only once it has had an executor.
        ended = [name for name in running if not name.endswith("driver")]
        ended += [f"{name[:-5]}-driver" for name in ended if name.endswith("exec")]
        world.finish(*running.intersection(ended))
        if not world.run() and not ended:
            world.delete(*[pod.name for pod in world.pods.values() if pod.finished and "exec" in pod.name])
            world.tick(30)
        if not world.released() and not world.tick(30) and not world.reap():
            break
    # Only a gang that has lost a member for good may still wait.
    assert {world.place(name).reason for name in world.waiting()} <= {"GangIncomplete"}
    assert not world.released()

    world.delete(*[pod.name for pod in world.pods.values()])
    world.run()
    engine = world.engine
    for account in (*engine.tree.queues.values(), engine.cluster):
        left = (account.used, account.kept, account.claimed, account.leaving, account.waiting, account.holds)
        assert not any(left) and not account.stalled and not account.applications_running
    assert not any(queue.lines or queue.running for queue in engine.tree.queues.values())
    assert not (
        engine.registry.applications or engine.registry.gangs or engine.waiting.aside or engine.waiting.untold
    )
    assert (engine.cluster.seats.free("pods") == world.state.allocatable["pods"]).all()


def test_memory_is_flat_under_churn():
    def alive():
        return [sys.getrefcount(kind) for kind in (Ask, Application, Line)]  # each instance holds its class

    world = make_world("fair")
    gc.collect()
    gc.disable()  # the service seldom collects, so nothing may be left to the collector
    try:
        before = alive()
        for number in range(30):
            for kind in ("pods", "spark", "pod group", "task group"):
                arrive(world, f"{kind}{number}", kind, "t.a", f"user{number}", 3, 2, Tier.BATCH, 0)
            world.tick()
            world.delete(*[pod.name for pod in world.pods.values()])
        world.run()
        assert alive() == before
    finally:
        gc.enable()

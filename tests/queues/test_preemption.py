import pytest

from sublet.model.tiers import Tier
from sublet.queues.tickets import ALLOW_PREEMPTION
from tests.queues.world import World, pod_group, queue


def teams(a=None, b=None, limit="quota", **partition):
    """Two queues that are each sure of 2 of 4 cores."""
    children = queue("a", guaranteed=2, properties=a), queue("b", guaranteed=2, properties=b)
    if limit == "quota":
        return World(queue("t", *children, max=4), **partition)
    return World(queue("t", *children), nodes=(2, 2), **partition)


def borrowed(world, **fields):
    world.submit_many("a", 4, "t.a", **fields)
    world.run()
    return world


@pytest.mark.parametrize("limit", ["quota", "offers"])
def test_a_queue_is_brought_up_to_its_guarantee_and_no_further(limit):
    world = borrowed(teams(limit=limit))
    world.submit_many("b", 4, "t.b")
    world.tick(29)
    assert world.removed == {}
    world.tick(2)
    assert len(world.removed) == 2
    world.tick(60)
    assert world.reap() == ["b0", "b1"]
    world.submit_many("again", 2, "t.a")
    world.tick(60)
    assert len(world.removed) == 2


@pytest.mark.parametrize("limit", ["quota", "offers"])
def test_what_is_freed_is_held_for_the_pod_that_waited(limit):
    world = borrowed(teams(limit=limit))
    world.submit("large", "t.b", cpu=2)
    world.tick(31)
    first, second = world.removed
    assert world.pod(first).node == world.pod(second).node
    world.submit("urgent", "t.a", priority=100)
    world.delete(first)
    assert world.run() == []
    assert world.reap() == ["large"]


def test_executors_go_before_drivers_and_pods_that_opted_out_go_last():
    world = teams()
    world.submit("driver", "t.a", app="x", role="driver")
    world.submit_many("executor", 2, "t.a", app="x", role="executor")
    world.submit("precious", "t.a", annotations={ALLOW_PREEMPTION: "false"})
    world.run()
    world.submit("b", "t.b")
    world.tick(31)
    assert list(world.removed) == ["executor1"]


def test_opting_out_does_not_save_the_only_candidates():
    world = borrowed(teams(), annotations={ALLOW_PREEMPTION: "false"})
    world.submit("b", "t.b")
    world.tick(31)
    assert list(world.removed) == ["a3"]


@pytest.mark.parametrize(
    ("queues", "victims"),
    [
        ({"a": {"preemption.policy": "disabled"}}, {}),
        ({"b": {"preemption.policy": "fence"}}, {}),
        ({"b": {"preemption.delay": "5m"}}, {}),
        ({"preemption": {"enabled": False}}, {}),
        ({}, {"priority": 1}),
        ({}, {"tier": Tier.PROD, "priority": -10}),
        ({}, {"cpu": 4}),
    ],
    ids=["disabled", "fenced in", "delayed", "off", "higher priority", "production", "below its guarantee"],
)
def test_nobody_is_preempted_against_the_laws(queues, victims):
    world = borrowed(teams(**queues), **victims)
    world.submit("b", "t.b")
    world.tick(31)
    assert (world.removed, "b" in world.waiting()) == ({}, True)


def test_nobody_is_evicted_in_vain():
    world = teams()
    world.submit("low", "t.a")
    world.submit_many("high", 3, "t.a", priority=1)
    world.run()
    world.submit("b", "t.b", cpu=2)
    world.tick(31)
    assert world.removed == {}


def test_a_new_leader_counts_on_the_victims_that_are_leaving_already():
    world = borrowed(teams())
    world.submit("b", "t.b")
    world.tick(31)
    world.restart()
    world.tick(31)
    assert list(world.removed) == ["a3"]
    assert world.reap() == ["b"]


def test_victims_are_taken_once_for_a_whole_gang():
    world = World(queue("t", queue("a"), queue("b", guaranteed=6), max=6))
    world.submit_many("a", 6, "t.a")
    world.run()
    world.submit_many("g", 2, "t.b", labels=pod_group("g", 2))
    world.tick(31)
    world.tick(31)
    assert list(world.removed) == ["a5", "a4"]
    assert world.reap() == ["g0", "g1"]


def test_a_large_guarantee_is_restored_in_one_sweep_across_many_nodes():
    world = World(queue("a"), queue("b", guaranteed=30), nodes=[1] * 40)
    world.submit_many("a", 40, "a")
    world.run()
    world.submit_many("b", 40, "b")
    world.tick(31)
    assert len(world.removed) == len(world.reap()) == 30


def test_the_one_node_that_can_be_cleared_is_found_among_many():
    world = World(queue("a"), queue("b", guaranteed=2), nodes=[2] + [1] * 30)
    world.submit_many("a", 32, "a")
    world.run()
    world.submit("large", "b", cpu=2)
    for _ in range(5):
        world.tick(31)
    assert sorted(world.removed) == ["a0", "a1"]

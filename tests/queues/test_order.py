from collections import Counter

import pytest

from sublet.queues.reasons import QueueReason
from tests.queues.world import World, queue

FAIR = {"application.sort.policy": "fair"}


def test_fifo_serves_the_oldest_application_first_but_priority_before_that():
    world = World(queue("a"))
    world.submit("old-1", "a", app="old")
    world.submit("new", "a", app="new")
    world.submit("old-2", "a", app="old", cpu=8)
    world.submit("urgent", "a", priority=5)
    assert [world.place(name).position for name in ("urgent", "old-1", "old-2", "new")] == [1, 2, 3, 4]
    assert world.run() == ["urgent", "old-1", "old-2", "new"]


def test_priority_can_be_switched_off():
    world = World(queue("a", properties={"application.sort.priority": "disabled"}))
    world.submit("old", "a")
    world.submit("urgent", "a", priority=5)
    assert world.run() == ["old", "urgent"]


@pytest.mark.parametrize(
    ("properties", "first"),
    [({}, "a"), ({"priority.policy": "fence"}, "b"), ({"priority.offset": "-6"}, "b")],
)
def test_a_fence_or_an_offset_changes_a_queues_priority(properties, first):
    world = World(queue("a", properties=properties), queue("b"))
    world.submit("b", "b", priority=5)
    world.submit("a", "a", priority=10)
    assert world.run()[0] == first


def test_fair_equalises_dominant_shares():
    # The example of Ghodsi et al., "Dominant Resource Fairness" (2011).
    world = World(queue("a", max={"vcore": 9, "memory": "18Gi"}, properties=FAIR))
    world.submit_many("memory", 9, "a", app="a", cpu=1, memory="4Gi")
    world.submit_many("cpu", 9, "a", app="b", cpu=3, memory="1Gi")
    world.run()
    assert (len(world.released("memory")), len(world.released("cpu"))) == (3, 2)


def test_a_user_gains_nothing_by_submitting_more_applications():
    world = World(queue("a", max=8, properties=FAIR))
    world.submit_many("many", 20, "a", user="greedy")
    world.submit_many("one", 20, "a", user="modest", app="one")
    world.run()
    assert len(world.released("one")) == 4


def test_queues_share_the_nodes_in_proportion_to_their_guarantees():
    world = World(queue("a", guaranteed=1), queue("b", guaranteed=3), nodes=(8, 8))
    world.submit_many("a", 20, "a")
    world.submit_many("b", 20, "b")
    assert Counter(name[0] for name in world.run()) == {"a": 4, "b": 12}


def test_equal_queues_take_turns_at_a_single_slot():
    world = World(queue("top", queue("a"), queue("b"), queue("c"), max=1))
    for name in "abc":
        world.submit_many(name, 3, f"top.{name}")
    while released := world.run():
        world.finish(*released)
    assert "".join(name[0] for name in world.order) == "abcabcabc"


def test_stateaware_starts_one_application_at_a_time():
    world = World(queue("a", properties={"application.sort.policy": "stateaware"}))
    for name in ("one", "two", "three"):
        world.submit(name, "a", app=name)
    assert world.run() == ["one"]
    assert world.place("two").reason is QueueReason.APPLICATION_STARTING
    world.submit("one-more", "a", app="one")
    assert world.run() == ["one-more", "two"]
    assert world.tick(301) == ["three"]


@pytest.mark.parametrize("limit", [{"max": 4}, {"nodes": (4,)}, {"nodes": (4, 3, 3)}], ids=str)
def test_a_stream_of_small_pods_does_not_starve_a_large_one(limit):
    world = World(queue("a", max=limit.get("max")), nodes=limit.get("nodes", (100,)))
    world.submit_many("early", sum(limit.get("nodes", (4,))), "a")
    world.run()
    world.submit("large", "a", cpu=4)
    world.submit_many("small", 100, "a")
    while "large" not in world.order:
        world.finish(world.released()[-1 if len(world.order) % 2 else 0])
        world.run()
    assert len(world.waiting()) > 80


def test_small_pods_keep_flowing_past_a_large_one_that_waits_for_a_service_to_end():
    world = World(queue("a", max=4))
    world.submit("service", "a", cpu=2)
    world.submit("large", "a", cpu=3)
    world.submit_many("small", 10, "a")
    while small := [name for name in world.run() if name != "service"]:
        world.finish(*small)
    assert world.waiting() == ["large"]


def test_a_pod_that_passed_and_never_ends_does_not_close_the_line_for_good():
    world = World(queue("a", max=4))
    world.submit("service", "a", cpu=2)
    world.submit("large", "a", cpu=3)
    world.submit_many("small", 3, "a")
    world.run()
    world.finish("small0")
    assert world.run() == []
    assert world.place("small2").message == "room in queue root.a is held for default/large"
    assert world.tick(121) == ["small2"]

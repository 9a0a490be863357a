"""Pods that another controller gates too."""

from sublet.model.tiers import Tier
from sublet.queues.tickets import GATE
from tests.queues.world import World, pod_group, queue

THEIRS = "example.com/approval"
BOTH = [{"name": THEIRS}, {"name": GATE}]


def test_a_pod_holds_no_quota_and_no_place_until_our_gate_is_its_last():
    world = World(queue("a", max=1))
    world.submit("unapproved", "a", app="x", schedulingGates=BOTH)
    world.submit_many("p", 2, "a", app="x")
    assert world.run() == ["p0"]
    place = world.place("unapproved")
    assert (place.position, place.reason) == (None, "GatedByAnotherController")
    assert THEIRS in place.message
    world.change("unapproved", gates=(GATE,))
    world.finish("p0")
    assert world.run() == ["unapproved"]


def test_a_pod_group_does_not_start_without_it():
    world = World()
    world.submit("ready", labels=pod_group("g", 2))
    world.submit("unapproved", labels=pod_group("g", 2), schedulingGates=BOTH)
    assert world.run() == []
    world.change("unapproved", gates=(GATE,))
    assert world.run() == ["ready", "unapproved"]


def test_one_that_never_had_our_gate_is_stuck_like_any_pod_that_cannot_start():
    world = World(queue("a", max=1))
    world.submit("unapproved", "a", tier=Tier.PROD, schedulingGates=[{"name": THEIRS}])
    world.tick(1000)
    assert world.removed == {}
    world.submit("next", "a", tier=Tier.PROD)
    world.tick()
    assert world.removed == {"unapproved": "ApplicationStuck"}


def test_one_that_never_had_our_gate_takes_no_room_on_the_nodes_until_it_can_be_bound():
    world = World(nodes=(2,), binds=False)
    world.submit("unapproved", schedulingGates=[{"name": THEIRS}])
    world.submit("large", cpu=2)
    assert world.run() == ["large"]
    world.delete("large")
    world.change("unapproved", gates=())
    world.submit("later", cpu=2)
    assert world.run() == []

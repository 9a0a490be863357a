import json

import pytest

from sublet.model.quotas import PodGroup, PodGroupSpec
from sublet.queues.reasons import QueueReason
from sublet.queues.tickets import YUNIKORN
from tests.queues.world import World, pod_group, queue, task_groups

KOORDINATOR = "gang.scheduling.koordinator.sh/"


def member(group, annotations=None):
    return {"annotations": {f"{YUNIKORN}task-group-name": group} | (annotations or {})}


def submit_driver(world, app, parameters=""):
    groups = task_groups(parameters, driver=(1, 1), workers=(3, 1))
    world.submit(f"{app}-driver", "a", app=app, **member("driver", groups))


def test_a_pod_group_waits_for_its_minimum_and_holds_nothing_meanwhile():
    world = World(queue("a", max=3))
    world.submit_many("g", 2, "a", labels=pod_group("g", 3))
    world.submit("other", "a")
    assert world.run() == ["other"]
    assert world.place("g0").message == "default/g has 2 of its 3 pods"
    world.submit("g2", "a", labels=pod_group("g", 3))
    assert world.run() == []
    world.finish("other")
    assert world.run() == ["g0", "g1", "g2"]


def test_interleaved_gangs_do_not_deadlock():
    world = World(queue("a", max=4))
    for number in range(3):
        for name in "xy":
            world.submit(f"{name}{number}", "a", labels=pod_group(name, 3))
    assert world.run() == ["x0", "x1", "x2"]
    world.finish("x0", "x1", "x2")
    assert world.run() == ["y0", "y1", "y2"]


def test_a_gang_waits_until_the_nodes_can_hold_it_though_their_sum_could():
    world = World(nodes=(3, 3, 3))
    world.submit("filler", cpu=2)
    world.run()
    world.submit_many("g", 3, cpu=2, labels=pod_group("g", 3))
    assert world.run() == []
    assert world.place("g0").reason is QueueReason.NO_ROOM
    world.finish("filler")
    assert len(world.run()) == 3


def test_a_pod_group_object_gives_the_minimum():
    world = World()
    world.submit_many("g", 2, labels={"scheduling.x-k8s.io/pod-group": "g"})
    assert world.run() == []
    world.sources.pod_groups[0].put("default/g", PodGroup(spec=PodGroupSpec(min_member=2)))
    world.restart()
    assert len(world.run()) == 2


def test_pods_whose_pod_group_never_appears_are_not_stranded():
    world = World()
    world.submit("g", labels={"scheduling.x-k8s.io/pod-group": "g"})
    assert world.tick(601) == ["g"]


def test_partner_gangs_start_together():
    world = World()
    partners = {f"{KOORDINATOR}groups": json.dumps(["default/ps", "default/workers"])}
    for name, count in (("ps", 1), ("workers", 2)):
        assert world.run() == []
        marks = {f"{KOORDINATOR}name": name, f"{KOORDINATOR}min-available": str(count)}
        world.submit_many(name, count, annotations=marks | partners)
    assert len(world.run()) == 3


def test_a_jobs_last_completions_need_no_quorum():
    world = World()
    world.submit_many("g", 2, labels=pod_group("g", 2))
    world.finish(*world.run())
    world.submit("last", labels=pod_group("g", 2))
    assert world.run() == ["last"]


@pytest.mark.parametrize("restarts", [False, True])
def test_task_groups_book_room_for_members_that_do_not_exist_yet(restarts):
    world = World(queue("a", max=6))
    submit_driver(world, "one")
    submit_driver(world, "two")
    assert world.run() == ["one-driver"]
    if restarts:
        world.restart()
    world.submit("other", "a", cpu=3)
    world.submit_many("one-worker", 3, app="one", **member("workers"))
    assert world.run() == ["one-worker0", "one-worker1", "one-worker2"]
    assert world.engine.tree.queues["root.a"].used["vcore"] == 4000


def test_a_gang_larger_than_its_queue_is_set_aside():
    world = World(queue("a", max=3))
    submit_driver(world, "one")
    world.submit("other", "a")
    assert world.run() == ["other"]
    assert world.place("one-driver").message == "its gang needs vcore 4; queue root.a allows 3 in all"


@pytest.mark.parametrize("style", ["Soft", "Hard"])
def test_a_gang_whose_members_never_come_gives_their_room_back_and_runs_on(style):
    world = World(queue("a", max=4))
    submit_driver(world, "one", f"placeholderTimeoutInSeconds=60 gangSchedulingStyle={style}")
    world.submit("other", "a", cpu=3)
    world.run()
    assert world.tick(59) == []
    assert world.tick(2) == ["other"]
    assert world.removed == {}


@pytest.mark.parametrize("cluster", [{"nodes": (2,)}, {"binds": False}])
def test_a_hard_gang_that_gets_no_nodes_fails(cluster):
    world = World(queue("a"), **cluster)
    submit_driver(world, "one", "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard")
    world.tick(61)
    assert world.removed == {"one-driver": QueueReason.GANG_TIMED_OUT}


def test_a_soft_gang_that_the_nodes_cannot_hold_goes_on_as_ordinary_pods():
    world = World(queue("a"), nodes=(2,))
    submit_driver(world, "one", "placeholderTimeoutInSeconds=60")
    assert world.run() == []
    assert world.tick(61) + world.tick() == ["one-driver"]


def test_a_pod_group_that_is_only_partly_bound_is_taken_down_whole():
    world = World(binds=False)
    world.submit_many("g", 2, labels=pod_group("g", 2))
    world.run()
    world.change("g0", node="node-0", phase="Running")
    world.tick(601)
    assert world.removed == dict.fromkeys(("g0", "g1"), QueueReason.GANG_TIMED_OUT)


@pytest.mark.parametrize("restart_after", [10, 5000])
def test_a_new_leader_does_not_time_out_a_gang_that_started_and_then_shrank(restart_after):
    world = World(queue("a"))
    submit_driver(world, "one", "gangSchedulingStyle=Hard")
    world.submit_many("worker", 3, app="one", **member("workers"))
    world.tick(restart_after)
    world.delete("worker0", "worker1")
    world.restart()
    world.tick(1000)
    assert world.removed == {}
    assert world.engine.tree.root.used["vcore"] == 2000


def test_a_spark_driver_in_a_pod_group_does_not_wait_for_executors_that_it_has_to_create():
    world = World(queue("a", max=3))
    world.submit("driver", "a", role="driver", labels=pod_group("g", 3))
    world.submit("other", "a")
    assert world.run() == ["driver"]

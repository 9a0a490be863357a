import pytest

from sublet.queues.reasons import QueueReason
from tests.queues.world import World, queue


def driver(world, app, **fields):
    world.submit(f"{app}-driver", "a", role="driver", labels={"spark-app-selector": app}, **fields)


def executors(world, app, count=1, **fields):
    world.submit_many(f"{app}-exec", count, role="executor", labels={"spark-app-selector": app}, **fields)


@pytest.fixture(params=["quota", "offers"])
def world(request):
    """Room for six cores, limited one way or the other."""
    return World(queue("a", max=6)) if request.param == "quota" else World(queue("a"), nodes=(6,))


def test_a_driver_starts_only_while_every_driver_keeps_room_for_an_executor(world):
    for app in "abcdef":
        driver(world, app)
    assert world.run() == ["a-driver", "b-driver", "c-driver"]
    assert "with one executor" in world.place("d-driver").message
    executors(world, "a", 5)
    assert world.run() == ["a-exec0"]
    executors(world, "c")
    assert world.run() == ["c-exec0"]


def test_the_estimate_follows_the_executors_that_the_queue_has_seen(world):
    driver(world, "a")
    executors(world, "a", cpu=4)
    world.finish(*world.run())
    driver(world, "b")
    driver(world, "c")
    assert world.run() == ["b-driver"]


def test_a_guess_that_could_never_fit_does_not_stop_a_driver(world):
    driver(world, "a", cpu=4)
    assert world.run() == ["a-driver"]


def test_the_youngest_drivers_make_way_when_executors_turn_out_larger(world):
    for app in "abc":
        driver(world, app)
    world.run()
    for app in "abc":
        executors(world, app, cpu=4)
    driver(world, "late")
    assert world.tick() == []
    world.tick(21)
    world.tick(21)
    assert world.removed == {"c-driver": QueueReason.DRIVER_MADE_WAY}
    world.delete("c-exec0")
    assert world.reap() == ["a-exec0"]


def test_no_driver_makes_way_while_another_application_is_getting_on(world):
    for app in "abc":
        driver(world, app)
    world.run()
    executors(world, "c", cpu=2)
    world.run()
    executors(world, "a", cpu=2)
    world.tick()
    world.tick(60)
    assert (world.removed, world.waiting()) == ({}, ["a-exec0"])


def test_under_dynamic_allocation_an_idle_driver_keeps_room_to_come_back(world):
    driver(world, "a")
    executors(world, "a", 5)
    world.run()
    world.submit_many("other", 6, "a")
    world.delete(*world.released("a-exec"))
    assert len(world.run()) == 4
    executors(world, "a")
    assert world.run() == ["a-exec0"]


def test_in_client_mode_executors_are_one_application_with_no_driver(world):
    executors(world, "a", 7, queue="a")
    assert len(world.run()) == 6
    assert world.engine.tree.root.applications_running == 1


def test_a_finished_driver_leaves_no_executor_holding_quota(world):
    driver(world, "a")
    executors(world, "a", 7)
    world.run()
    world.finish("a-driver", phase="Failed")
    assert world.tick(11) == []
    assert set(world.removed.values()) == {QueueReason.DRIVER_FINISHED}
    world.reap()
    assert world.engine.tree.root.used == {}


def test_a_driver_whose_executors_can_never_run_gives_its_quota_back():
    world = World(queue("a", max=4))
    driver(world, "a", cpu=2)
    executors(world, "a", cpu=3)
    world.submit("other", "a", cpu=3)
    world.tick()
    assert world.place("a-exec0").message.startswith("it, with its driver, needs vcore 5")
    world.tick(901)
    assert world.removed == {"a-driver": QueueReason.STUCK}


def test_no_driver_makes_way_for_an_executor_that_lacks_something_other_than_room():
    world = World(queue("a"), nodes=(6,))
    for app in "ab":
        driver(world, app)
    world.run()
    world.binds = False
    executors(world, "a")
    world.run()
    world.change("a-exec0", unschedulable=True)
    world.tick()
    world.tick(1000)
    assert world.removed == {}

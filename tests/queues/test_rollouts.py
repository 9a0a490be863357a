"""A workload outlives its pods, and its template may change under them."""

import pytest

from sublet.queues.reasons import QueueReason
from sublet.queues.views import queue_views
from tests.queues.world import World, queue


def revision(name):
    return {"owner": f"ReplicaSet/web-{name}", "labels": {"pod-template-hash": name}}


def assert_same_as_a_rebuild(world):
    assert list(queue_views(world.engine)) == list(queue_views(world.rebuilt()))


def test_a_rolling_update_is_not_a_second_application():
    world = World(queue("a", maxapplications=1))
    world.submit("old", "a", **revision("v1"))
    world.submit("other", "a")
    world.submit("new", "a", **revision("v2"))
    assert world.run() == ["old", "new"]
    assert world.place("new").application == "default-deployment-web"


def test_each_run_of_a_cron_job_is_an_application():
    world = World(queue("a", maxapplications=1))
    world.submit("monday", "a", owner="Job/report-29000000")
    world.submit("tuesday", "a", owner="Job/report-29001440")
    assert world.run() == ["monday"]


@pytest.mark.parametrize("app", [None, "shop"])
@pytest.mark.parametrize("fields", [{"owner": "StatefulSet/db"}, {"owner": "DaemonSet/logs"}, revision("v1")])
def test_a_new_queue_label_moves_a_workload_pod_by_pod(fields, app):
    world = World(queue("a"), queue("b", max=1))
    world.submit_many("old", 2, "a", app=app, **fields)
    world.run()
    world.submit_many("new", 2, "b", app=app, **fields)
    assert world.run() == ["new0"]
    assert (world.place("new1").queue, world.place("new1").reason) == ("root.b", QueueReason.QUEUE_FULL)
    for name in ("old0", "old1"):
        world.delete(name)
        world.run()
        assert_same_as_a_rebuild(world)


def test_a_new_user_moves_a_workload_that_is_placed_by_its_user():
    world = World(queue("ann"), queue("bob"), placementrules=[{"name": "user"}])
    for user in ("ann", "bob"):
        world.submit(user, user=user, owner="StatefulSet/db")
    assert [world.place(user).queue for user in ("ann", "bob")] == ["root.ann", "root.bob"]


def test_an_application_counts_against_each_user_who_has_a_pod_running_in_it():
    world = World(queue("a", limits=[{"users": ["*"], "maxapplications": 1}]))
    world.submit("old", "a", user="ann", owner="StatefulSet/db")
    world.submit("new", "a", user="bob", owner="StatefulSet/db")
    assert world.run() == ["old", "new"]
    world.submit("anns", "a", user="ann")
    world.submit("bobs", "a", user="bob")
    assert world.run() == []
    world.delete("old")
    assert world.run() == ["anns"]


def test_an_executor_stays_with_its_driver_whatever_queue_it_names():
    world = World(queue("a"), queue("b"))
    world.submit("driver", "a", app="etl", role="driver")
    world.submit("executor", "b", app="etl", role="executor")
    assert world.place("executor").queue == "root.a"

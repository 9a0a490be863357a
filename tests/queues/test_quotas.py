import msgspec
import pytest

from sublet.model.objects import Metadata, Object
from sublet.model.quotas import ResourceQuota
from sublet.model.tiers import BATCH_CPU, MID_CPU, Tier
from sublet.queues.reasons import QueueReason
from sublet.queues.tickets import YUNIKORN
from tests.queues.world import World, queue
from tests.support.builders import container


def add_quota(world, hard, used=None, **spec):
    quota = {"metadata": {"name": "q", "namespace": "default"}, "spec": {"hard": hard, **spec}}
    quota["status"] = {"used": used or {}}
    world.sources.quotas.put("default/q", msgspec.convert(quota, ResourceQuota))


def annotate_namespace(world, name, annotations):
    annotations = {YUNIKORN + key: value for key, value in annotations.items()}
    world.state.namespaces.put(name, Object(metadata=Metadata(name=name, annotations=annotations)))


@pytest.mark.parametrize("ending", ["Succeeded", "Failed", "deleted"])
def test_a_pod_over_quota_waits_until_another_ends(ending):
    world = World(queue("a", max=2))
    world.submit_many("p", 3, "a")
    assert world.run() == ["p0", "p1"]
    place = world.place("p2")
    assert (place.position, place.reason) == (1, QueueReason.QUEUE_FULL)
    assert place.message == "it needs vcore 1; 0 of 2 is free in queue root.a"
    world.delete("p0") if ending == "deleted" else world.finish("p0", phase=ending)
    assert world.run() == ["p2"]


def test_a_terminating_pod_still_holds_its_quota():
    world = World(queue("a", max=1))
    world.submit_many("p", 2, "a")
    world.run()
    world.change("p0", deleted_at=world.now)
    assert world.run() == []
    assert world.reap() == ["p1"]


def test_a_queue_borrows_idle_quota_up_to_its_parents_max():
    world = World(queue("team", queue("a", guaranteed=2), queue("b", guaranteed=2), max=4))
    world.submit_many("a", 6, "team.a")
    assert len(world.run()) == 4


def test_vcore_counts_every_tier_and_a_tiers_resource_only_its_own():
    world = World(queue("a", max={"vcore": 4, MID_CPU: 1000}))
    world.submit_many("mid", 2, "a", tier=Tier.MID)
    world.submit("prod", "a", tier=Tier.PROD)
    world.submit_many("batch", 3, "a")
    assert world.run() == ["mid0", "prod", "batch0", "batch1"]


def test_max_applications_holds_back_new_applications_only():
    world = World(queue("a", maxapplications=1))
    world.submit("first", "a", app="one")
    world.submit("other", "a", app="two")
    world.submit("second", "a", app="one")
    assert world.run() == ["first", "second"]
    assert world.place("other").reason is QueueReason.MAX_APPLICATIONS
    world.finish("first", "second")
    assert world.run() == ["other"]


def test_limits_apply_to_each_user_and_are_shared_by_a_group():
    limits = [
        {"users": ["boss"], "maxresources": {"vcore": 4}},
        {"groups": ["interns"], "maxresources": {"vcore": 3}},
        {"users": ["*"], "maxresources": {"vcore": 2}},
    ]
    world = World(queue("a", limits=limits))
    for user, groups in (("boss", ["interns"]), ("ann", ["interns"]), ("bob", ["interns"]), ("cy", [])):
        world.submit_many(user, 5, "a", user=user, groups=groups)
    world.run()
    assert [len(world.released(user)) for user in ("boss", "ann", "bob", "cy")] == [4, 2, 1, 2]
    assert world.place("bob1").reason is QueueReason.GROUP_LIMIT


def test_made_queues_take_the_template_unless_their_namespace_is_annotated():
    rule = {"name": "tag", "value": "namespace", "create": True, "parent": {"name": "fixed", "value": "ns"}}
    template = {"resources": {"max": {"vcore": 1}}}
    world = World(queue("ns", parent=True, childtemplate=template), placementrules=[rule])
    annotate_namespace(world, "rich", {"namespace.quota": '{"cpu": "2500m"}'})
    world.submit_many("plain", 3, namespace="plain")
    world.submit_many("rich", 3, namespace="rich")
    assert sorted(world.run()) == ["plain0", "rich0", "rich1"]
    world.delete("plain0", "plain1", "plain2")
    assert list(world.engine.tree.queues) == ["root", "root.ns", "root.ns.rich"]


@pytest.mark.parametrize(
    ("hard", "used", "spec", "released"),
    [
        ({f"requests.{BATCH_CPU}": "2k"}, {}, {}, 2),
        ({"requests.cpu": "3"}, {"requests.cpu": "2"}, {}, 1),
        ({"cpu": "3"}, {}, {}, 3),
        ({"limits.cpu": "2"}, {}, {}, 2),
        ({"requests.memory": "2Gi"}, {}, {}, 2),
        ({"requests.cpu": "1", f"requests.{BATCH_CPU}": "3000"}, {}, {}, 3),
        ({"requests.cpu": "1", f"requests.{MID_CPU}": "3000"}, {}, {}, 1),
        ({"cpu": "1"}, {}, {"scopes": ["NotBestEffort"]}, 1),
        ({"cpu": "1"}, {}, {"scopes": ["Terminating"]}, 5),
        ({"pods": "1"}, {}, {}, 5),
    ],
)
def test_a_resource_quota_holds_tier_pods_back(hard, used, spec, released):
    world = World()
    add_quota(world, hard, used, **spec)
    world.submit_many("p", 5)
    assert len(world.run()) == released


def test_a_resource_quota_too_large_to_count_is_no_limit():
    world = World()
    add_quota(world, {"cpu": "9223372036854775807", "memory": "100Ei"})
    world.submit("p")
    assert world.run() == ["p"]


def test_pods_that_no_rule_places_answer_to_their_own_namespaces_quota():
    world = World(queue("a"))
    annotate_namespace(world, "small", {"namespace.max.cpu": "1"})
    world.submit_many("small", 2, namespace="small")
    world.submit_many("other", 2)
    assert sorted(world.run()) == ["other0", "other1", "small0"]


def test_a_pod_that_never_finishes_terminating_gives_its_quota_back():
    world = World(queue("a", max=1))
    world.submit_many("p", 2, "a")
    world.run()
    world.change("p0", deleted_at=world.now)
    assert world.tick(899) == []
    assert world.tick(2) == ["p1"]
    assert world.rebuilt().tree.root.used["vcore"] == 1000


def test_a_group_is_capped_and_shares_fairly_within_its_cap():
    world = World()
    marks = {"group": "spark", "fairshare": "true", "elasticQuota": "4"}
    marks = {f"batch.koordinator.sh/{key}": value for key, value in marks.items()}
    world.submit_many("a", 6, app="a", annotations=marks)
    world.submit_many("b", 6, app="b", labels=marks)
    world.submit("outsider")
    assert sorted(world.run()) == ["a0", "a1", "b0", "b1", "outsider"]
    assert world.place("a2").reason is QueueReason.ELASTIC_QUOTA


def test_a_pod_that_can_never_fit_is_set_aside_with_its_numbers():
    world = World(queue("a", max=20), nodes=(8, 8))
    world.submit("over-max", "a", cpu=21)
    world.submit("over-node", "a", cpu=9)
    world.submit("nowhere", "a", nodeSelector={"disk": "none"})
    world.submit("gpu", "a", containers=[container(requests={"example.com/gpu": "1"})])
    world.submit("fine", "a", cpu=8)
    assert world.run() == ["fine"]
    assert world.place("over-max").message == "it needs vcore 21; queue root.a allows 20 in all"
    assert {world.place(n).reason for n in ("over-node", "nowhere", "gpu")} == {QueueReason.FITS_NO_NODE}
    assert world.place("over-node").position is None
    world.add_node("large", 12)
    assert world.tick() == ["over-node"]


def test_a_full_pool_of_nodes_does_not_hold_up_the_others():
    world = World(queue("a"), nodes=(2,))
    world.add_node("ssd", 1, labels={"disk": "ssd"})
    world.submit_many("ssd", 5, "a", nodeSelector={"disk": "ssd"})
    world.submit_many("any", 2, "a")
    assert world.run() == ["ssd0", "any0", "any1"]


def test_one_production_pod_goes_ahead_so_that_an_autoscaler_sees_it():
    world = World(queue("a"), nodes=(1,))
    world.submit_many("p", 4, "a", tier=Tier.PROD)
    world.submit_many("batch", 2, "a")
    assert world.run() == ["p0", "batch0"]
    assert world.tick(11) == ["p1"]
    assert world.tick(60) == []


def test_removing_a_queue_strands_no_pod_and_its_parents_max_still_holds():
    world = World(queue("team", queue("a", max=1), queue("b"), max=3))
    world.submit_many("p", 4, "team.a")
    world.run()
    world.configure(queue("team", queue("b"), max=3))
    assert world.run() == ["p1", "p2"]
    assert world.place("p3").queue == "root.team.@recovery@.default"
    world.finish("p0")
    assert world.run() == ["p3"]


def test_a_pod_that_cannot_start_gives_its_quota_back_only_when_another_waits():
    world = World(queue("a", max=1))
    world.binds = False
    world.submit("bad-image", "a")
    world.run()
    world.change("bad-image", node="node-0", cannot_start=True)
    world.tick(1000)
    assert world.removed == {}
    world.submit("next", "a")
    world.tick()
    assert world.removed == {"bad-image": QueueReason.STUCK}
    assert world.reap() == ["next"]


def test_a_refused_release_gives_its_quota_back_and_is_tried_again():
    world = World(queue("a", max=1))
    world.submit_many("p", 2, "a")
    while not (ask := world.engine.step(world.now)):
        pass
    world.engine.take_back(ask, world.now)
    assert world.run() == ["p1"]
    world.finish("p1")
    assert world.tick(31) == ["p0"]


def test_a_pod_that_names_its_node_waits_for_that_node_even_if_it_is_yet_to_come():
    def on(*nodes):
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]} for n in nodes]
        return {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }

    world = World(queue("a"), nodes=(1, 1))
    world.submit("early", "a", affinity=on("new"))
    world.submit_many("pinned", 2, "a", affinity=on("new", "node-1"))
    assert world.run() == ["pinned0"]
    world.add_node("new", 2)
    assert sorted(world.tick()) == ["early", "pinned1"]

import json
from collections import Counter

import msgspec
import pytest

from extender.verbs import Extender
from sublet.model.objects import Taint
from sublet.model.tiers import Tier
from tests.support.builders import admitted_manifest, make_node, make_pod, make_state, node_manifest

ROOM = {"mid": ("4", "8Gi"), "batch": ("4", "8Gi")}
MANY = [f"n{number}" for number in range(120)]


def extender_of(nodes="ab", pods=(), **fields):
    nodes = [make_node(node, **ROOM | fields) if isinstance(node, str) else node for node in nodes]
    extender = Extender(make_state(nodes, pods))
    extender.synced = True
    return extender


async def ask(verb, **body):
    status, reply = await verb(json.dumps(body).encode())
    assert status == 200
    return json.loads(reply)


async def scores(extender, pod, names="ab"):
    reply = await ask(extender.prioritize, Pod=pod, NodeNames=list(names))
    return {entry["Host"]: entry["Score"] for entry in reply}


def stored(**fields):
    """As a real scheduler sends it."""
    pod = admitted_manifest(**{"tier": Tier.MID, "schedulerName": "sublet-scheduler"} | fields)
    pod["metadata"]["resourceVersion"] = "7"
    return pod


@pytest.mark.parametrize(
    ("tier", "fitting"), [(Tier.MID, ["b"]), (Tier.BATCH, ["a", "b"]), (Tier.PROD, ["a", "b"])]
)
async def test_a_full_mid_ledger_refuses_only_mid(tier, fitting):
    extender = extender_of(pods=[make_pod("full", tier=Tier.MID, cpu="4", node="a")])
    reply = await ask(extender.filter, Pod=admitted_manifest(tier=tier), NodeNames=["a", "b"])
    assert reply["NodeNames"] == fitting
    assert reply["FailedNodes"] == ({"a": "InsufficientMidCPU"} if tier is Tier.MID else {})


async def test_production_is_never_refused_even_before_the_first_sync():
    extender = Extender(make_state())
    reply = await ask(extender.filter, Pod=admitted_manifest(cpu="999"), NodeNames=["unknown"])
    assert (reply["NodeNames"], reply["Error"]) == (["unknown"], "")
    assert (
        "not finished reading" in (await ask(extender.filter, Pod=stored(), NodeNames=["unknown"]))["Error"]
    )


async def test_the_last_pod_slots_are_kept_for_production():
    extender = extender_of([make_node("a", pods=10, **ROOM)], [make_pod(f"p{n}", node="a") for n in range(9)])
    reply = await ask(extender.filter, Pod=stored(), NodeNames=["a", "gone"])
    assert reply["FailedAndUnresolvableNodes"] == {"a": "PodSlotsKeptForProduction", "gone": "NodeNotKnown"}
    assert list(extender.turned_away) == ["default/web"]


async def test_hand_written_nodes_come_back_whole():
    nodes = [node_manifest("roomy", **ROOM) | {"spec": {"podCIDR": "x"}}, node_manifest("bare")]
    reply = await ask(extender_of().filter, Pod=admitted_manifest(tier=Tier.MID), Nodes={"items": nodes})
    assert reply["Nodes"] == {"items": nodes[:1]}
    assert list(reply["FailedNodes"]) == ["bare"]


async def test_keys_match_in_any_letter_case():
    container = {"NAME": "app", "Resources": {"REQUESTS": {"kubernetes.io/mid-cpu": 5000}}}
    pod = {"Metadata": None, "SPEC": {"priorityclassname": "koord-mid", "Containers": [container]}}
    reply = await ask(extender_of().filter, pod=pod, nodenames=["a"], nodes=None, extra=1)
    assert reply["FailedNodes"] == {"a": "InsufficientMidCPU"}


async def test_each_tier_is_spread_by_its_own_ledger():
    pods = [
        make_pod("m", tier=Tier.MID, cpu="2", node="a"),
        make_pod("b", tier=Tier.BATCH, cpu="2", node="b"),
    ]
    extender = extender_of(pods=pods)
    assert await scores(extender, admitted_manifest(tier=Tier.MID)) == {"a": 0, "b": 10}
    assert await scores(extender, admitted_manifest(tier=Tier.BATCH)) == {"a": 10, "b": 0}


async def test_replicas_are_kept_apart_even_at_the_price_of_a_fuller_node():
    sibling = make_pod("db-0", tier=Tier.MID, cpu="100m", memory="1Mi", node="a", owner="StatefulSet/db")
    state = make_state(
        [make_node(name, **ROOM) for name in "ab"], [make_pod(tier=Tier.MID, cpu="2", node="b")]
    )
    extender, pod = Extender(state), stored(owner="StatefulSet/db")
    extender.synced = True
    for present, best in ((True, "b"), (False, "a"), (True, "b")):
        state.pods.put(sibling.key, sibling) if present else state.pods.remove(sibling.key)
        assert (await scores(extender, pod))[best] == 10 > min((await scores(extender, pod)).values())


async def test_replicas_prefer_an_empty_zone():
    nodes = [make_node(n, labels={"topology.kubernetes.io/zone": z}, **ROOM) for n, z in ("a1", "b1", "c2")]
    extender = extender_of(nodes, [make_pod("db-0", tier=Tier.MID, node="a", owner="StatefulSet/db")])
    points = await scores(extender, stored(owner="StatefulSet/db"), "abc")
    assert points["c"] > points["b"] > points["a"]


@pytest.mark.parametrize("whole_pods", [False, True])
@pytest.mark.parametrize(("tier", "nodes"), [(Tier.PROD, "abc"), (Tier.MID, "bc"), (Tier.BATCH, "c")])
async def test_no_pod_displaces_a_higher_tier_whatever_the_priorities(tier, nodes, whole_pods):
    fields = [
        {"name": n, "tier": t, "node": n}
        for n, t in zip("abc", (Tier.PROD, Tier.MID, Tier.BATCH), strict=True)
    ]
    named = {f["node"]: {"Pods": [{"UID": make_pod(**f).uid}], "NumPDBViolations": 1} for f in fields}
    whole = {f["node"]: {"Pods": [admitted_manifest(**f)], "NumPDBViolations": 1} for f in fields}
    victims = {"NodeNameToVictims": whole} if whole_pods else {"NodeNameToMetaVictims": named}
    extender = extender_of("abc", [make_pod(**f) for f in fields])
    reply = await ask(extender.preempt, Pod=stored(tier=tier, priority=7000), **victims)
    assert reply == {"NodeNameToMetaVictims": {node: named[node] for node in nodes}}


async def test_an_unknown_victim_may_be_production():
    victims = {"a": {"Pods": [{"UID": "?"}]}, "b": {"Pods": []}}
    reply = await ask(extender_of().preempt, Pod=stored(), NodeNameToMetaVictims=victims)
    assert reply == {"NodeNameToMetaVictims": {}}


async def shortlist(extender, pod):
    return (await ask(extender.filter, Pod=pod, NodeNames=MANY))["NodeNames"]


async def test_a_long_list_is_cut_to_the_node_that_scores_best():
    pods = [make_pod(name, tier=Tier.MID, cpu="2", node=name) for name in MANY if name != "n77"]
    assert await shortlist(extender_of(MANY, pods), stored()) == ["n77"]


async def test_a_burst_does_not_pile_onto_one_winner():
    extender = extender_of(MANY)
    extender.clock = lambda: 1000.0
    winners = Counter([(await shortlist(extender, stored()))[0] for _ in MANY])
    assert set(winners.values()) == {1}


async def test_a_winner_can_win_again_once_its_bind_is_seen():
    state = make_state([make_node(name, mid=("64" if name == "n7" else "4", "8Gi")) for name in MANY])
    extender = Extender(state)
    extender.synced, extender.clock = True, lambda: 1000.0
    assert await shortlist(extender, stored()) == ["n7"] != await shortlist(extender, stored())
    for node in ("", "n7"):
        state.pods.put("default/first", make_pod("first", tier=Tier.MID, memory="1Mi", node=node))
    assert await shortlist(extender, stored()) == ["n7"]


PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
AWAY_FROM_WEB = {
    "podAntiAffinity": {
        PREFERRED: [{"weight": 1, "podAffinityTerm": {"labelSelector": {"matchLabels": {"app": "web"}}}}]
    }
}


@pytest.mark.parametrize(
    "pod",
    [
        admitted_manifest(tier=Tier.MID, schedulerName="sublet-scheduler"),
        stored(schedulerName="default-scheduler"),
        stored(affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": {}}]}}),
        stored(affinity=AWAY_FROM_WEB),
        stored(topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}]),
        stored(labels={"app": "web"}),
    ],
    ids=[
        "hand-written",
        "other scheduler",
        "node affinity",
        "anti-affinity",
        "spread",
        "a neighbour minds it",
    ],
)
async def test_the_scheduler_keeps_every_choice_when_somebody_has_a_preference(pod):
    assert (
        await shortlist(extender_of(MANY, [make_pod("shy", node="n0", affinity=AWAY_FROM_WEB)]), pod) == MANY
    )


async def test_a_softly_tainted_node_does_not_win():
    taints = (Taint(key="leaving", effect="PreferNoSchedule"),)
    nodes = [
        msgspec.structs.replace(make_node(name, mid=("99", "99Gi")), taints=taints) for name in MANY[:-1]
    ]
    assert await shortlist(extender_of([*nodes, MANY[-1]]), stored()) == MANY[-1:]

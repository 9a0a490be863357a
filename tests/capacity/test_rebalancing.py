import contextlib
from unittest.mock import AsyncMock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.capacity import mover
from sublet.capacity.mover import is_movable
from sublet.capacity.rebalancing import Candidate, Moved, Nodes, Strain, plan_moves, strained_since
from sublet.cluster.errors import ApiError
from sublet.cluster.eviction import Outcome
from sublet.model.names import SCHEDULER
from sublet.model.policy.colocation import Rebalance
from sublet.model.tiers import Tier
from tests.capacity.situations import Rehearsal, usage
from tests.support.builders import make_node, make_pod

NOW = 100_000


def cpu(*values):
    return np.array([(value, 0) for value in values], float)


def nodes(*loads, room=None, closed=()):
    """Each has a ceiling of 100."""
    is_open = np.array([at not in closed for at in range(len(loads))])
    return Nodes(cpu(*loads), np.full((len(loads), 2), 100.0), cpu(*(room or [50] * len(loads))), is_open)


def pod(name, usage, node=0, workload=None, placed_at=0, priority=0):
    return Candidate(name, workload or name, node, cpu(10)[0], cpu(usage)[0], placed_at, priority)


def moved(cluster, pods, recent=(), **options):
    return [move.pod.uid for move in plan_moves(cluster, pods, recent, Rebalance(), NOW, **options)]


def test_no_more_moves_than_cool_the_node():
    assert moved(nodes(110, 10), [pod("small", 6), pod("large", 20), pod("middling", 12)]) == ["large"]


def test_a_lower_priority_goes_first_unless_it_is_idle():
    pods = [pod("large", 30), pod("lesser", 15, priority=-1), pod("idle", 0, priority=-2)]
    assert moved(nodes(110, 10), pods) == ["lesser"]


def test_nothing_moves_without_room_elsewhere():
    pods = [pod("web", 20)]
    assert not moved(nodes(110, 70), pods)
    assert not moved(nodes(110, 10, room=[0, 9]), pods)
    assert not moved(nodes(110, 10, closed=[1]), pods)
    assert not moved(nodes(110, 10), pods, allows=lambda _: np.array([True, False]))


def test_one_gap_is_not_promised_twice():
    assert moved(nodes(110, 110, 50), [pod("a", 20), pod("b", 20, node=1)]) == ["a"]


def test_an_overdrawn_ledger_moves_pods_only_under_pressure():
    assert not moved(nodes(60, 10, room=[-30, 50]), [pod("web", 20)])
    (move,) = plan_moves(nodes(95, 10, room=[-30, 50]), [pod("web", 20)], [], Rebalance(), NOW)
    assert (move.reason, move.destination) == (Strain.OVERDRAWN, 1)


def test_limits_by_node_and_by_workload_count_earlier_moves():
    pods = [pod(name, 5, workload=name[0]) for name in ("a1", "a2", "b1", "c1")]
    assert moved(nodes(150, 0), pods) == ["a1", "b1"]
    assert moved(nodes(150, 0), pods, [Moved(NOW - 60, "a", 0)]) == ["b1"]
    assert moved(nodes(150, 0), pods, [Moved(NOW - 3600, "a", 0)]) == ["a1", "b1"]


def test_a_pod_that_has_just_arrived_stays():
    assert not moved(nodes(110, 10), [pod("web", 20, placed_at=NOW - 600)])


def test_strain_is_timed_from_its_start_and_forgotten_when_it_ends():
    assert strained_since(nodes(110, 110, 50), np.array([5, np.inf, 5]), 9).tolist() == [5, 9, np.inf]


@given(
    st.lists(st.integers(0, 140), min_size=4, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40))),
)
def test_a_move_never_strains_its_destination(loads, placed):
    cluster, pods = nodes(*loads), [pod(str(at), used, node) for at, (node, used) in enumerate(placed)]
    moves = list(plan_moves(cluster, pods, [], Rebalance(), NOW))
    for move in moves:
        cluster.load[move.pod.node] -= move.pod.usage
        cluster.load[move.destination] += move.pod.usage
        assert cluster.load[move.destination, 0] <= 80
        assert loads[move.pod.node] > 100


@pytest.mark.parametrize(
    "difference",
    [
        {"tier": Tier.PROD},
        {"qos": "BE"},
        {"owner": None},
        {"owner": "DaemonSet/logs"},
        {"owner": "Job/report"},
        {"schedulerName": "default-scheduler"},
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
        {"owner": "Workflow/nightly"},
        {"annotations": {"scheduling.koordinator.sh/eviction-cost": "2147483647"}},
    ],
)
def test_only_a_mid_ls_pod_that_can_come_back_elsewhere_is_movable(difference):
    usual = {"tier": Tier.MID, "owner": "ReplicaSet/web", "schedulerName": SCHEDULER}
    assert is_movable(make_pod(**usual))
    assert not is_movable(make_pod(**usual | difference))


def test_a_pod_that_names_our_scheduler_as_koordinator_does_is_movable():
    assert is_movable(make_pod(tier=Tier.MID, owner="ReplicaSet/web", schedulerName="koord-scheduler"))


@pytest.fixture
def evicted(monkeypatch):
    """In place of the API server, where some webhook forbids evicting the pod `guarded`."""
    names = []

    async def evict(_, pod):
        if pod.name == "guarded":
            raise ApiError("denied", 403)
        names.append(pod.name)
        return Outcome.STARTED

    monkeypatch.setattr(mover, "evict", evict)
    monkeypatch.setattr(mover, "has_volume_claim", AsyncMock(return_value=False))
    return names


@pytest.mark.parametrize(("neighbours", "expected"), [(8, ["spare"]), (9, [])])
async def test_a_move_needs_a_slot_that_filter_would_give_and_outlasts_a_denial(
    evicted, neighbours, expected
):
    cluster = Rehearsal([make_node(), make_node("cool", pods=10)], rebalance={"hotFor": 0, "restFor": 1})
    for name in ("guarded", "spare"):
        cluster.bind(name, "node", tier=Tier.MID, owner=f"ReplicaSet/{name}", schedulerName=SCHEDULER)
    for number in range(neighbours):
        cluster.bind(f"idle-{number}", "cool", cpu="100m")
    cluster.used = {"guarded": usage(8), "spare": usage(6)}
    moving = mover.Mover(cluster.book, None, cluster.events)
    await cluster.run(60)
    for _ in range(3):
        await cluster.run(10)
        with contextlib.suppress(ApiError):
            await moving.rebalance(cluster.now)
    assert evicted == expected

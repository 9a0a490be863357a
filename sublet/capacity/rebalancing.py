"""Which Mid+LS pods to move off nodes that stay under strain. Amounts are (nodes, 2), or (2,) for a pod."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sublet.model.arrays import Floats, Mask
from sublet.model.policy.colocation import Rebalance
from sublet.model.reasons import Reason

# Shares of a node's ceiling. The gap between them is why a move cannot call for a move back.
_PRESSED = 0.9
_COMFORTABLE = 0.8


class Strain(Reason):
    HOT = "NodeStaysHot"
    OVERDRAWN = "MidLedgerOverdrawn"


class Nodes(NamedTuple):
    load: Floats  # the system, production and Mid, without pods that are already leaving
    ceiling: Floats
    room: Floats  # the Mid offer less what is bound; negative where the ledger is overdrawn
    is_open: Mask


class Candidate(NamedTuple):
    """A Mid+LS pod that its controller would replace."""

    uid: str
    workload: str
    node: int
    requests: Floats
    usage: Floats
    placed_at: float
    priority: int = 0


class Move(NamedTuple):
    pod: Candidate
    reason: Strain
    destination: int  # proof of room, no more: the scheduler chooses


class Moved(NamedTuple):
    at: float
    workload: str
    node: int


def excess(load: Floats, ceiling: Floats, room: Floats) -> Floats:
    """The load to shed. An overdrawn ledger alone moves nobody: it counts only near the ceiling."""
    return load - np.where(room < 0, _PRESSED, 1) * ceiling


def strained_since(nodes: Nodes, before: Floats, now: float) -> Floats:
    """When each node's present strain began; infinity where there is none."""
    strained = (excess(nodes.load, nodes.ceiling, nodes.room) > 0).any(axis=1)
    return np.where(strained, np.minimum(before, now), np.inf)


def plan_moves(
    nodes: Nodes,
    candidates: Sequence[Candidate],
    recent: Sequence[Moved],
    policy: Rebalance,
    now: float,
    allows: Callable[[Candidate], Mask | bool] = lambda pod: True,
) -> Iterator[Move]:
    """No more moves than relieve each node. `candidates` are on nodes strained for `policy.hot_seconds`.

    `allows` says which nodes a pod's own constraints admit.
    """
    load, room = nodes.load.copy(order="K"), nodes.room.copy(order="K")
    resting = [move for move in recent if now - move.at < policy.rest_seconds]
    by_node = Counter(move.node for move in resting)
    by_workload = Counter(move.workload for move in resting)
    over = excess(load, nodes.ceiling, room)

    def order(pod: Candidate) -> tuple[int, float]:
        relief = pod.usage / np.maximum(nodes.ceiling[pod.node], 1) * (over[pod.node] > 0)
        return pod.priority, -float(relief.sum())

    for pod in sorted(candidates, key=order):
        source = pod.node
        short = excess(load[source], nodes.ceiling[source], room[source]) > 0
        if (
            not (short & (pod.usage > 0.01 * nodes.ceiling[source])).any()  # moving it would not help
            or now - pod.placed_at < policy.rest_seconds
            or by_node[source] >= policy.max_migrating_per_node
            or by_workload[pod.workload] >= policy.max_migrating_per_workload
        ):
            continue
        fits = (room >= pod.requests) & (load + pod.usage <= _COMFORTABLE * nodes.ceiling)
        roomy = nodes.is_open & fits[:, 0] & fits[:, 1] & allows(pod)
        destination = int(roomy.argmax())
        if not roomy[destination]:
            continue
        is_hot = (load[source] > nodes.ceiling[source]).any()
        yield Move(pod, Strain.HOT if is_hot else Strain.OVERDRAWN, destination)
        for node, sign in ((source, -1), (destination, +1)):
            load[node] += sign * pod.usage
            room[node] -= sign * pod.requests
        by_node[source] += 1
        by_workload[pod.workload] += 1

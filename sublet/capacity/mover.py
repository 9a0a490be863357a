"""The leader's rebalancing: it times each node's strain, plans moves and evicts."""

from collections.abc import Iterator

import numpy as np

from sublet.capacity.book import Book
from sublet.capacity.inputs import Report
from sublet.capacity.placement import out_of_tier_slots
from sublet.capacity.rebalancing import Candidate, Move, Moved, Nodes, plan_moves, strained_since
from sublet.capacity.standing import STANDINGS, Standing
from sublet.capacity.survey import MID, published_and_bound
from sublet.cluster.api import Api
from sublet.cluster.events import Events, Subject
from sublet.cluster.eviction import Outcome, evict
from sublet.cluster.pacing import Pacer
from sublet.cluster.pods import has_volume_claim
from sublet.model.arrays import Floats, Mask
from sublet.model.names import SCHEDULER_NAMES
from sublet.model.pods import Pod
from sublet.model.policy.colocation import Rebalance, for_node
from sublet.model.state import PODS
from sublet.model.tiers import QoS, Tier

_EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
_NEVER = str(2**31 - 1)
# To other controllers (Jobs, workflows, a Spark driver) an evicted pod may be work that has failed.
_REPLACING_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController", "CloneSet")
_LANDING_SECONDS = 60  # a destination's room is held this long for the pod's replacement
_RETRY_SECONDS = 3  # before another look at a node
_PASSED_OVER_SECONDS = 60  # before another try at a pod that could not go
_MEASURED = [STANDINGS.index(each) for each in (Standing.OPEN, Standing.HOT, Standing.COOLING)]


def is_movable(pod: Pod) -> bool:
    """A Mid+LS pod that would come back, and whose fit on another node we can judge."""
    return (
        (pod.tier, pod.qos) == (Tier.MID, QoS.LS)
        and not pod.terminating
        and pod.owner is not None
        and pod.owner.kind in _REPLACING_OWNERS
        and pod.scheduler in SCHEDULER_NAMES  # the others hold devices, host ports or native requests
        and not pod.constraints.depends_on_pods
        and pod.annotations.get(_EVICTION_COST) != _NEVER
    )


class Mover:
    def __init__(self, book: Book, api: Api, events: Events) -> None:
        self._book, self._api, self._events = book, api, events
        self._state = book.inputs.state
        self._since: Floats = np.zeros(0)
        self._looked_at: Floats = np.zeros(0)
        self._moves: list[tuple[Moved, Move, float]] = []  # each with the time until which it counts
        self._passed_over: dict[str, float] = {}

    async def rebalance(self, now: float) -> None:
        """Relieve the strained node that has waited longest."""
        self._moves = [each for each in self._moves if now < each[2]]
        self._passed_over = {uid: until for uid, until in self._passed_over.items() if now < until}
        for row in self._strained(now):
            self._looked_at[row] = now
            node = self._state.nodes[self._book.names[row]]
            policy = for_node(self._book.inputs.colocation.scoped, node).rebalance
            report = self._book.inputs.reports.get(node.name)
            # By the agent's clock: one bad report that nothing follows is not a node that stays hot.
            if policy.enable and report and self._has_lasted(row, report, policy):
                await self._relieve(row, report, policy, now)
                return

    def _has_lasted(self, row: int, report: Report, policy: Rebalance) -> bool:
        return bool(report.status.sampled_at.timestamp() - self._since[row] >= policy.hot_seconds)

    def _strained(self, now: float) -> list[int]:
        nodes = self._nodes()
        if (added := len(nodes.load) - len(self._since)) > 0:
            self._since = np.pad(self._since, (0, added), constant_values=np.inf)
            self._looked_at = np.pad(self._looked_at, (0, added))
        columns = self._book.columns
        self._since = strained_since(nodes._replace(load=columns.measured), self._since, now)
        self._since[~np.isin(columns.standing, _MEASURED)] = np.inf  # a stale report moves nobody
        rows = np.flatnonzero(np.isfinite(self._since) & (now - self._looked_at >= _RETRY_SECONDS))
        return list(rows[np.argsort(self._looked_at[rows])][:50].tolist())

    def _nodes(self) -> Nodes:
        columns = self._book.columns
        size = len(columns.standing)
        published, bound = published_and_bound(self._state, np.arange(size))
        has_slot = ~out_of_tier_slots(self._state.bound[PODS][:size], self._state.allocatable[PODS][:size])
        return Nodes(
            load=columns.ceiling - columns.headroom[:, MID],
            ceiling=columns.ceiling.copy(order="F"),
            room=(np.minimum(columns.offer, published) - bound)[:, MID],  # a rise may not be published yet
            is_open=(columns.standing == STANDINGS.index(Standing.OPEN)) & has_slot,
        )

    async def _relieve(self, row: int, report: Report, policy: Rebalance, now: float) -> None:
        pods = {pod.uid: pod for pod in self._state.pods_on(report.node) if pod.uid in report.tier_usage}
        nodes = self._nodes()
        nodes.load[row] = self._book.columns.measured[row]
        leaving = {move.pod.uid for _, move, _ in self._moves} | {
            u for u, pod in pods.items() if pod.terminating
        }
        candidates = []
        for candidate in _mid_ls(pods, report, row):
            if candidate.uid in leaving:
                nodes.load[row] -= candidate.usage
                nodes.room[row] += candidate.requests
            elif is_movable(pods[candidate.uid]) and candidate.uid not in self._passed_over:
                candidates.append(candidate)
        for moved, move, _ in self._moves:
            if now - moved.at < _LANDING_SECONDS and move.destination != row:
                nodes.load[move.destination] += move.pod.usage
                nodes.room[move.destination] -= move.pod.requests

        allowed: dict[int, Mask] = {}
        for pod in (pods[candidate.uid] for candidate in candidates):
            if id(pod.constraints) not in allowed:
                allowed[id(pod.constraints)] = await self._allowed(pod, nodes.is_open)
        recent = [moved for moved, _, _ in self._moves]
        for move in plan_moves(
            nodes, candidates, recent, policy, now, lambda c: allowed[id(pods[c.uid].constraints)]
        ):
            # Noted first, so that a pod whose eviction fails outright does not shield the others.
            self._passed_over[move.pod.uid] = now + _PASSED_OVER_SECONDS
            if not await self._move(pods[move.pod.uid], move, nodes, policy, now):
                self._looked_at[row] = 0  # the rest of the plan counted on this pod: plan again
                return

    async def _allowed(self, pod: Pod, among: Mask) -> Mask:
        allowed, pacer = np.zeros_like(among), Pacer()
        for row in np.flatnonzero(among).tolist():
            node = self._state.nodes.get(self._book.names.get(row, ""))
            allowed[row] = node is not None and pod.constraints.allows(node)
            if pacer.due():
                await pacer.rest()
        return allowed

    async def _move(self, pod: Pod, move: Move, nodes: Nodes, policy: Rebalance, now: float) -> bool:
        # A volume may tie its pod to this node or zone.
        if await has_volume_claim(self._api, pod) or await evict(self._api, pod) is not Outcome.STARTED:
            return False
        source = move.pod.node
        until = now + max(policy.rest_seconds, _LANDING_SECONDS)
        self._moves.append((Moved(now, pod.workload, source), move, until))
        cpu, memory = 100 * nodes.load[source] / nodes.ceiling[source]
        message = (
            f"Moved off {pod.node}, whose load is at {cpu:.0f}% of its CPU ceiling and {memory:.0f}% of its "
            f"memory ceiling; {self._book.names.get(move.destination, 'another node')} has room"
        )
        self._events.record(Subject.pod(pod), move.reason, message)
        return True


def _mid_ls(pods: dict[str, Pod], report: Report, row: int) -> Iterator[Candidate]:
    for uid, pod in pods.items():
        if (pod.tier, pod.qos) == (Tier.MID, QoS.LS):
            used = report.tier_usage[uid]
            requests, usage = np.array(
                [(pod.cpu_milli, pod.memory_bytes), (used.cpu_milli, used.memory_bytes)], float
            )
            yield Candidate(uid, pod.workload, row, requests, usage, pod.scheduled_at or 0, pod.priority)

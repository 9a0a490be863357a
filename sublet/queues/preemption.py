"""Chooses victims to bring a queue up to its guarantee, by YuniKorn's laws.

1. Opting out only moves a pod to the end of the list.
2. No queue is pushed below its guarantee.
3. An application never preempts itself: victims are in other queues.
4. Only a queue under its guarantee preempts.
5. Only a queue over its guarantee loses pods.
6. A victim's priority is no higher, and a production pod is never a tier pod's victim.
7. Nothing reaches out of a fence.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sublet.model.resources import Amounts
from sublet.model.state import PODS
from sublet.queues.accounts import Account
from sublet.queues.applications import Ask
from sublet.queues.engine import Engine
from sublet.queues.shapes import Shape, Want, total_of
from sublet.queues.tree import Queue, VictimClass
from sublet.queues.units import add, dominant_share, plus

# A search is bounded, so that it cannot hold up the service. A fruitless one is repeated later.
_SPARE_CANDIDATES = 64
_NODES_TRIED = 8
_HOSTS_SEEN = 256

Pool = tuple[VictimClass, Queue]


@dataclass(frozen=True, slots=True)
class Preemption:
    victims: list[Ask]
    rows: list[list[int]]  # the seats that each want will have


def guarantor(leaf: Queue) -> Queue | None:
    """The queue whose guarantee a pod in this leaf may call on."""
    return next((queue for queue in leaf.lineage if queue.terms.guaranteed), None)


def is_within_guarantee(queue: Queue, wants: list[Want]) -> bool:
    need, guaranteed = total_of(wants), queue.terms.guaranteed
    total = plus(plus(plus(need, queue.used), queue.kept), queue.claimed)
    return any(name in need for name in guaranteed) and all(
        total.get(name, 0) <= amount for name, amount in guaranteed.items()
    )


def pools_in(leaf: Queue) -> list[Pool]:
    """The classes of which this leaf could lose a pod and keep its own guarantee."""
    guaranteed = leaf.terms.guaranteed
    if leaf.properties.preemption_policy == "disabled" or (guaranteed and leaf.share <= 1):
        return []
    return [
        (victim_class, leaf)
        for victim_class, asks in leaf.running.items()
        if any(
            _keeps_guarantee(leaf, ask.shape.charge)
            for ask in itertools.islice(reversed(asks), _SPARE_CANDIDATES)
        )
    ]


def pool_order(pool: Pool) -> tuple[object, ...]:
    """The cheapest class first, and within it the queue that is furthest over its guarantee."""
    victim_class, leaf = pool
    return victim_class.cost, victim_class.priority, bool(leaf.terms.guaranteed), -leaf.share


def _keeps_guarantee(queue: Queue, lost: Amounts) -> bool:
    left = plus(queue.used, plus(lost, queue.leaving), -1)
    return not any(queue.terms.guaranteed.values()) or dominant_share(left, queue.terms.guaranteed) >= 1


def plan_preemption(
    engine: Engine, ask: Ask, wants: list[Want], pools: Sequence[Pool], now: float
) -> Preemption | None:
    """Victims whose leaving lets all of `wants` in, or None: nobody is evicted in vain."""
    queue = guarantor(ask.lane.leaf)
    if queue is None or not is_within_guarantee(queue, wants):
        return None
    search = _Search(engine, ask, queue, pools, now)
    rows = search.make_seats(wants) if engine.cluster.has_nodes else [[] for _ in wants]
    if rows is None or not search.make_room(wants):
        return None
    return Preemption(list(search.victims), rows)


class _Search:
    def __init__(self, engine: Engine, ask: Ask, queue: Queue, pools: Sequence[Pool], now: float) -> None:
        self.victims: dict[Ask, None] = {}
        self._engine, self._ask, self._guarantor, self._pools, self._now = engine, ask, queue, pools, now
        lineage = ask.lane.leaf.lineage
        self._fence = next((q for q in lineage if q.properties.preemption_policy == "fence"), lineage[-1])
        self._freed: dict[Account, dict[str, int]] = defaultdict(dict)
        self._seated: dict[int, dict[str, int]] = defaultdict(dict)  # by row

    def make_seats(self, wants: list[Want]) -> list[list[int]] | None:
        """Room scattered over many nodes seats nobody, so clear one node for each pod that has none."""
        found = self._engine.cluster.seats.find(wants)
        for want, rows in zip(wants, found, strict=True):
            for row in rows:
                add(self._seated[row], want.shape.requests)
        for want, rows in zip(wants, found, strict=True):
            while len(rows) < want.copies:
                if (cleared := self._clear_a_node(want.shape)) is None:
                    return None
                rows.append(cleared)
                add(self._seated[cleared], want.shape.requests)
        return found

    def make_room(self, wants: list[Want]) -> bool:
        accounts = (*self._ask.lane.accounts, self._engine.cluster)
        needs = {account: account.total(wants) for account in accounts if account.limit}
        lacking = self._lacking(needs)
        lineage = self._ask.lane.leaf.lineage
        if any(account in lineage[: lineage.index(self._guarantor) + 1] for account, _ in lacking):
            return False  # no other queue's pods count there
        on_nodes = {name for account, name in lacking if account is self._engine.cluster}
        limit = _SPARE_CANDIDATES + 8 * sum(want.copies for want in wants)
        for victim in itertools.islice(self._candidates(on_nodes - {PODS}), limit):
            if not lacking:
                break
            helps = any(name in a.measure(victim.shape) and self._counts_in(victim, a) for a, name in lacking)
            if helps and self._take(victim):
                lacking = self._lacking(needs)
        return not lacking

    def _lacking(self, needs: dict[Account, Amounts]) -> list[tuple[Account, str]]:
        return [
            (account, name)
            for account, need in needs.items()
            for name in need.keys() & account.limit.keys()
            if need[name]
            > account.room(name) + account.leaving.get(name, 0) + self._freed[account].get(name, 0)
        ]

    def _counts_in(self, victim: Ask, account: Account) -> bool:
        if account is self._engine.cluster:
            return bool(victim.pod.node or victim.in_flight)
        return account in victim.lane.accounts

    def _candidates(self, holding: set[str] | frozenset[str]) -> Iterator[Ask]:
        """The youngest of each pool first: it has the least work to lose."""
        for victim_class, leaf in self._pools:
            if (not holding or holding & victim_class.resources) and self._may_reach(victim_class, leaf):
                for victim in reversed(leaf.running.get(victim_class, {})):
                    if not self._has_more_to_lose(leaf):
                        break
                    if victim not in self.victims:
                        yield victim

    def _has_more_to_lose(self, leaf: Queue) -> bool:
        a_little = dict.fromkeys(leaf.terms.guaranteed, 1)
        return _keeps_guarantee(leaf, plus(self._freed[leaf], a_little))

    def _may_reach(self, victim_class: VictimClass, leaf: Queue) -> bool:
        pod = self._ask.pod
        return (
            victim_class.priority <= pod.priority
            and (pod.is_production or not victim_class.is_production)
            and leaf.properties.preemption_policy != "disabled"
            and self._guarantor not in leaf.lineage
            and self._fence in leaf.lineage
        )

    def _can_lose(self, victim: Ask) -> bool:
        """Queues that hold the claimant too lose nothing on balance."""
        return all(
            _keeps_guarantee(queue, plus(victim.shape.charge, self._freed[queue]))
            for queue in victim.lane.leaf.lineage
            if queue.terms.guaranteed and queue not in self._ask.lane.leaf.lineage
        )

    def _take(self, victim: Ask) -> bool:
        if self._now < victim.refused_until or not self._can_lose(victim):
            return False
        self.victims[victim] = None
        self._free(victim, +1)
        return True

    def _give_back(self, victims: list[Ask]) -> None:
        for victim in victims:
            del self.victims[victim]
            self._free(victim, -1)

    def _free(self, victim: Ask, sign: int) -> None:
        for account in (*victim.lane.accounts, self._engine.cluster):
            if self._counts_in(victim, account):
                add(self._freed[account], account.measure(victim.shape), sign)

    def _clear_a_node(self, shape: Shape) -> int | None:
        """Take the cheapest set of victims that makes room on one node, and return its row."""
        free = {name: self._engine.cluster.seats.free(name) for name in shape.requests}
        options: list[tuple[tuple[int, ...], int, int, int, list[Ask]]] = []
        # Pods that are leaving anyway may make room without any victim.
        leaving = itertools.chain(self.victims, reversed(self._engine.released.departing))
        for row in self._hosts(leaving, shape) | self._hosts(self._candidates(shape.family.resources), shape):
            room = plus({name: int(column[row]) for name, column in free.items()}, self._seated[row], -1)
            if (victims := self._clear(row, shape, room)) is not None:
                self._give_back(victims)
                costliest = max(
                    (victim.victim_class[:2] for victim in victims if victim.victim_class), default=()
                )
                options.append((costliest, len(victims), len(options), row, victims))
                if len(victims) <= 1 and costliest[:1] <= (0,):  # nothing could be cheaper
                    break
        if not options:
            return None
        *_, row, victims = min(options)
        for victim in victims:
            self._take(victim)
        return row

    def _hosts(self, asks: Iterable[Ask], shape: Shape) -> dict[int, None]:
        """A few of their nodes, and after each fruitless search the next few."""
        nodes = self._engine.cluster.nodes
        rows = dict.fromkeys(nodes.state.row_of(ask.pod.node) for ask in itertools.islice(asks, _HOSTS_SEEN))
        allowed = [row for row in rows if nodes.allows(shape.constraints, row)]
        start = self._ask.searches * _NODES_TRIED % max(1, len(allowed))
        return dict.fromkeys((allowed[start:] + allowed[:start])[:_NODES_TRIED])

    def _clear(self, row: int, shape: Shape, room: dict[str, int]) -> list[Ask] | None:
        nodes, asks = self._engine.cluster.nodes, self._engine.registry.asks
        present = []
        for pod in nodes.state.pods_on(nodes.name_of(row)):
            ask = asks.get(pod.uid)
            if pod.terminating or (ask and (ask.leaving or ask in self.victims)):
                add(room, {**pod.requests, PODS: 1})
            elif ask and ask.victim_class and self._may_reach(ask.victim_class, ask.lane.leaf):
                present.append((ask.victim_class[:2], -ask.number, ask))
        taken: list[Ask] = []
        for *_, victim in sorted(present):
            lacking = [name for name, value in shape.requests.items() if value > room.get(name, 0)]
            if any(name in victim.shape.requests for name in lacking) and self._take(victim):
                taken.append(victim)
                add(room, victim.shape.requests)
        if all(value <= room.get(name, 0) for name, value in shape.requests.items()):
            return taken
        self._give_back(taken)
        return None

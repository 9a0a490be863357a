"""Decides which pod goes next. It does no I/O and reads no clock, and all its state comes from pods.

Run `load`, tell it of changes with `observe` and `forget`, and call `step` until it `is_idle`. Each step is a
small, bounded piece of work, and each None that a generator yields is a place to pause, so the caller can
share its thread.
"""

import heapq
from collections import OrderedDict
from collections.abc import Container, Hashable, Iterator
from functools import lru_cache

from sublet.model.pods import Pod
from sublet.queues.accounts import Cluster
from sublet.queues.applications import Ask, Stage
from sublet.queues.gangs import Phase
from sublet.queues.ledger import Ledger
from sublet.queues.lines import Line
from sublet.queues.nodes import Nodes
from sublet.queues.reasons import QueueReason
from sublet.queues.registry import Registry
from sublet.queues.settling import Settling
from sublet.queues.shapes import Want, shape_of
from sublet.queues.sources import Sources
from sublet.queues.tickets import GATE, has_other_gate
from sublet.queues.tree import Tree, VictimClass, next_number
from sublet.queues.units import add
from sublet.queues.verdicts import Verdict, judge

RETRY_SECONDS = 30
_SORTED_AT_ONCE = 400


class Engine:
    def __init__(self, sources: Sources, nodes: Nodes) -> None:
        self.sources = sources
        self.tree = Tree(sources.config)
        self.cluster = Cluster(nodes)
        self.ledger = Ledger(self.cluster)
        self.registry = Registry(sources, self.tree, self.ledger)
        self.settling = Settling(sources, self.tree, self.ledger)
        self.aside: dict[Hashable, dict[Ask, None]] = {}  # pods that can never fit as things are, by likeness
        self.claimants: dict[Ask, float] = {}  # and since when
        self.unstarted: dict[Ask, None] = {}  # released, and not running yet
        self.departing: dict[Ask, None] = {}  # released, and on their way out
        self.untold: OrderedDict[Ask, None] = OrderedDict()  # waiting, and maybe not told why

    @property
    def is_settled(self) -> bool:
        return self.settling.is_done and self.ledger.is_settled and not self.cluster.nodes.unread

    @property
    def is_idle(self) -> bool:
        if self.tree.root.waiting and self.cluster.catch_up():
            self.ledger.wake(self.cluster)
        return self.is_settled and not self.tree.front.entries

    def load(self, pods: list[Pod], released: Container[str], now: float) -> Iterator[None]:
        """Move `pods` into a new engine, oldest first, as they came to an engine that saw them arrive."""
        yield from self.tree.add_configured()
        runs = []
        while pods:  # emptied as it goes: even freeing so long a list at once takes milliseconds
            runs.append(iter(sorted(pods[:_SORTED_AT_ONCE], key=_arrival)))
            del pods[:_SORTED_AT_ONCE]
            yield None
        for pod in heapq.merge(*runs, key=_arrival):
            self.observe(pod, now, released=pod.uid in released)
            yield None
        yield from self.settle(now)

    def unload(self, now: float) -> Iterator[None]:
        """Free an engine that has been replaced. Nothing else would: see `Ask`."""
        while self.registry.asks:
            self._drop(self.registry.asks.popitem()[1], now)
            yield None
        yield from self.settle(now)

    def observe(self, pod: Pod, now: float, *, released: bool = False) -> None:
        """`released` says that its gate is being removed, whatever the pod still shows."""
        ask = self.registry.asks.get(pod.uid) or self.registry.add(pod)
        leaving = ask.leaving or pod.terminating
        if pod.finished or ask.is_lost(pod, now):
            stage = Stage.DONE
        elif released or GATE not in pod.gates or ask.stage is Stage.RELEASED:
            stage = Stage.RELEASED
        else:
            stage = Stage.DONE if leaving else Stage.WAITING
        old = ask.pod
        if stage is not ask.stage or leaving != ask.leaving or _needs_other_room(old, pod):
            self._move(ask, stage, now, pod, leaving)
        ask.pod = pod
        if pod.phase != "Pending":
            self.unstarted.pop(ask, None)
        if pod.finished and (old is pod or not old.finished):
            self.settling.finished(ask, now, was_seen_live=old is not pod)

    def forget(self, uid: str, now: float) -> None:
        if ask := self.registry.asks.pop(uid, None):
            self._drop(ask, now)

    def step(self, now: float, *, may_release: bool = True) -> Ask | None:
        """Returns a pod when its turn has come. It counts as released from here on, if it `may_release`."""
        if not self.is_settled:
            self.settle_one(now)
            return None
        if (ask := self.tree.front.head) is None:
            return None
        if not self.cluster.nodes.ask_some(ask.shape.constraints):
            return None
        verdict = self.judge(ask, now)
        if verdict.wait is None:
            if may_release:
                self.release(ask, verdict, now)
            return ask
        self.untold[ask] = None
        self.untold.move_to_end(ask, last=False)
        if ask.gang is not None and verdict.wait.is_partly_met:
            ask.gang.start_clock(now)
        if verdict.wait.sets_aside:
            self._leave_line(ask)
            self.ledger.drop_holds(ask)
            self.aside.setdefault(_likeness(ask), {})[ask] = None
        else:
            if verdict.wait.reason is QueueReason.MAX_APPLICATIONS:
                self.ledger.drop_holds(ask)
            self.ledger.stall(ask, verdict.wait)
        return None

    def settle(self, now: float) -> Iterator[None]:
        while not self.is_settled:
            self.settle_one(now)
            yield None

    def settle_one(self, now: float) -> None:
        if self.cluster.nodes.unread:
            self.cluster.nodes.read_one()
        elif not self.settling.is_done:
            self.settling.settle_one(now)
        else:
            self.ledger.settle_one()

    def judge(self, ask: Ask, now: float) -> Verdict:
        if self.cluster.catch_up():
            self.ledger.wake(self.cluster)
        return judge(ask, self.cluster, now)

    def release(self, ask: Ask, verdict: Verdict, now: float) -> None:
        for hold in verdict.overtakes:
            hold.wave.add(ask)
        ask.lane.submitter.served = next_number()
        for queue in ask.lane.leaf.lineage:
            queue.served = next_number()
        is_forming = ask.gang is not None and ask.gang.phase is Phase.FORMING and ask.gang.missing
        self._move(ask, Stage.RELEASED, now, ask.pod, ask.leaving)
        if ask.gang is not None and is_forming:
            self.settling.start_gang(ask.gang, verdict.wants[1:], ask.lane, now)

    def take_back(self, ask: Ask, now: float) -> None:
        """Its gate could not be removed, so it waits again, without holding up others."""
        self._move(ask, Stage.WAITING, now, ask.pod, ask.leaving)
        ask.refused_until = now + RETRY_SECONDS

    def dismiss(self, ask: Ask, now: float) -> None:
        """It is about to be evicted. A released pod holds its room until it is really gone."""
        self._move(ask, Stage.DONE if ask.stage is Stage.WAITING else ask.stage, now, ask.pod, leaving=True)

    def spare(self, ask: Ask, now: float) -> None:
        """It could not be evicted."""
        self._move(ask, ask.stage, now, ask.pod, ask.pod.terminating)
        ask.refused_until = now + RETRY_SECONDS
        self.observe(ask.pod, now)

    def claim(self, ask: Ask, wants: list[Want], rows: list[list[int]], now: float) -> None:
        """Hold for this pod what its victims are about to free."""
        self.unclaim(ask)
        self._leave_line(ask)
        accounts = (*ask.lane.accounts, self.cluster)
        ask.claim = [self.ledger.book(w, accounts, "claimed", r) for w, r in zip(wants, rows, strict=True)]
        self.claimants[ask] = now
        self._join_line(ask)

    def unclaim(self, ask: Ask) -> None:
        if ask.claim is not None:
            self._leave_line(ask)
            self._cancel_claim(ask)
            self._join_line(ask)

    def put_back(self, ask: Ask) -> None:
        """Return a pod that was set aside to its place in line."""
        self._leave_line(ask)
        self._join_line(ask)

    def _drop(self, ask: Ask, now: float) -> None:
        self._move(ask, Stage.DONE, now, ask.pod, ask.leaving)
        self.settling.forgot(ask)
        self.registry.unlink(ask)

    def _move(self, ask: Ask, stage: Stage, now: float, pod: Pod, leaving: bool) -> None:
        former = ask.stage
        self._count(ask, -1)
        if former is Stage.RELEASED and stage is not Stage.RELEASED:
            self.ledger.saw_end(ask, now)
            ask.application.ended_at = now
        if pod is not ask.pod:
            ask.pod, ask.shape = pod, shape_of(pod.requests, pod.constraints)
        ask.stage, ask.leaving = stage, leaving
        seats: list[int] = []
        if stage is Stage.RELEASED and former is not Stage.RELEASED:
            ask.since = pod.scheduled_at or now
            seats = self.settling.released(ask)
        self._count(ask, +1)
        if stage is Stage.RELEASED and not pod.node and not has_other_gate(pod):
            self._seat(ask, seats)
        self.settling.changed(ask)

    def _count(self, ask: Ask, sign: int) -> None:
        """Enter the pod, or strike it out, wherever its stage puts it."""
        if ask.stage is Stage.DONE:
            return
        ask.application.live += sign
        if ask.stage is Stage.WAITING:
            self._count_waiting(ask, sign)
        else:
            self._count_released(ask, sign)

    def _count_waiting(self, ask: Ask, sign: int) -> None:
        self.ledger.enter(ask.lane.leaf.lineage, "waiting", ask.shape, sign)
        _set_member(self.untold, ask, sign > 0)
        is_eligible = sign > 0 and not has_other_gate(ask.pod)
        if ask.application.spark and ask.is_executor:
            _set_member(ask.application.spark.waiting, ask, is_eligible)
        if ask.gang:
            _set_member(ask.gang.parts[ask.part].waiting, ask, is_eligible)
        if sign > 0:
            self._join_line(ask)
        else:
            self._leave_line(ask)
            self._cancel_claim(ask)
            self.ledger.drop_holds(ask)

    def _count_released(self, ask: Ask, sign: int) -> None:
        application, spark = ask.application, ask.application.spark
        self.ledger.enter(ask.lane.accounts, "used", ask.shape, sign)
        add(application.used, ask.shape.charge, sign)
        add(application.released_in, {ask.lane: 1}, sign)
        _set_member(self.unstarted, ask, sign > 0 and ask.pod.phase == "Pending")
        if spark and ask.ticket.role:
            _set_member(spark.drivers if ask.is_driver else spark.executors, ask, sign > 0)
        if ask.leaving:
            self.ledger.enter((*ask.lane.accounts, self.cluster), "leaving", ask.shape, sign)
            _set_member(self.departing, ask, sign > 0)
        else:
            self._count_staying(ask, sign)
        if sign < 0 and ask.in_flight is not None:
            self.ledger.cancel(ask.in_flight)
            ask.in_flight = None

    def _count_staying(self, ask: Ask, sign: int) -> None:
        if ask.gang:
            _set_member(ask.gang.released, ask, sign > 0)
        running = ask.lane.leaf.running
        if sign > 0:
            ask.victim_class = self._victim_class(ask)
            running.setdefault(ask.victim_class, {})[ask] = None
        elif ask.victim_class is not None:
            del running[ask.victim_class][ask]
            if not running[ask.victim_class]:
                del running[ask.victim_class]

    def _seat(self, ask: Ask, inherited: list[int]) -> None:
        want, seats, constraints = Want(ask.shape), self.cluster.seats, ask.shape.constraints
        rows = seats.find([want])[0] or inherited
        # A pod that waits for certain nodes, or for none that exist, takes no room from pods elsewhere.
        if rows or (
            not constraints.node_selector and not constraints.node_terms and seats.could_hold([want])
        ):
            ask.in_flight = self.ledger.book(want, [self.cluster], "used", rows)

    def _victim_class(self, ask: Ask) -> VictimClass:
        # Executors go first and drivers last, since a driver takes its whole application with it.
        cost = 0 if ask.is_executor else 3 if ask.is_driver else 2 if ask.gang else 1
        cost += 0 if self.sources.allows_preemption(ask.pod, ask.ticket) else 4
        return _victim_class(cost, ask.pod.priority, ask.pod.is_production, ask.shape.family[0])

    def _cancel_claim(self, ask: Ask) -> None:
        for booking in ask.claim or ():
            self.ledger.cancel(booking)
        ask.claim = None
        self.claimants.pop(ask, None)

    def _join_line(self, ask: Ask) -> None:
        application = ask.application
        owner = ask.pod.owner.uid if ask.pod.owner and ask.is_executor else ""
        standing = (ask.claim is None, has_other_gate(ask.pod))
        key = (ask.lane, ask.shape.size, ask.ticket.role, owner, ask.gang, ask.part, *standing)
        if (line := application.lines.get(key)) is None:
            line = application.lines[key] = Line(application, key)
        ask.line = line
        line.replace(None, ask.entry)
        self.settling.applications[application] = None

    def _leave_line(self, ask: Ask) -> None:
        if ask.line is not None:
            ask.line.replace(ask.entry, None)
            ask.line = None
        elif (alike := self.aside.get(_likeness(ask))) is not None:
            del alike[ask]
            if not alike:
                del self.aside[_likeness(ask)]


_victim_class = lru_cache(maxsize=1024)(VictimClass)


def _arrival(pod: Pod) -> float:
    """Times are whole seconds, so within one, a pod comes before the pods that it owns."""
    return pod.created_at + (0.5 if pod.owner and pod.owner.kind == "Pod" else 0)


def _needs_other_room(old: Pod, new: Pod) -> bool:
    return (
        old.node != new.node
        or old.requests != new.requests
        or old.constraints is not new.constraints
        or has_other_gate(old) != has_other_gate(new)
    )


def _set_member(members: dict[Ask, None], ask: Ask, is_member: bool) -> None:
    if is_member:
        members[ask] = None
    else:
        members.pop(ask, None)


def _likeness(ask: Ask) -> Hashable:
    """Pods that are set aside for the same cause, so that looking at one is looking at all."""
    return (ask.lane, ask.shape, ask.gang, ask.application if ask.ticket.role else None, ask.refused_until)

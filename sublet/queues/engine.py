"""Decides which pod goes next. It does no I/O and reads no clock, and all its state comes from pods.

Run `load`, tell it of changes with `observe` and `forget`, and call `step` until it `is_idle`. Each step is a
small, bounded piece of work, and each None that a generator yields is a place to pause, so the caller can
share its thread.
"""

import heapq
from collections.abc import Container, Iterator

from sublet.model.pods import Pod
from sublet.queues.accounts import ClusterAccount
from sublet.queues.applications import Ask, Stage
from sublet.queues.bookkeeper import Bookkeeper
from sublet.queues.gangs import Phase
from sublet.queues.node_columns import NodeColumns
from sublet.queues.reasons import QueueReason
from sublet.queues.registry import Registry
from sublet.queues.released import ReleasedPods
from sublet.queues.settling import Settling
from sublet.queues.shapes import shape_of
from sublet.queues.sources import Sources
from sublet.queues.tickets import GATE, has_other_gate
from sublet.queues.tree import Tree, next_number
from sublet.queues.verdicts import Verdict, judge
from sublet.queues.waiting import WaitingPods

RETRY_SECONDS = 30
_SORTED_AT_ONCE = 400


class Engine:
    def __init__(self, sources: Sources, nodes: NodeColumns) -> None:
        self.sources = sources
        self.tree = Tree(sources.config)
        self.cluster = ClusterAccount(nodes)
        self.bookkeeper = Bookkeeper(self.cluster)
        self.registry = Registry(sources, self.tree, self.bookkeeper)
        self.settling = Settling(sources, self.tree, self.bookkeeper)
        self.waiting = WaitingPods(self.bookkeeper, self.settling)
        self.released = ReleasedPods(sources, self.bookkeeper)

    @property
    def is_settled(self) -> bool:
        return self.settling.is_done and self.bookkeeper.is_settled and not self.cluster.nodes.unread

    @property
    def is_idle(self) -> bool:
        if self.tree.root.waiting:
            self._read_nodes()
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
            self.released.unstarted.pop(ask, None)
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
        self.waiting.tell_next(ask)
        if ask.gang is not None and verdict.wait.is_partly_met:
            ask.gang.start_clock(now)
        if verdict.wait.sets_aside:
            self.waiting.set_aside(ask)
        else:
            if verdict.wait.reason is QueueReason.MAX_APPLICATIONS:
                self.bookkeeper.drop_holds(ask)
            self.bookkeeper.stall(ask, verdict.wait)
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
            self.bookkeeper.settle_one()

    def judge(self, ask: Ask, now: float) -> Verdict:
        self._read_nodes()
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

    def _read_nodes(self) -> None:
        if self.cluster.catch_up():
            self.bookkeeper.wake(self.cluster)

    def _drop(self, ask: Ask, now: float) -> None:
        self._move(ask, Stage.DONE, now, ask.pod, ask.leaving)
        self.settling.forgot(ask)
        self.registry.unlink(ask)

    def _move(self, ask: Ask, stage: Stage, now: float, pod: Pod, leaving: bool) -> None:
        """Strike the pod out as it was, and enter it as it is. Every change to a pod comes through here."""
        former = ask.stage
        self._count(ask, -1)
        if former is Stage.RELEASED and stage is not Stage.RELEASED:
            self.bookkeeper.saw_end(ask, now)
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
            self.released.seat(ask, seats)
        self.settling.changed(ask)

    def _count(self, ask: Ask, sign: int) -> None:
        """Enter the pod, or strike it out, wherever its stage puts it."""
        if ask.stage is Stage.DONE:
            return
        ask.application.live += sign
        if ask.stage is Stage.WAITING:
            self.waiting.count(ask, sign)
        else:
            self.released.count(ask, sign)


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

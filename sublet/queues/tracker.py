"""Keeps an engine in step with the cluster, on every replica, in pieces too small to hold up a request."""

import asyncio
import contextlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Protocol

from sublet.cluster.pacing import Pacer
from sublet.model.objects import ConfigMap, Object
from sublet.model.pods import Pod
from sublet.model.quotas import PodGroup, ResourceQuota
from sublet.queues.applications import Ask
from sublet.queues.engine import Engine
from sublet.queues.metrics import publish
from sublet.queues.namespaces import namespace_terms, native_use
from sublet.queues.node_columns import NodeColumns
from sublet.queues.sources import Sources
from sublet.queues.sweep import Notice, Outcome, Removal, reconsider, sweep
from sublet.queues.tickets import GATE, is_queued
from sublet.queues.units import add

SWEEP_SECONDS = 1.0
_SWEEP_SHARE = 0.05  # of one core, at most: on a large cluster, sweeps come less often
_LONGEST_PAUSE_SECONDS = 5.0


class Outlet(Protocol):
    """Where a leader's decisions go."""

    def may_act(self) -> bool: ...
    def has_room(self) -> bool: ...
    def carry_out(self, outcome: Ask | Removal | Notice) -> None: ...


class Tracker:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.nodes = NodeColumns(sources.state)
        self.engine = Engine(sources, self.nodes)
        self.outlet: Outlet | None = None
        self.released: set[str] = set()  # UIDs of the pods that we let go, until the watch shows it
        self.wake = asyncio.Event()
        self.is_stale = True  # the engine has to be built anew
        self.is_built = False  # it has been, at least once
        self.is_contended = False  # some pod waits for room on the nodes
        self._pods: dict[str, Pod] = {}  # those that are queued, by UID
        self._namespaces: dict[str, int] = {}  # how many of them each has
        self._changed: OrderedDict[str, None] = OrderedDict()
        self._is_running = self._is_rebuilding = self._config_changed = False
        self._sweep: Iterator[Outcome] | None = None
        self._unloading: Iterator[None] = iter(())  # engines that have been replaced
        self._sweep_at = self._sweep_cost = 0.0
        sources.state.pods.listen(self._pod_changed)
        sources.state.nodes.listen(self._room_changed)
        sources.state.namespaces.listen(self._namespace_changed)
        sources.config_maps.listen(self._config_map_changed)
        sources.quotas.listen(self._quota_changed)
        for store in sources.pod_groups:
            store.listen(self._pod_group_changed)

    async def run(self) -> None:
        self._is_running = True
        while True:
            self.wake.clear()
            await self.catch_up()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._sweep_at - time.monotonic()):
                    await self.wake.wait()

    async def catch_up(self) -> None:
        """Work until nothing is left to do."""
        pacer = Pacer()
        while True:
            if self._config_changed:
                self._config_changed = False
                await asyncio.to_thread(self.sources.load)
            if self.is_stale or self.engine.tree.config is not self.sources.config:
                await self._rebuild(pacer)
            elif not self._work(time.time()):
                return
            if pacer.due():
                await pacer.rest()

    def take_back(self, pod: Pod) -> None:
        """The API server refused to remove its gate."""
        self.released.discard(pod.uid)
        self.is_stale |= self._is_rebuilding  # the new engine may have counted it as released
        if (ask := self.engine.registry.asks.get(pod.uid)) and GATE in ask.pod.gates:
            self.engine.take_back(ask, time.time())

    def spare(self, removal: Removal) -> None:
        """The API server refused to evict it, so whoever it was meant for must find another victim."""
        if self.engine.registry.asks.get(removal.ask.pod.uid) is removal.ask:
            self.engine.spare(removal.ask, time.time())
            if removal.claimant is not None:
                self.engine.waiting.unclaim(removal.claimant)

    def _work(self, now: float) -> bool:
        """One piece of the most urgent work. Nothing is decided while a change is uncounted."""
        engine, outlet = self.engine, self.outlet
        if self._changed:
            self._count(self._changed.popitem(last=False)[0], now)
        elif not engine.is_settled:
            engine.settle_one(now)
        else:
            leading = outlet if outlet is not None and outlet.may_act() else None
            return (
                self._decide(leading, now) or self._continue_sweep(leading, now) or self._continue_unloading()
            )
        return True

    def _decide(self, outlet: Outlet | None, now: float) -> bool:
        if self.engine.is_idle or (outlet is not None and not outlet.has_room()):
            return False
        ask = self.engine.step(now, may_release=outlet is not None)
        if ask is not None and outlet is not None:
            outlet.carry_out(ask)
        return ask is None or outlet is not None

    def _continue_sweep(self, outlet: Outlet | None, now: float) -> bool:
        started = time.monotonic()
        if self._sweep is None:
            if started < self._sweep_at:
                return False
            self._sweep, self._sweep_cost = self._whole_sweep(outlet is not None, now), 0.0
        try:
            if (outcome := next(self._sweep)) is not None and self.outlet is not None:
                self.outlet.carry_out(outcome)
        except StopIteration:
            pause = min(max(SWEEP_SECONDS, self._sweep_cost / _SWEEP_SHARE), _LONGEST_PAUSE_SECONDS)
            self._sweep, self._sweep_at = None, started + pause
        self._sweep_cost += time.monotonic() - started
        return True

    def _whole_sweep(self, is_leading: bool, now: float) -> Iterator[Outcome]:
        self.is_contended = bool(self.engine.cluster.stalled)
        yield from (sweep if is_leading else reconsider)(self.engine, now)
        yield from publish(self.engine)

    def _continue_unloading(self) -> bool:
        for _ in self._unloading:
            return True
        return False

    def _count(self, uid: str, now: float) -> None:
        if (pod := self._pods.get(uid)) is None:
            self.engine.forget(uid, now)
        else:
            self.engine.observe(pod, now, released=uid in self.released)

    async def _rebuild(self, pacer: Pacer) -> None:
        """Built aside, so that whoever reads the queues never sees half of them."""
        self.is_stale, self._is_rebuilding, self._sweep = False, True, None
        engine, now = Engine(self.sources, self.nodes), time.time()
        for _ in engine.load(list(self._pods.values()), self.released, now):
            if pacer.due():
                await pacer.rest()
        self._unloading = itertools.chain(self._unloading, self.engine.unload(now))
        self.engine, self.is_built, self._is_rebuilding = engine, True, False
        # PodGroups, and the use of ResourceQuotas, may have changed meanwhile.
        engine.settling.gangs.update(dict.fromkeys(engine.registry.gangs.values()))
        for key in list(self.sources.quotas):
            if quota := self.sources.quotas.get(key):
                self._count_native_use(quota)
            if pacer.due():
                await pacer.rest()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and not is_queued(new):
            new = None
        if old is not None and old.uid in self._pods and (new is None or new.uid != old.uid):
            del self._pods[old.uid]
            add(self._namespaces, {old.namespace: 1}, -1)
            self.released.discard(old.uid)
            self._note(old.uid)
        if new is not None:
            if new.uid not in self._pods:
                add(self._namespaces, {new.namespace: 1})
            self._pods[new.uid] = new
            if GATE not in new.gates:
                self.released.discard(new.uid)
            self._note(new.uid)
        elif self.engine.cluster.stalled:  # any pod may have made room on a node
            self.wake.set()

    def _note(self, uid: str) -> None:
        if self.is_built or self._is_rebuilding:  # the first build reads every pod in any case
            self._changed[uid] = None
            self.wake.set()

    def _room_changed(self, *_: object) -> None:
        if self.engine.tree.root.waiting:
            self.wake.set()

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        if new is not None and namespace_terms(old) != namespace_terms(new):
            self._rebuild_if_used(new.metadata.name)

    def _config_map_changed(self, *_: ConfigMap | None) -> None:
        if self._is_running:
            self._config_changed = True
            self.wake.set()
        else:  # admission starts with the first sync, and must know the configuration by then
            self.sources.load()

    def _quota_changed(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            quota = new or old
            assert quota is not None
            self._rebuild_if_used(quota.metadata.namespace)
        else:
            self._count_native_use(new)

    def _count_native_use(self, quota: ResourceQuota) -> None:
        for key in quota.spec.hard:
            if account := self.engine.registry.quotas.get((quota.metadata.key, key)):
                account.outside = dict.fromkeys(account.limit, native_use(quota, key))
                self.engine.bookkeeper.wake(account)
                self.wake.set()

    def _pod_group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if new is not None and (old is None or old.spec != new.spec):
            gangs = self.engine.registry.gangs.values()
            self.engine.settling.gangs.update(
                {gang: None for gang in gangs if new.metadata.key in gang.parts}
            )
            self.wake.set()

    def _rebuild_if_used(self, namespace: str) -> None:
        if namespace in self._namespaces:
            self.is_stale = True
            self.wake.set()

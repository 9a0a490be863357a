"""Whatever time alone brings about: timeouts, stalls and preemption. A sweep runs about once a second.

It is a generator, so that the caller can share its thread: None is a place to pause. The engine may change
during a pause, so each look starts from how things stand.
"""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from sublet.model.durations import format_duration
from sublet.model.state import PODS
from sublet.model.tiers import TIER_OF_RESOURCE
from sublet.queues.applications import Application, Ask, Spark, Stage
from sublet.queues.engine import Engine
from sublet.queues.gangs import Gang, Phase
from sublet.queues.preemption import Pool, guarantor, plan_preemption, pool_order, pools_in
from sublet.queues.reasons import QueueReason
from sublet.queues.settling import STARTING_SECONDS
from sublet.queues.stalls import drivers_to_evict, drivers_without_executors, is_stuck
from sublet.queues.tree import Queue
from sublet.queues.units import charge_of
from sublet.queues.views import wait_of

CLAIM_SECONDS = 120  # for victims to leave
SEARCH_PAUSE_SECONDS = 5  # between two searches for one pod's victims
AUTOSCALER_SECONDS = 10  # how long a production pod waits for nodes before an autoscaler is shown it
ORPHAN_SECONDS = 10  # executors normally exit by themselves
_TRIED_FOR_AUTOSCALER = 8
_TOLD_AFTER_SECONDS = 2  # a pod that is released at once costs no event
_TOLD_PER_SWEEP = 15


@dataclass(frozen=True, slots=True)
class Removal:
    """The engine counts the pod as leaving; the caller makes it so, or calls `Engine.spare`."""

    ask: Ask
    reason: QueueReason
    message: str
    claimant: Ask | None = None


@dataclass(frozen=True, slots=True)
class Notice:
    ask: Ask
    reason: QueueReason
    message: str


Outcome = Removal | Notice | Ask | None  # a bare `Ask` has been released


def sweep(engine: Engine, now: float) -> Iterator[Outcome]:
    yield from reconsider(engine, now)
    for gang in list(engine.registry.gangs.values()):
        yield from _time_gang(engine, gang, now)
        yield None
    for application, spark in list(engine.registry.sparks.items()):
        yield from _unstick_spark(engine, application, spark, now)
        yield None
    for ask in list(engine.released.unstarted):
        if is_stuck(ask, now):
            waited = format_duration(now - ask.since)
            yield _remove(
                engine, ask, QueueReason.STUCK, f"it has not started in {waited}, and others wait", now
            )
        yield None
    if engine.tree.root.waiting:
        yield from _preempt(engine, now)
        yield _release_for_autoscaler(engine, now)
        yield from _tell(engine, now)


def reconsider(engine: Engine, now: float) -> Iterator[None]:
    """The part of a sweep that evicts and releases nothing, and that every replica runs."""
    yield from _rescale(engine)
    yield from _lapse_holds(engine, now)
    for ask in list(engine.released.departing):
        if ask in engine.released.departing and ask.is_lost(ask.pod, now):
            engine.observe(ask.pod, now)
        yield None
    yield from _put_back(engine, now)
    for gang in list(engine.registry.gangs.values()):
        if gang.phase is Phase.STARTING and gang.is_bound():
            engine.settling.disband(gang)
        yield None
    for ask, since in list(engine.waiting.claimants.items()):
        if now - since > CLAIM_SECONDS:
            engine.waiting.unclaim(ask)
        yield None
    for queue in list(engine.tree.queues.values()):
        for application in queue.starting:
            if now - application.started_at >= STARTING_SECONDS:
                engine.settling.applications[application] = None
        yield None


def _lapse_holds(engine: Engine, now: float) -> Iterator[None]:
    for account in list(engine.bookkeeper.holding):
        for hold in account.holds.values():
            if hold.lapse(now):
                engine.bookkeeper.wake(account)
        yield None


def _put_back(engine: Engine, now: float) -> Iterator[None]:
    for alike in list(engine.waiting.aside.values()):
        wait = engine.judge(next(iter(alike)), now).wait if alike else None
        for ask in [] if wait and wait.sets_aside else list(alike):
            if ask in alike:
                engine.waiting.put_back(ask)
            yield None
        yield None


def _rescale(engine: Engine) -> Iterator[None]:
    """Shares are fractions of the cluster. Offers move all the time, so follow them only in steps."""
    offered = engine.cluster.nodes.total_allocatable()
    native = charge_of({name: value for name, value in offered.items() if name not in TIER_OF_RESOURCE})
    size, known = {**offered, **native}, engine.tree.root.size
    size = {name: value for name, value in size.items() if name != PODS}
    if size.keys() != known.keys() or any(abs(size[name] - known[name]) > known[name] / 10 for name in size):
        for queue in list(engine.tree.queues.values()):
            queue.resize(queue.parent.size if queue.parent else size)
            yield None


def _remove(engine: Engine, ask: Ask, reason: QueueReason, message: str, now: float) -> Removal | None:
    if ask.stage is Stage.DONE or ask.leaving or now < ask.refused_until:
        return None
    engine.dismiss(ask, now)
    return Removal(ask, reason, message)


def _time_gang(engine: Engine, gang: Gang, now: float) -> Iterator[Outcome]:
    is_sizeless = gang.terms.is_pod_group and any(part.minimum is None for part in gang.parts.values())
    since = gang.formed_at if is_sizeless else gang.timed_from
    if gang.phase is Phase.ORDINARY or since is None or now - since < gang.timeout:
        return
    members = gang.members()
    message = f"its gang did not start within {format_duration(gang.timeout)}"
    # A task group that got its room has not failed if it uses less, as under dynamic allocation.
    had_room = gang.phase is Phase.STARTING and not gang.terms.is_pod_group
    may_have_started = had_room or gang.is_inherited or gang.succeeded
    if is_sizeless or not gang.terms.strict or (may_have_started and all(a.pod.node for a in gang.released)):
        engine.settling.disband(gang)
        if members:
            yield Notice(members[0], QueueReason.GANG_TIMED_OUT, f"{message}; its pods now go one by one")
        return
    # A hard task group fails as a whole. A pod group's further pods may wait for the next attempt.
    doomed = list(gang.released) if gang.terms.is_pod_group else members
    removals = [_remove(engine, ask, QueueReason.GANG_TIMED_OUT, message, now) for ask in doomed]
    yield from removals


def _unstick_spark(engine: Engine, application: Application, spark: Spark, now: float) -> Iterator[Outcome]:
    if spark.finished_drivers:
        for ask in [*spark.waiting, *spark.executors]:
            if application.is_orphan(ask) and now - spark.orphaned_at > ORPHAN_SECONDS:
                yield _remove(engine, ask, QueueReason.DRIVER_FINISHED, "its driver has finished", now)
    if spark.driver is None or not (spark.waiting or spark.executors) or spark.has_bound_executor:
        spark.starving_since = None
        return
    if spark.starving_since is None:
        spark.starving_since = now
    if eviction := drivers_to_evict(engine, spark, now - spark.starving_since, now):
        # One eviction gets things moving for all who starve, so their clocks start again.
        for driver in drivers_without_executors(engine):
            engine.registry.sparks[driver.application].starving_since = None
        yield from [
            _remove(engine, driver, eviction.reason, eviction.message, now) for driver in eviction.drivers
        ]


def _preempt(engine: Engine, now: float) -> Iterator[Outcome]:
    if not engine.tree.config.preemption:
        return
    pools: list[Pool] | None = None
    for leaf in list(engine.tree.queues.values()):
        queue = guarantor(leaf) if leaf.waiting and leaf.applications else None
        while queue is not None and queue.share < 1 and (ask := _next_claimant(leaf, now)):
            if pools is None:
                pools = yield from _victim_pools(engine)
                continue  # the claimant may have gone meanwhile
            yield from _preempt_for(engine, ask, pools, now)
            yield from engine.settle(now)
        yield None


def _victim_pools(engine: Engine) -> Generator[None, None, list[Pool]]:
    pools: list[Pool] = []
    for queue in list(engine.tree.queues.values()):
        pools += pools_in(queue)
        yield None
    return sorted(pools, key=pool_order)


def _next_claimant(leaf: Queue, now: float) -> Ask | None:
    heads = (line.stalled_head or line.head for line in leaf.lines.values())
    due = now - leaf.properties.preemption_delay
    return next((a for a in heads if a and not a.claim and a.since <= due and a.next_search_at <= now), None)


def _preempt_for(engine: Engine, ask: Ask, pools: list[Pool], now: float) -> list[Outcome]:
    ask.next_search_at = now + SEARCH_PAUSE_SECONDS
    if ask.gang is not None and any(other.gang is ask.gang for other in engine.waiting.claimants):
        return [None]  # that claim is for the whole gang
    verdict = engine.judge(ask, now)
    if verdict.wait is None or verdict.wait.lacks is None:
        return [None]
    if (plan := plan_preemption(engine, ask, verdict.wants, pools, now)) is None:
        ask.searches += 1
        return [None]
    engine.waiting.claim(ask, verdict.wants, plan.rows, now)
    message = f"its queue is over its guarantee, and {ask.pod.key} waits within that of {ask.lane.leaf.path}"
    for victim in plan.victims:
        engine.dismiss(victim, now)
    return [Removal(victim, QueueReason.PREEMPTED, message, ask) for victim in plan.victims]


def _tell(engine: Engine, now: float) -> Iterator[Outcome]:
    if not engine.is_idle:  # releases are under way, and events would compete with them for the API server
        return
    for ask in list(itertools.islice(engine.waiting.untold, _TOLD_PER_SWEEP)):
        if ask in engine.waiting.untold and now - ask.since > _TOLD_AFTER_SECONDS and engine.is_settled:
            del engine.waiting.untold[ask]
            wait = wait_of(engine, ask, now)
            former, ask.told = ask.told, wait.reason
            yield None if wait.reason is former else Notice(ask, wait.reason, wait.message)


def _release_for_autoscaler(engine: Engine, now: float) -> Ask | None:
    """Release one production pod that lacks only nodes: autoscalers do not see pods behind a gate."""
    heads = [line.stalled_head for line in engine.cluster.stalled]
    heads += [next(iter(alike)) for alike in engine.waiting.aside.values()]
    due = [ask for ask in heads if ask and ask.pod.is_production and now - ask.since >= AUTOSCALER_SECONDS]
    if not due or engine.waiting.claimants or not engine.is_settled:
        return None
    at_scheduler = {
        ask.shape.family for ask in engine.released.unstarted if ask.pod.is_production and not ask.pod.node
    }
    for ask in due[:_TRIED_FOR_AUTOSCALER]:
        is_alone = not ask.is_driver or not engine.cluster.kept
        if (
            ask.shape.family not in at_scheduler
            and is_alone
            and (ask.gang is None or ask.gang.phase is Phase.ORDINARY)
        ):
            verdict = engine.judge(ask, now)
            if verdict.wait and verdict.wait.account is engine.cluster:
                engine.release(ask, verdict, now)
                return ask
    return None

"""Applications that hold quota and get nowhere."""

from collections import defaultdict
from typing import NamedTuple

from sublet.model.resources import Amounts
from sublet.queues.accounts import Account, Turn
from sublet.queues.applications import Ask, Spark, Stage
from sublet.queues.engine import Engine
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import Want
from sublet.queues.tickets import has_other_gate
from sublet.queues.units import plus


class DriverEviction(NamedTuple):
    drivers: list[Ask]  # to evict
    reason: QueueReason
    message: str


def is_stuck(ask: Ask, now: float) -> bool:
    """Whether a released pod has long been unable to start, while another application waits for its quota."""
    pod = ask.pod
    cannot_start = pod.cannot_start if pod.node else pod.unschedulable or has_other_gate(pod)
    if ask.stage is not Stage.RELEASED or not cannot_start:
        return False
    return now - ask.since > ask.lane.leaf.properties.stuck_timeout and _keeps_others_waiting(ask)


def drivers_to_evict(
    engine: Engine, spark: Spark, starved_seconds: float, now: float
) -> DriverEviction | None:
    """For an application whose executors exist, and of which none has been bound for that long."""
    driver, executor = spark.driver, next(iter(spark.executors or spark.waiting))
    assert driver is not None
    properties = driver.lane.leaf.properties
    is_stuck_too = starved_seconds > properties.stuck_timeout
    if starved_seconds < properties.stall_timeout and not is_stuck_too:
        return None
    wait = None if spark.executors else engine.judge(executor, now).wait
    if wait is not None and wait.sets_aside:
        gives_up = is_stuck_too and _keeps_others_waiting(driver)
        return (
            DriverEviction([driver], QueueReason.STUCK, f"no executor can run: {wait.message}")
            if gives_up
            else None
        )
    account = wait.account if wait else engine.cluster if executor.pod.unschedulable else None
    if account is None or any(
        ask.is_driver and _counts_in(engine, ask, account) for ask in engine.released.departing
    ):
        return None
    # While other work ends, or holds some of the room, this may yet be solved at no cost.
    if not is_stuck_too and now - account.freed_at < properties.stall_timeout:
        return None
    idle = [other for other in drivers_without_executors(engine) if _counts_in(engine, other, account)]
    if not is_stuck_too and not _hold_all_of(engine, account, executor, idle):
        return None
    younger = sorted(
        (other for other in idle if _must_yield(other, driver, executor)), key=_age, reverse=True
    )
    if account is engine.cluster:
        drivers = _clear_a_node(engine, executor, younger)
    else:
        room = {name: account.room(name, Turn.OWED) for name in account.limit}
        drivers = _first_that_suffice(account, executor, room, younger)
    message = (
        f"drivers fill {account.name}, and the older {driver.application.id} has no room for an executor"
    )
    return DriverEviction(drivers, QueueReason.DRIVER_MADE_WAY, message) if drivers else None


def drivers_without_executors(engine: Engine) -> list[Ask]:
    sparks = engine.registry.sparks.values()
    return [driver for spark in sparks if (driver := spark.driver) and not spark.has_bound_executor]


def _hold_all_of(engine: Engine, account: Account, executor: Ask, drivers: list[Ask]) -> bool:
    """Whether nothing but these drivers uses the resources that the executor needs."""
    theirs = account.total([Want(driver.shape) for driver in drivers])
    in_use = account.outside if account is engine.cluster else account.used
    return all(in_use.get(name, 0) <= theirs.get(name, 0) for name in executor.pod.requests)


def _must_yield(other: Ask, driver: Ask, executor: Ask) -> bool:
    leaf = other.lane.leaf
    return (
        _age(other) > _age(driver)
        and (executor.pod.is_production or not other.pod.is_production)
        and (leaf is driver.lane.leaf or not leaf.terms.guaranteed or leaf.share > 1)
    )


def _first_that_suffice(account: Account, executor: Ask, room: Amounts, drivers: list[Ask]) -> list[Ask]:
    """Nobody, if even all of them would not do."""
    need = account.measure(executor.shape)
    lacking = {name: need[name] - free for name, free in room.items() if need.get(name, 0) > max(0, free)}
    chosen = []
    for driver in drivers:
        freed = account.measure(driver.shape)
        if lacking.keys() & freed.keys():
            chosen.append(driver)
            lacking = {name: left for name, left in plus(lacking, freed, -1).items() if left > 0}
    return [] if lacking else chosen


def _clear_a_node(engine: Engine, executor: Ask, drivers: list[Ask]) -> list[Ask]:
    """The fewest and youngest that make room on one node. Nobody, if room is not what the executor lacks."""
    nodes, shape = engine.cluster.nodes, executor.shape
    free = {name: nodes.allocatable(name) - nodes.bound(name) for name in shape.requests}
    if engine.cluster.seats.first_fit(Want(shape), free):
        return []
    by_row: dict[int, list[Ask]] = defaultdict(list)
    for driver in drivers:
        by_row[nodes.state.row_of(driver.pod.node)].append(driver)
    options = (
        _first_that_suffice(engine.cluster, executor, {name: int(free[name][row]) for name in free}, present)
        for row, present in by_row.items()
        if nodes.allows(shape.constraints, row)
    )
    return min(filter(None, options), key=len, default=[])


def _age(driver: Ask) -> tuple[float, int]:
    return driver.pod.created_at, driver.number


def _counts_in(engine: Engine, ask: Ask, account: Account) -> bool:
    return bool(ask.pod.node) if account is engine.cluster else account in ask.lane.accounts


def _keeps_others_waiting(ask: Ask) -> bool:
    waiting = (line.stalled_head for account in ask.lane.accounts for line in account.stalled)
    return any(
        other.application is not ask.application and (other.pod.is_production or not ask.pod.is_production)
        for other in filter(None, waiting)
    )

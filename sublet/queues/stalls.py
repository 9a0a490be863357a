"""Applications that hold quota and get nowhere."""

from sublet.queues.accounts import Account, Turn
from sublet.queues.applications import Application, Ask, Spark, Stage
from sublet.queues.engine import Engine
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import Want

# When other work in the account may still end and make room, a stall must last this many times longer.
BUSY_FACTOR = 15


def is_stuck(ask: Ask, now: float) -> bool:
    """Whether a released pod has long been unable to start, while another application waits for its quota."""
    cannot_start = ask.pod.cannot_start if ask.pod.node else ask.pod.unschedulable
    if ask.stage is not Stage.RELEASED or not cannot_start:
        return False
    return now - ask.since > ask.lane.leaf.properties.stuck_timeout and _keeps_others_waiting(ask)


def drivers_to_make_way(
    engine: Engine, application: Application, spark: Spark, now: float
) -> tuple[QueueReason, str, list[Ask]]:
    """For an application whose executors exist, and of which none is bound."""
    driver, properties = spark.driver, application.leaf.properties
    assert driver is not None and spark.starving_since is not None
    starved = now - spark.starving_since
    nobody = (QueueReason.DRIVER_MADE_WAY, "", list[Ask]())
    if starved < min(properties.stall_timeout, properties.stuck_timeout):
        return nobody
    executor = next(iter(spark.executors or spark.waiting))
    wait = None if spark.executors else engine.judge(executor, now).wait
    if wait is not None and wait.sets_aside:
        is_over = starved > properties.stuck_timeout and _keeps_others_waiting(driver)
        return (QueueReason.STUCK, f"no executor can run: {wait.message}", [driver]) if is_over else nobody
    account = wait.account if wait else engine.cluster if executor.pod.unschedulable else None
    if account is None or account.leaving or now - account.freed_at < properties.stall_timeout:
        return nobody
    idle = [other for other in _drivers_without_executors(engine) if _counts_in(engine, other, account)]
    need = account.measure(executor.shape)
    idle_use = account.total([Want(other.shape) for other in idle])
    # On the nodes, `used` is only what has yet to be bound.
    in_use = account.outside if account is engine.cluster else account.used
    is_busy = any(
        in_use.get(name, 0) > idle_use.get(name, 0) for name in executor.shape.family[0] & need.keys()
    )
    if min(starved, now - account.freed_at) < properties.stall_timeout * (BUSY_FACTOR if is_busy else 1):
        return nobody
    message = f"drivers fill {account.name}, and the older {application.id} has no room for an executor"
    return (
        QueueReason.DRIVER_MADE_WAY,
        message,
        _youngest_that_suffice(engine, driver, executor, account, idle),
    )


def _youngest_that_suffice(
    engine: Engine, driver: Ask, executor: Ask, account: Account, idle: list[Ask]
) -> list[Ask]:
    need = account.measure(executor.shape)
    on_nodes = account is engine.cluster
    lacking = {}
    for name in need.keys() & account.limit.keys():
        # Other unbound executors wait for the same room; they do not hold it.
        unbound = account.used.get(name, 0) if on_nodes else 0
        if (short := need[name] - account.room(name, Turn.OWED) - unbound) > 0:
            lacking[name] = short
    # With enough room in all but none on one node, one driver goes at a time.
    lacking = lacking or dict.fromkeys(executor.shape.family[0] if on_nodes else (), 1)
    chosen = []
    for other in sorted(idle, key=_age, reverse=True):
        freed = account.measure(other.shape)
        may_go = _age(other) > _age(driver) and (executor.pod.is_production or not other.pod.is_production)
        if may_go and lacking.keys() & freed.keys():
            chosen.append(other)
            lacking = {name: left for name, n in lacking.items() if (left := n - freed.get(name, 0)) > 0}
    return [] if lacking else chosen


def _age(driver: Ask) -> tuple[float, int]:
    return driver.pod.created_at, driver.number


def _drivers_without_executors(engine: Engine) -> list[Ask]:
    sparks = engine.registry.sparks.values()
    return [driver for spark in sparks if (driver := spark.driver) and not spark.has_bound_executor]


def _counts_in(engine: Engine, ask: Ask, account: Account) -> bool:
    return bool(ask.pod.node) if account is engine.cluster else account in ask.lane.accounts


def _keeps_others_waiting(ask: Ask) -> bool:
    waiting = (line.stalled_head for account in ask.lane.accounts for line in account.stalled)
    return any(
        other
        and other.application is not ask.application
        and (other.pod.is_production or not ask.pod.is_production)
        for other in waiting
    )

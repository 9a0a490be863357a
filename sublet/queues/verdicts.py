"""Whether a waiting pod may go now, and if not, what it waits for. Nothing here changes anything."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from sublet.model.resources import Amounts
from sublet.queues.accounts import Account, ClusterAccount, Hold, Turn
from sublet.queues.applications import Ask, Booking
from sublet.queues.gangs import Phase
from sublet.queues.lines import Kind
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import Shape, Want, magnitude, total_of
from sublet.queues.tickets import GATE, has_other_gate
from sublet.queues.units import charge_of, format_amount, format_amounts, plus

_SET_ASIDE = (QueueReason.EXCEEDS_LIMIT, QueueReason.FITS_NO_NODE, QueueReason.RELEASE_REFUSED)


@dataclass(frozen=True, slots=True)
class Wait:
    reason: QueueReason
    message: str
    account: Account | None = None
    lacks: Hashable = None  # a resource or a shape's family, if room is what it waits for
    wanted: int = 0

    @property
    def sets_aside(self) -> bool:
        """Whether no pod's ending would help, so that it must not hold up the line."""
        return self.reason in _SET_ASIDE

    @property
    def is_partly_met(self) -> bool:
        """Whether there is some room, though not enough."""
        if self.account is not None and isinstance(self.lacks, str):
            return self.account.room(self.lacks) > 0
        return self.reason in (QueueReason.NO_ROOM, QueueReason.FITS_NO_NODE)


@dataclass(slots=True)
class Verdict:
    wants: list[Want]  # the pod itself, then whatever must fit beside it
    wait: Wait | None = None
    overtakes: list[Hold] = field(default_factory=list)


def turn_of(ask: Ask) -> Turn:
    if ask.claim is not None:
        return Turn.CLAIMED
    spark = ask.application.spark
    is_first_executor = ask.is_executor and spark is not None and spark.drivers and not spark.executors
    return Turn.OWED if is_first_executor or _booking(ask) else Turn.OPEN


def kind_of(ask: Ask) -> Kind | None:
    """None for a pod that is out of line until its gates, its gang or its driver change."""
    if _out_of_line(ask):
        return None
    size: Hashable = (ask.shape.size, ask.is_driver)
    if ask.gang is not None and ask.gang.phase is Phase.FORMING:
        size = (size, magnitude(total_of(ask.gang.missing)))
    return Kind(turn_of(ask), _starts_application(ask), size)


def judge(ask: Ask, cluster: ClusterAccount, now: float) -> Verdict:
    own = Want(ask.shape, part=ask.part)
    if wait := _out_of_line(ask) or _refused(ask, now):
        return Verdict([own], wait)
    if ask.gang is not None and ask.gang.phase is Phase.FORMING and ask.gang.missing:
        wants, what = [own, *ask.gang.besides(ask)], "its gang"
    elif ask.is_driver and (executor := estimate_executor(ask, cluster)):
        wants, what = [own, Want(executor)], "it, with one executor,"
    else:
        wants, what = [own], "it"
    verdict = Verdict(wants)
    verdict.wait = _too_many_applications(ask) or _lack_of_room(ask, verdict, what, cluster)
    if verdict.wait is not None:
        spark = ask.application.spark
        if ask.is_executor and spark is not None and (driver := spark.driver) and driver.lane is ask.lane:
            wants, what = [own, Want(driver.shape)], "it, with its driver,"
        verdict.wait = _never_fits(ask, wants, what, cluster) or verdict.wait
    return verdict


def estimate_executor(driver: Ask, cluster: ClusterAccount) -> Shape | None:
    """The best guess that could ever run beside this driver. A mere guess must not stop it for good."""
    for shape in driver.application.estimated_executors(driver):
        if not _never_fits(driver, [Want(driver.shape), Want(shape)], "", cluster):
            return shape
    return None


def why_not_resize(ask: Ask, requests: Amounts) -> str | None:
    """A resize cannot wait behind a gate, so it has to fit at once."""
    for name, value in charge_of(requests).items():
        growth = value - ask.shape.charge.get(name, 0)
        for account in ask.lane.accounts:
            if name in account.limit and growth > max(0, account.room(name)):
                return f"{account.name} has no room for {name} {format_amount(name, growth)} more"
    return None


def _booking(ask: Ask) -> Booking | None:
    return ask.gang.booking_for(ask) if ask.gang else None


def _starts_application(ask: Ask) -> bool:
    return not ask.application.running_in and _booking(ask) is None


def _out_of_line(ask: Ask) -> Wait | None:
    # A gate cannot be put back, so a pod that we let go first would hold its quota for as long as they like.
    if has_other_gate(ask.pod):
        others = ", ".join(gate for gate in ask.pod.gates if gate != GATE)
        return Wait(QueueReason.OTHER_GATE, f"it joins the line once it has lost the gate {others}")
    if ask.gang is not None and ask.gang.phase is Phase.FORMING and ask.gang.shortfall:
        return Wait(QueueReason.GANG_INCOMPLETE, ask.gang.shortfall)
    if ask.application.is_orphan(ask):
        return Wait(QueueReason.DRIVER_FINISHED, "its driver has finished")
    return None


def _refused(ask: Ask, now: float) -> Wait | None:
    if now < ask.refused_until:
        return Wait(QueueReason.RELEASE_REFUSED, "the API server refused to remove its gate; see its events")
    return None


def _too_many_applications(ask: Ask) -> Wait | None:
    if not _starts_application(ask):
        return None
    for account in ask.lane.accounts:
        if 0 < account.max_applications <= account.applications_running:
            message = f"{account.name} runs as many applications as it may: {account.max_applications}"
            return Wait(QueueReason.MAX_APPLICATIONS, message, account)
    leaf = ask.lane.leaf
    if starting := next(iter(leaf.starting), None):
        message = f"{leaf.name} is stateaware, and {starting.id} has yet to start a second pod"
        return Wait(QueueReason.APPLICATION_STARTING, message, leaf)
    return None


def _lack_of_room(ask: Ask, verdict: Verdict, what: str, cluster: ClusterAccount) -> Wait | None:
    turn, booking = turn_of(ask), _booking(ask)
    for account in (*ask.lane.accounts, cluster):
        if not account.limit:
            continue
        need = account.total(verdict.wants)
        if booking is not None and account in booking.accounts:
            need = plus(need, account.measure(booking.want.shape), -1)
        for name, wanted in need.items():
            if name in account.limit and wanted > max(0, room := account.room(name, turn)):
                numbers = f"{format_amount(name, max(0, room))} of {format_amount(name, account.limit[name])}"
                message = (
                    f"{what} needs {name} {format_amount(name, wanted)}; {numbers} is free in {account.name}"
                )
                return Wait(account.full, message, account, name, wanted)
        if turn is Turn.OPEN and account.holds and (wait := _held(ask, account, need, verdict)):
            return wait
    # A pod with a stronger turn has had a seat put by.
    if turn is Turn.OPEN and cluster.has_nodes and not cluster.seats.hold(verdict.wants):
        message = f"{what} needs {format_amounts(cluster.total(verdict.wants))}; no nodes have that room now"
        return Wait(QueueReason.NO_ROOM, message, cluster, ask.shape.family)
    if turn is Turn.OWED and booking is None and cluster.has_nodes:
        return _never_fits(ask, verdict.wants, what, cluster)
    return None


def _held(ask: Ask, account: Account, need: Amounts, verdict: Verdict) -> Wait | None:
    for lacks, hold in account.holds.items():
        if isinstance(lacks, str):
            competes = (
                lacks in need and lacks in account.limit and need[lacks] + hold.wanted > account.room(lacks)
            )
        else:
            competes = lacks == ask.shape.family
        is_own = hold.ask is ask or (ask.gang is not None and hold.ask.gang is ask.gang)
        if not competes or is_own or ask.outranks(hold.ask):
            continue
        # A wave with a driver in it cannot end until that driver has had its executors.
        spark = ask.application.spark
        if hold.closed_at is not None and (spark is None or hold.wave.isdisjoint(spark.drivers)):
            return Wait(
                QueueReason.ROOM_HELD, f"room in {account.name} is held for {hold.ask.pod.key}", account
            )
        verdict.overtakes.append(hold)
    return None


def _never_fits(ask: Ask, wants: list[Want], what: str, cluster: ClusterAccount) -> Wait | None:
    need = total_of(wants)
    for account in ask.lane.accounts:
        for name, limit in account.limit.items():
            if need.get(name, 0) > limit:
                numbers = (
                    f"{format_amount(name, need[name])}; {account.name} allows {format_amount(name, limit)}"
                )
                return Wait(QueueReason.EXCEEDS_LIMIT, f"{what} needs {name} {numbers} in all", account)
    if cluster.has_nodes and not cluster.seats.could_hold(wants):
        need = cluster.total(wants)
        largest = {name: int(cluster.nodes.allocatable(name).max()) for name in need}
        return Wait(
            QueueReason.FITS_NO_NODE,
            f"{what} needs {format_amounts(need)}, more than the nodes that it may use could hold if empty; "
            f"the most that one node offers is {format_amounts(largest)}",
            cluster,
        )
    return None

"""Applications, and their pods as the queues see them."""

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from sublet.model.pods import Pod
from sublet.queues.accounts import Account, Column
from sublet.queues.config import User
from sublet.queues.lines import Entry, Line
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import Shape, Want
from sublet.queues.tickets import SparkRole, Ticket
from sublet.queues.tree import Lane, Queue, VictimClass, next_number
from sublet.queues.units import dominant_share

if TYPE_CHECKING:
    from sublet.queues.gangs import Gang


class Stage(Enum):
    WAITING = "waiting"
    RELEASED = "released"
    DONE = "done"


@dataclass(slots=True, eq=False)
class Booking:
    """Room put by for pods that are not released yet, and may not exist yet."""

    want: Want
    accounts: tuple[Account, ...]
    column: Column
    rows: list[int]  # its seats; fewer than its copies if the nodes have no more


class Ask(Struct, eq=False, gc=False):
    """One pod, in YuniKorn's word.

    There are too many of these and of applications for the cyclic collector to walk without a long pause, so
    it does not see them: only `Engine.forget` and `Engine.unload` free them.
    """

    pod: Pod
    ticket: Ticket
    shape: Shape
    application: "Application"
    lane: Lane
    gang: "Gang | None"
    since: float  # when it reached its stage
    stage: Stage = Stage.DONE
    number: int = msgspec.field(default_factory=next_number)
    leaving: bool = False  # terminating, or about to be evicted
    line: Line | None = None
    in_flight: Booking | None = None  # its room on the nodes, from release until it is bound
    claim: list[Booking] | None = None  # the room that others were preempted for
    victim_class: VictimClass | None = None
    told: QueueReason | None = None  # the reason in its last event
    refused_until: float = 0.0  # the API server would not release it, or would not evict it
    searches: int = 0  # for victims, in vain
    next_search_at: float = 0.0

    @property
    def entry(self) -> Entry:
        return (-self.pod.priority, self.pod.created_at, self.number, self.pod.priority, self)

    @property
    def part(self) -> str:
        """Its task group or pod group."""
        if self.ticket.gang is None:
            return ""
        gang = self.ticket.gang
        return f"{self.pod.namespace}/{gang.part}" if gang.is_pod_group else gang.part

    @property
    def is_driver(self) -> bool:
        return self.ticket.role is SparkRole.DRIVER

    @property
    def is_executor(self) -> bool:
        return self.ticket.role is SparkRole.EXECUTOR

    def is_lost(self, pod: Pod, now: float) -> bool:
        """Whether it is long past its grace period. On a node that never answers, it stays so for good."""
        return pod.deleted_at is not None and now - pod.deleted_at > self.lane.leaf.properties.stuck_timeout

    def outranks(self, other: "Ask") -> bool:
        """Whether it comes first in the order of all queues."""
        if self.line is None or other.line is None or other.line.parent is None:
            return True
        return self.line.rank_of(self.entry) < other.line.rank_of(other.entry)


@dataclass(slots=True, eq=False)
class Spark:
    """What keeps one Spark application moving. In client mode it never has a driver."""

    drivers: dict[Ask, None] = field(default_factory=dict)  # released
    executors: dict[Ask, None] = field(default_factory=dict)  # released
    waiting: dict[Ask, None] = field(default_factory=dict)  # executors
    finished_drivers: set[str] = field(default_factory=set)  # by UID
    orphaned_at: float = 0.0  # when the last of them finished
    executor: Shape | None = None  # the last one seen
    kept: Booking | None = None  # room for its first executor
    starving_since: float | None = None  # it has had executors, and none bound

    @property
    def driver(self) -> Ask | None:
        return next((driver for driver in self.drivers if not driver.leaving), None)

    @property
    def has_bound_executor(self) -> bool:
        return any(executor.pod.node for executor in self.executors)


class Application(Struct, eq=False, gc=False):
    """The pods with one ID in one leaf. A workload that is moving to another queue is two for a while."""

    namespace: str
    id: str
    leaf: Queue
    user: User  # who, with `named_queue`, led the placement rules to the leaf
    named_queue: str
    submitted_at: float
    number: int = msgspec.field(default_factory=next_number)
    asks: dict[Ask, None] = {}
    lines: dict[Any, Line] = {}
    used: dict[str, int] = {}
    live: int = 0  # pods that wait or are released
    releases: int = 0
    released_in: dict[Lane, int] = {}  # how many released pods it has in each
    running_in: tuple[Account, ...] = ()  # those that count it as a running application
    started_at: float = 0.0
    ended_at: float = 0.0  # when a pod of it last ended
    spark: Spark | None = None

    def rank(self, head: Entry) -> Entry:
        ask: Ask = head[-1]
        properties, group = self.leaf.properties, ask.lane.group
        if properties.sort_policy == "fair":
            place, share = 0.0, dominant_share(self.used, self.leaf.size)
        elif group is not None and ask.ticket.fair_share:  # the group stands in line as one
            place, share = group.submitted_at, dominant_share(self.used, {**self.leaf.size, **group.limit})
        else:
            place, share = self.submitted_at, 0.0
        leading = -head[-2] if properties.sort_priority == "enabled" else 0
        return (leading, place, share, -head[-2], self.submitted_at, self.number, *head)

    def is_orphan(self, ask: Ask) -> bool:
        """Whether this is an executor whose driver has finished."""
        if self.spark is None or not ask.is_executor or not self.spark.finished_drivers:
            return False
        return ask.pod.owner.uid in self.spark.finished_drivers if ask.pod.owner else not self.spark.drivers

    def estimated_executors(self, driver: Ask) -> list[Shape]:
        """Guesses at its executors, best first: its own, the last seen in its queue, one like the driver."""
        own = self.spark.executor if self.spark else None
        return [own] if own else list(dict.fromkeys((self.leaf.executor or driver.shape, driver.shape)))


def set_member(members: dict[Ask, None], ask: Ask, is_member: bool) -> None:
    """Throughout the queues, a dict with no values is a set that keeps its order."""
    if is_member:
        members[ask] = None
    else:
        members.pop(ask, None)

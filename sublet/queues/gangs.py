"""Gangs: pods that start together or not at all.

There are no placeholder pods. When all of a gang fits, its first pod is released and room is booked for the
rest, which need not exist yet: a Spark driver has to run before it can create its executors.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum

from sublet.model.pods import Pod
from sublet.model.quotas import PodGroupSpec
from sublet.queues.applications import Application, Ask, Booking, Stage
from sublet.queues.shapes import Shape, Want, in_tier, shape_of
from sublet.queues.tickets import Membership

TASK_GROUP_TIMEOUT = 900.0
POD_GROUP_TIMEOUT = 600.0


class Phase(Enum):
    FORMING = "forming"
    STARTING = "starting"  # released, until enough members are bound
    ORDINARY = "ordinary"  # it has started, or timed out softly: further pods go one by one


@dataclass(slots=True)
class Part:
    """A task group or a pod group."""

    minimum: int | None = None  # None until a pod or a PodGroup says
    shape: Shape | None = None  # a task group declares one
    waiting: dict[Ask, None] = field(default_factory=dict)
    came: int = 0  # members released since the gang started


def gang_key(pod: Pod, membership: Membership, application: str) -> Hashable:
    if not membership.is_pod_group:
        return (pod.namespace, application)
    partners = (name if "/" in name else f"{pod.namespace}/{name}" for name in membership.partners)
    return frozenset({f"{pod.namespace}/{membership.part}", *partners})


class Gang:
    def __init__(self, key: Hashable, terms: Membership, formed_at: float) -> None:
        self.key, self.terms, self.formed_at = key, terms, formed_at
        self.phase = Phase.FORMING
        self.timeout = terms.timeout or (POD_GROUP_TIMEOUT if terms.is_pod_group else TASK_GROUP_TIMEOUT)
        self.timed_from: float | None = None  # when it started, or first had room for only a part
        self.parts = {name: Part() for name in key} if isinstance(key, frozenset) else {}
        self.applications: Counter[Application] = Counter()  # how many of its pods each has
        self.released: dict[Ask, None] = {}
        self.succeeded = 0
        self.has_run = False
        self.is_inherited = False  # then members may have come and gone unseen
        self.bookings: dict[str, list[Booking]] = {}
        self.missing: list[Want] = []  # room that it still needs, as of `count`
        self.shortfall = ""  # why it cannot start yet, whatever room there is

    def learn(self, ask: Ask) -> None:
        """Take from a pod whatever it says about the gang's size."""
        membership = ask.ticket.gang
        assert membership is not None
        if membership.task_groups and not self.terms.task_groups:
            self.terms, self.timeout = membership, membership.timeout or self.timeout
        for group in membership.task_groups:
            part = self.parts.setdefault(group.name, Part())
            if part.shape is None or (group.name == ask.part and not part.waiting):
                part.minimum = group.minimum
                part.shape = shape_of(in_tier(group.requests, ask.pod.tier), group.constraints)
        part = self.parts.setdefault(ask.part, Part())
        if membership.minimum is not None:
            part.minimum = membership.minimum

    def count(self, pod_group: Callable[[str], PodGroupSpec | None]) -> None:
        """Work out `missing` and `shortfall`."""
        self.missing, self.shortfall = [], ""
        for name, part in self.parts.items():
            if self.terms.is_pod_group and (spec := pod_group(name)):
                part.minimum = spec.min_member
                self.timeout = self.terms.timeout or spec.schedule_timeout_seconds or self.timeout
            lacking = (part.minimum or 0) - part.came
            if part.shape is not None:
                if lacking > 0:
                    self.missing.append(Want(part.shape, lacking, name))
            elif self.terms.is_pod_group and part.minimum is None:
                self.shortfall = f"no PodGroup or min-available gives the size of {name}"
            elif lacking > 0:
                self._count_members(name, part, lacking)

    def _count_members(self, name: str, part: Part, lacking: int) -> None:
        if len(part.waiting) >= lacking:
            shapes = Counter(ask.shape for ask in itertools.islice(part.waiting, lacking))
        elif driver := next((ask for ask in (*part.waiting, *self.released) if ask.is_driver), None):
            shapes = Counter(ask.shape for ask in part.waiting)
            shapes[driver.application.estimated_executors(driver)[0]] += lacking - len(part.waiting)
        else:
            self.shortfall = f"{name} has {part.came + len(part.waiting)} of its {part.minimum} pods"
            return
        self.missing += [Want(shape, copies, name) for shape, copies in shapes.items()]

    def start_clock(self, now: float) -> None:
        """YuniKorn times task groups from their first placeholder. A pod group that waits is not timed."""
        if self.phase is Phase.FORMING and self.timed_from is None and not self.terms.is_pod_group:
            self.timed_from = now

    def besides(self, ask: Ask) -> list[Want]:
        """The room that the gang needs for others, if it starts with this pod."""
        own = [want for want in self.missing if want.part == ask.part]
        taken = next((want for want in own if want.shape is ask.shape), own[-1] if own else None)
        wants = (want._replace(copies=want.copies - 1) if want is taken else want for want in self.missing)
        return [want for want in wants if want.copies]

    def booking_for(self, ask: Ask) -> Booking | None:
        bookings = self.bookings.get(ask.part, [])
        return next((b for b in bookings if b.want.shape is ask.shape), bookings[0] if bookings else None)

    def is_bound(self) -> bool:
        """Whether at least the minimum of every part has been bound."""
        unbound = Counter(ask.part for ask in self.released if not ask.pod.node)
        return all(part.came - unbound[name] >= (part.minimum or 0) for name, part in self.parts.items())

    def members(self) -> list[Ask]:
        asks = (ask for application in self.applications for ask in application.asks)
        return [ask for ask in asks if ask.gang is self and ask.stage is not Stage.DONE and not ask.leaving]

"""An account is anything with a limit: a queue, a user in it, a ResourceQuota, a group, the cluster."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Literal

from sublet.model.resources import Amounts
from sublet.queues.node_columns import NodeColumns
from sublet.queues.reasons import QueueReason
from sublet.queues.seats import Seats
from sublet.queues.shapes import Shape, Want, total_of

if TYPE_CHECKING:
    from sublet.queues.applications import Ask
    from sublet.queues.lines import Line

Column = Literal["waiting", "used", "kept", "claimed", "leaving"]

FIRST_PATIENCE_SECONDS = 120.0


class Turn(IntEnum):
    """How strong a pod's right to room is. Each may take what is put by for those after it."""

    CLAIMED = 0  # others were preempted for it
    OWED = 1  # a member of a gang that has started, or a driver's first executor
    OPEN = 2


@dataclass(slots=True, eq=False)
class Hold:
    """Keeps small pods from starving a large one, without leaving room idle for good.

    Later pods pass it in waves. A wave closes when anything in the account ends, and the next may start only
    when the whole wave has ended, so once the pods that came before are gone, it waits one wave at most.
    A wave that outlasts `patience` may hold a pod that never ends: it is written off, and patience doubles.
    """

    ask: "Ask"
    wanted: int
    wave: set["Ask"] = field(default_factory=set)
    closed_at: float | None = None
    patience: float = FIRST_PATIENCE_SECONDS

    def saw_end(self, ask: "Ask", now: float) -> None:
        self.wave.discard(ask)
        if not self.wave:
            self.closed_at = None
        elif self.closed_at is None:
            self.closed_at = now

    def lapse(self, now: float) -> bool:
        """Write the wave off if it has outlasted the patience, and say whether it had."""
        if self.closed_at is None or now - self.closed_at < self.patience:
            return False
        self.wave, self.closed_at, self.patience = set(), None, self.patience * 2
        return True


class Account:
    def __init__(self, name: str, full: QueueReason, limit: Amounts, max_applications: int = 0) -> None:
        self.name = name
        self.full = full  # what a pod is told when this limit stops it
        self.limit = limit
        self.max_applications = max_applications
        self.applications_running = 0
        self.waiting: dict[str, int] = {}
        self.used: dict[str, int] = {}  # by released pods, and for a started gang's other members
        self.kept: dict[str, int] = {}  # for the first executor of each driver
        self.claimed: dict[str, int] = {}  # for pods that others were preempted for
        self.leaving: dict[str, int] = {}  # held by pods that are on their way out
        self.outside: dict[str, int] = {}  # in use, and counted by someone else
        self.holds: dict[Hashable, Hold] = {}  # by resource, or by a shape's family if seats are what lacks
        self.stalled: dict[Line, None] = {}
        self.freed_at = 0.0

    def measure(self, shape: Shape) -> Amounts:
        """What one such pod costs here."""
        return shape.charge

    def total(self, wants: Sequence[Want]) -> Amounts:
        return total_of(wants, self.measure)

    def room(self, name: str, turn: Turn = Turn.OPEN) -> int:
        room = self.limit[name] - self.outside.get(name, 0) - self.used.get(name, 0)
        if turn > Turn.CLAIMED:
            room -= self.claimed.get(name, 0)
        return room - self.kept.get(name, 0) if turn > Turn.OWED else room

    def reorder(self) -> None:
        """Its use has changed. An account whose share decides a place in line moves there."""


class Group(Account):
    """The pods of a namespace that carry the same `batch.koordinator.sh/group`."""

    def __init__(self, name: str, submitted_at: float) -> None:
        super().__init__(name, QueueReason.ELASTIC_QUOTA, {})
        self.submitted_at = submitted_at


class ClusterAccount(Account):
    """The nodes' live figures. `outside` is every bound pod; `used` is those released and not yet bound."""

    def __init__(self, nodes: NodeColumns) -> None:
        super().__init__("the nodes", QueueReason.NO_ROOM, {})
        self.nodes = nodes
        self.seats = Seats(nodes)
        self._changes = self._node_changes = -1

    @property
    def has_nodes(self) -> bool:
        return bool(self.nodes.state.nodes)

    def measure(self, shape: Shape) -> Amounts:
        return shape.requests

    def catch_up(self) -> bool:
        """Read the nodes again, and say whether anything had changed."""
        if self._changes == self.nodes.changes:
            return False
        if self._node_changes != self.nodes.node_changes:
            self.limit = self.nodes.total_allocatable()
        self.outside = {name: self.nodes.total_bound(name) for name in self.limit}
        self._changes, self._node_changes = self.nodes.changes, self.nodes.node_changes
        return True

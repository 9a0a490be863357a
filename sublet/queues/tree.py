"""The live queues, configured and made on demand, and the accounts that a pod in one answers to."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from sublet.model.resources import Amounts
from sublet.queues.accounts import Account, Group
from sublet.queues.config import EVERYONE, Config, Limit, QueueConfig, Terms, User
from sublet.queues.lines import Entry, Kind, Line
from sublet.queues.placement import RECOVERY_QUEUE
from sublet.queues.properties import Properties
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import Shape
from sublet.queues.units import dominant_share

if TYPE_CHECKING:
    from sublet.queues.applications import Application, Ask

next_number = itertools.count().__next__  # breaks ties: the lower number came, or was served, earlier


class VictimClass(NamedTuple):
    """Sorts in the order in which pods are preempted."""

    cost: int
    priority: int
    is_production: bool
    resources: frozenset[str]


class Queue(Account):
    def __init__(self, path: str, parent: "Queue | None", config: QueueConfig | None, terms: Terms) -> None:
        super().__init__(f"queue {path}", QueueReason.QUEUE_FULL, {})
        self.path, self.parent, self.config = path, parent, config
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)  # up to the root
        self.children: dict[str, Queue] = {}
        self.properties: Properties = (parent.properties if parent else Properties()).for_child(
            terms.properties
        )
        self.terms_from = ""  # the namespace whose annotations set its terms
        self.size: Amounts = {}  # the nearest max of each resource, or else the cluster's
        self.share, self.served = 0.0, next_number()
        self.lines: dict[Any, Line] = {}
        self.applications: dict[Application, None] = {}
        self.starting: dict[Application, None] = {}  # under `stateaware`, those that hold up the next
        self.running: dict[VictimClass, dict[Ask, None]] = {}
        self.executor: Shape | None = None  # the last Spark executor seen here
        self.set_terms(terms)

    @property
    def is_leaf(self) -> bool:
        return not (self.config.is_parent if self.config else self.children)

    def set_terms(self, terms: Terms) -> None:
        self.terms, self.limit, self.max_applications = terms, terms.max, terms.max_applications
        self.resize(self.parent.size if self.parent else {})

    def resize(self, size_above: Amounts) -> None:
        self.size = {**size_above, **self.limit} if self.limit else size_above
        self.reorder()

    def reorder(self) -> None:
        # Guarantees act as weights: under contention, use settles in proportion to them.
        self.share = dominant_share(self.used, self.terms.guaranteed or self.size)
        for line in self.lines.values():
            line.refresh()

    def rank(self, head: Entry) -> Entry:
        if self.parent is None:
            return (head[-1].line.kind.turn, *head)
        own = self.properties
        priority = own.priority_offset + (0 if own.priority_policy == "fence" else head[-2])
        leading = -priority if self.parent.properties.sort_priority == "enabled" else 0
        is_satisfied = not self.terms.guaranteed or self.share >= 1
        return (leading, is_satisfied, self.share, -priority, self.served, *head[:-2], priority, head[-1])

    def walk(self) -> Iterator["Queue"]:
        yield self
        for child in list(self.children.values()):
            yield from child.walk()


class Submitter(Account):
    """One user in one leaf. A `fair` leaf serves the user with the lowest share first."""

    def __init__(self, leaf: Queue, user: User) -> None:
        super().__init__(f"user {user.name} in {leaf.path}", QueueReason.USER_LIMIT, {})
        self.leaf = leaf
        self.share, self.served = 0.0, next_number()
        self.lines: dict[Any, Line] = {}

    def reorder(self) -> None:
        if self.leaf.properties.sort_policy == "fair":
            self.share = dominant_share(self.used, self.leaf.size)
            for line in self.lines.values():
                line.refresh()

    def rank(self, head: Entry) -> Entry:
        if self.leaf.properties.sort_policy == "fair":
            return (head[0], self.share, self.served, *head)
        return head


@dataclass(eq=False)
class Lane:
    """The pods of a leaf that answer to the same accounts."""

    leaf: Queue
    submitter: Submitter
    group: Group | None
    accounts: tuple[Account, ...]  # narrowest first; the cluster is not among them


class Tree:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.front = Line(None, None)
        self.queues: dict[str, Queue] = {}
        self.root = self._add(config.root.path, None, config.root.terms)
        # Lanes, and the accounts of users and groups, last as long as some pod refers to them.
        self._shared: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def add_configured(self) -> Iterator[None]:
        """A new tree has only its root. There may be thousands more, so the caller can pause after each."""
        for queue in itertools.islice(self.config.root.walk(), 1, None):
            self._add(queue.path, self.queues[queue.path.rpartition(".")[0]], queue.terms)
            yield None

    def leaf(self, path: str, namespace: str, annotated: Terms | None) -> Queue:
        """The leaf at `path`, made if need be. A namespace's annotations override a made queue's template."""
        queue = self.queues.get(path) or self._make(path, is_leaf=True)
        if queue.config is None and annotated and not queue.terms_from:
            made = queue.terms
            queue.terms_from = namespace
            queue.set_terms(
                Terms(
                    annotated.guaranteed or made.guaranteed,
                    annotated.max or made.max,
                    annotated.max_applications or made.max_applications,
                    made.properties,
                )
            )
        return queue

    def prune(self, queue: Queue) -> None:
        while queue.parent and not (queue.config or queue.applications or queue.children):
            del queue.parent.children[queue.path], self.queues[queue.path]
            queue = queue.parent

    def lane(self, leaf: Queue, user: User, group: Group | None, quotas: tuple[Account, ...]) -> Lane:
        lane: Lane | None = self._shared.get(key := (leaf, user, group, quotas))
        if lane is None:
            submitter = self._shared.setdefault((leaf, user.name), Submitter(leaf, user))
            limits = [account for queue in leaf.lineage for account in self._limits(queue, user)]
            accounts = (submitter, *([group] if group else []), *quotas, *limits, *leaf.lineage)
            lane = self._shared[key] = Lane(leaf, submitter, group, accounts)
        return lane

    def line(self, lane: Lane, kind: Kind) -> Line:
        """The line that an application's pods of this kind join."""
        if (line := lane.submitter.lines.get((lane, kind))) is None:
            line = lane.submitter.lines[lane, kind] = Line(lane.submitter, (lane, kind))
            line.join(self._queue_line(lane.leaf, kind), kind)
        return line

    def _queue_line(self, queue: Queue, kind: Kind) -> Line:
        if (line := queue.lines.get(kind)) is None:
            line = queue.lines[kind] = Line(queue, kind)
            line.join(self._queue_line(queue.parent, kind) if queue.parent else self.front, kind)
        return line

    def _add(self, path: str, parent: Queue | None, terms: Terms) -> Queue:
        queue = self.queues[path] = Queue(path, parent, self.config.queues.get(path), terms)
        if parent is not None:
            parent.children[path] = queue
        return queue

    def _make(self, path: str, *, is_leaf: bool) -> Queue:
        above = path.rpartition(".")[0]
        parent = self.queues.get(above) or self._make(above, is_leaf=False)
        templates = (queue.config.template for queue in parent.lineage if queue.config)
        template = next(filter(None, templates), None) if is_leaf and RECOVERY_QUEUE not in above else None
        return self._add(path, parent, template or Terms())

    def _limits(self, queue: Queue, user: User) -> Iterator[Account]:
        for kind, name, limit in _limits_on(queue.config.limits if queue.config else (), user):
            reason = QueueReason.USER_LIMIT if kind == "user" else QueueReason.GROUP_LIMIT
            account = Account(f"{kind} {name} in {queue.path}", reason, limit.max, limit.max_applications)
            yield self._shared.setdefault((queue, kind, name), account)


def _limits_on(limits: tuple[Limit, ...], user: User) -> Iterator[tuple[str, str, Limit]]:
    """A user who is named has that limit alone. Others have `*`'s, and share their first listed group's."""
    if named := next((limit for limit in limits if user.name in limit.users), None):
        yield "user", user.name, named
        return
    yield from (("user", user.name, limit) for limit in limits if EVERYONE in limit.users)
    groups = (("group", name, limit) for limit in limits for name in limit.groups)
    yield from itertools.islice((found for found in groups if found[1] in (*user.groups, EVERYONE)), 1)

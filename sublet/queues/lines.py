"""The order of waiting pods, kept so that finding the next one costs the same however many wait.

Pods of one kind wait in a tree of lines: application, user, leaf queue, up to the root. Each line holds one
entry for each line below it, that of its head, so the first entry at the top is the next pod of all. When
that pod cannot go, its line stalls at the account that stopped it: the whole subtree leaves the order in one
step, and returns when the account has more room or the line a new head.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sublet.queues.accounts import Account, Turn

if TYPE_CHECKING:
    from sublet.queues.applications import Ask

# Numbers to sort by, outermost level first; then, at [-2], the priority as this level shows it; then the pod.
Entry = tuple[Any, ...]


class Kind(NamedTuple):
    """Pods that the same things stop. A stall holds up one kind only."""

    turn: Turn
    starts_application: bool
    size: Hashable


class Owner(Protocol):
    lines: dict[Any, "Line"]

    def rank(self, head: Entry) -> Entry:
        """Put this level's own sort key in front."""


class Line:
    __slots__ = ("below", "entries", "entry", "key", "kind", "owner", "parent", "stalled_at", "stalled_head")

    def __init__(self, owner: Owner | None, key: Hashable) -> None:
        self.owner, self.key = owner, key
        self.kind: Kind | None = None
        self.parent: Line | None = None
        self.below = 0  # how many lines have joined it
        self.entries: list[Entry] = []
        self.entry: Entry | None = None  # its own, in its parent
        self.stalled_at: Account | None = None
        self.stalled_head: Ask | None = None

    @property
    def head(self) -> "Ask | None":
        return self.entries[0][-1] if self.entries else None

    def join(self, parent: "Line | None", kind: Kind | None) -> None:
        former, entry = self.parent, self.entry
        self.parent, self.kind, self.entry = parent, kind, None
        if parent is not None:
            parent.below += 1
        if former is not None:
            former.below -= 1
            former.replace(entry, None)
        self.refresh()

    def replace(self, old: Entry | None, new: Entry | None) -> None:
        if old is not None:
            del self.entries[bisect_left(self.entries, old)]
        if new is not None:
            insort(self.entries, new)
        if self.entries or self.below or self.owner is None:
            self.refresh()
        else:
            del self.owner.lines[self.key]
            self.join(None, None)

    def refresh(self) -> None:
        """Take the place that its head and its owner's share now give it."""
        if self.stalled_at is not None and self.head is not self.stalled_head:
            self._unstall()
        if self.parent is None or self.owner is None:
            return
        entry = self.owner.rank(self.entries[0]) if self.entries and self.stalled_at is None else None
        if entry != self.entry:
            old, self.entry = self.entry, entry
            self.parent.replace(old, entry)

    def stall(self, account: Account) -> None:
        self.stalled_at, self.stalled_head = account, self.head
        account.stalled[self] = None
        self.refresh()

    def resume(self) -> None:
        self._unstall()
        self.refresh()

    def rank_of(self, entry: Entry) -> Entry:
        """Where one of its entries would stand at the top."""
        line = self
        while line.owner is not None and line.parent is not None:
            entry, line = line.owner.rank(entry), line.parent
        return entry

    def _unstall(self) -> None:
        if self.stalled_at is not None:
            del self.stalled_at.stalled[self]
        self.stalled_at = self.stalled_head = None

"""Every change to an account goes through here, so that none forgets to wake or reorder a line."""

from collections.abc import Iterable

from sublet.queues.accounts import Account, ClusterAccount, Column, Hold
from sublet.queues.applications import Ask, Booking
from sublet.queues.shapes import Shape, Want
from sublet.queues.tree import Queue
from sublet.queues.units import add
from sublet.queues.verdicts import Wait


class Bookkeeper:
    def __init__(self, cluster: ClusterAccount) -> None:
        self.cluster = cluster
        self.holding: dict[Account, None] = {}  # accounts that hold room for a pod
        self._changed: dict[Account, None] = {}
        self._woken: dict[Account, None] = {}

    @property
    def is_settled(self) -> bool:
        return not (self._changed or self._woken)

    def settle_one(self) -> None:
        """One small piece of the work that changes have left."""
        if self._changed:
            self._changed.popitem()[0].reorder()
        elif stalled := next(reversed(self._woken)).stalled:
            next(reversed(stalled)).resume()
        else:
            self._woken.popitem()

    def enter(self, accounts: Iterable[Account], column: Column, shape: Shape, copies: int) -> None:
        for account in accounts:
            add(getattr(account, column), account.measure(shape), copies)
            if column == "used":
                self._changed[account] = None
            if copies < 0 and column in ("used", "kept", "claimed"):
                self.wake(account)

    def wake(self, account: Account) -> None:
        if account.stalled:
            self._woken[account] = None

    def book(self, want: Want, accounts: Iterable[Account], column: Column, rows: list[int]) -> Booking:
        booking = Booking(want, tuple(accounts), column, rows)
        self.enter(booking.accounts, column, want.shape, want.copies)
        self.cluster.seats.take(want.shape, rows)
        return booking

    def book_all(self, wants: list[Want], accounts: Iterable[Account], column: Column) -> list[Booking]:
        """Book in these accounts and the cluster's, with as many seats as can be found."""
        everywhere = (*accounts, self.cluster)
        found = self.cluster.seats.find(wants)
        return [self.book(want, everywhere, column, rows) for want, rows in zip(wants, found, strict=True)]

    def cancel(self, booking: Booking, copies: int | None = None) -> list[int]:
        """Give back a booking, or some of it. Returns the seats that this frees."""
        want = booking.want
        left = 0 if copies is None else want.copies - copies
        self.enter(booking.accounts, booking.column, want.shape, left - want.copies)
        freed = booking.rows[left:]
        del booking.rows[left:]
        self.cluster.seats.take(want.shape, freed, -1)
        booking.want = want._replace(copies=left)
        return freed

    def stall(self, ask: Ask, wait: Wait) -> None:
        """Take everything that waits behind this pod, and for the same account, out of the order."""
        account = wait.account
        assert account is not None and ask.line is not None and ask.line.parent is not None
        if wait.lacks is not None:
            hold = account.holds.setdefault(wait.lacks, Hold(ask, wait.wanted))
            if hold.ask is not ask and ask.outranks(hold.ask):
                hold.ask, hold.wanted = ask, wait.wanted
            self.holding[account] = None
        queue = ask.lane.leaf.lineage[-1] if account is self.cluster else account
        (queue.lines[ask.line.kind] if isinstance(queue, Queue) else ask.line.parent).stall(account)

    def drop_holds(self, ask: Ask) -> None:
        for account in (*ask.lane.accounts, self.cluster):
            if account.holds and any(hold.ask is ask for hold in account.holds.values()):
                account.holds = {key: hold for key, hold in account.holds.items() if hold.ask is not ask}
                self.wake(account)
                if not account.holds:
                    del self.holding[account]

    def saw_end(self, ask: Ask, now: float) -> None:
        for account in (*ask.lane.accounts, self.cluster):
            account.freed_at = now
            for hold in account.holds.values():
                hold.saw_end(ask, now)
                self.wake(account)

"""The pods behind the gate: each is in a line, or set aside."""

from collections import OrderedDict
from collections.abc import Hashable

from sublet.queues.applications import Ask, set_member
from sublet.queues.bookkeeper import Bookkeeper
from sublet.queues.lines import Line
from sublet.queues.settling import Settling
from sublet.queues.shapes import Want
from sublet.queues.tickets import has_other_gate


class WaitingPods:
    def __init__(self, bookkeeper: Bookkeeper, settling: Settling) -> None:
        self.aside: dict[Hashable, dict[Ask, None]] = {}  # those that cannot fit as things are, by likeness
        self.claimants: dict[Ask, float] = {}  # those that others were preempted for, and when
        self.untold: OrderedDict[Ask, None] = OrderedDict()  # those that may not have been told why they wait
        self._bookkeeper, self._settling = bookkeeper, settling

    def count(self, ask: Ask, sign: int) -> None:
        """Enter the pod, or with -1 strike it out."""
        self._bookkeeper.enter(ask.lane.leaf.lineage, "waiting", ask.shape, sign)
        set_member(self.untold, ask, sign > 0)
        is_eligible = sign > 0 and not has_other_gate(ask.pod)
        if ask.application.spark and ask.is_executor:
            set_member(ask.application.spark.waiting, ask, is_eligible)
        if ask.gang:
            set_member(ask.gang.parts[ask.part].waiting, ask, is_eligible)
        if sign > 0:
            self._join_line(ask)
        else:
            self._leave_line(ask)
            self._cancel_claim(ask)
            self._bookkeeper.drop_holds(ask)

    def tell_next(self, ask: Ask) -> None:
        self.untold[ask] = None
        self.untold.move_to_end(ask, last=False)

    def set_aside(self, ask: Ask) -> None:
        self._leave_line(ask)
        self._bookkeeper.drop_holds(ask)
        self.aside.setdefault(_likeness(ask), {})[ask] = None

    def put_back(self, ask: Ask) -> None:
        """Return a pod that was set aside to its place in line."""
        self._leave_line(ask)
        self._join_line(ask)

    def claim(self, ask: Ask, wants: list[Want], rows: list[list[int]], now: float) -> None:
        """Hold for this pod what its victims are about to free."""
        self.unclaim(ask)
        self._leave_line(ask)
        accounts = (*ask.lane.accounts, self._bookkeeper.cluster)
        ask.claim = [
            self._bookkeeper.book(want, accounts, "claimed", seats)
            for want, seats in zip(wants, rows, strict=True)
        ]
        self.claimants[ask] = now
        self._join_line(ask)

    def unclaim(self, ask: Ask) -> None:
        if ask.claim is not None:
            self._leave_line(ask)
            self._cancel_claim(ask)
            self._join_line(ask)

    def _cancel_claim(self, ask: Ask) -> None:
        for booking in ask.claim or ():
            self._bookkeeper.cancel(booking)
        ask.claim = None
        self.claimants.pop(ask, None)

    def _join_line(self, ask: Ask) -> None:
        application, key = ask.application, _line_key(ask)
        if (line := application.lines.get(key)) is None:
            line = application.lines[key] = Line(application, key)
        ask.line = line
        line.replace(None, ask.entry)
        self._settling.applications[application] = None

    def _leave_line(self, ask: Ask) -> None:
        if ask.line is not None:
            ask.line.replace(ask.entry, None)
            ask.line = None
        elif (alike := self.aside.get(_likeness(ask))) is not None:
            del alike[ask]
            if not alike:
                del self.aside[_likeness(ask)]


def _line_key(ask: Ask) -> Hashable:
    """Everything that `kind_of` depends on, so that the head of a line speaks for all of it."""
    driver = ask.pod.owner.uid if ask.pod.owner and ask.is_executor else ""
    standing = (ask.claim is None, has_other_gate(ask.pod))
    return (ask.lane, ask.shape.size, ask.ticket.role, driver, ask.gang, ask.part, *standing)


def _likeness(ask: Ask) -> Hashable:
    """Pods that are set aside for the same cause, so that looking at one is looking at all."""
    return (ask.lane, ask.shape, ask.gang, ask.application if ask.ticket.role else None, ask.refused_until)

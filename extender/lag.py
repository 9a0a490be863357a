"""Holding pods to the lowest figure that a node's kubelet may still see.

The kubelet fails a pod for good if it does not fit the kubelet's own copy of the Node. That copy can lag
behind a rise, and a drop that the leader has sent can still land after the offer has recovered.
"""

from collections.abc import Callable, Iterator

import numpy as np

from extender.advisor import Advisor, Mask, Victims
from extender.ledgers import overdrawn
from sublet.capacity.book import Book
from sublet.capacity.standing import FIRST_CLOSED
from sublet.capacity.survey import FIGURES, Survey
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.reasons import Reason
from sublet.model.state import Rows

LAG_SECONDS = 3


class LagRefusal(Reason):
    JUST_RISEN = "OfferJustRisen"


class LagAdvisor(Advisor):
    def __init__(self, book: Book, clock: Callable[[], float]) -> None:
        self._book, self._state, self._clock = book, book.inputs.state, clock
        self._lowest = np.zeros((0, len(FIGURES)))
        self._held_until = np.zeros((0, len(FIGURES)))  # infinite while a drop is due
        self._state.nodes.listen(self._node_changed)
        book.listeners.append(self._surveyed)

    def refusals(self, pod: Pod, rows: Rows, victims: Victims = ()) -> Iterator[tuple[Reason, Mask]]:
        if victims:  # the pod is judged again when they have gone
            return
        self._fit()
        held = self._held_until.take(rows, axis=0) > self._clock()
        if np.count_nonzero(held):
            lowest = np.where(held, self._lowest.take(rows, axis=0), np.inf)
            yield (
                LagRefusal.JUST_RISEN,
                overdrawn(self._state, pod, rows, dict(zip(FIGURES, lowest.T, strict=True))),
            )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            return
        self._fit()
        row, now = self._state.row_of(new.name), self._clock()
        lowest, held_until = self._lowest[row], self._held_until[row]
        if old is None:
            held_until[:] = 0  # the row may have been another node's
            return
        for at, name in enumerate(FIGURES):
            if (before := old.allocatable.get(name, 0)) < new.allocatable.get(name, 0):
                lowest[at] = min(lowest[at], before) if held_until[at] > now else before
                held_until[at] = now + LAG_SECONDS

    def _surveyed(self, found: Survey) -> None:
        columns, rows = self._book.columns, found.rows
        falling, closed = columns.falling[rows], found.standing[:, None] >= FIRST_CLOSED
        self._lowest[rows] = np.where(falling, np.where(closed, 0, columns.offer[rows]), self._lowest[rows])
        running_out = np.minimum(self._held_until[rows], self._clock() + LAG_SECONDS)
        self._held_until[rows] = np.where(falling, np.inf, running_out)

    def _fit(self) -> None:
        self._lowest, self._held_until = self._state.sized(self._lowest), self._state.sized(self._held_until)

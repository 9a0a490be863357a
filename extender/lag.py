"""Holding pods to the lowest figure that a node's kubelet may still see.

The kubelet fails a pod for good if it does not fit the kubelet's own copy of the Node. That copy can lag
behind a rise, and a drop that the leader has sent can still land after the offer has recovered.
"""

from collections.abc import Callable, Iterator

import numpy as np

from extender.advisor import Advisor, Mask, Victims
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
        self._lowest = {name: np.zeros(0) for name in FIGURES}
        self._until = {name: np.zeros(0) for name in FIGURES}  # infinite while a drop is due
        self._state.nodes.listen(self._node_changed)
        book.listeners.append(self._surveyed)

    def refusals(self, pod: Pod, rows: Rows, victims: Victims = ()) -> Iterator[tuple[Reason, Mask]]:
        if victims:  # the pod is judged again when they have gone
            return
        now = self._clock()
        for name in FIGURES:
            if wanted := pod.requests.get(name):
                held = self._sized(name).take(rows) > now
                if held.any():
                    over = self._state.bound[name].take(rows) + wanted > self._lowest[name].take(rows)
                    yield LagRefusal.JUST_RISEN, held & over

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            return
        row, now = self._state.row_of(new.name), self._clock()
        for name in FIGURES:
            until, lowest = self._sized(name), self._lowest[name]
            if old is None:
                until[row] = 0  # the row may have been another node's
            elif (before := old.allocatable.get(name, 0)) < new.allocatable.get(name, 0):
                lowest[row] = min(lowest[row], before) if until[row] > now else before
                until[row] = now + LAG_SECONDS

    def _surveyed(self, found: Survey) -> None:
        columns, ends = self._book.columns, self._clock() + LAG_SECONDS
        for row, falling in zip(found.rows.tolist(), columns.falling[found.rows].tolist(), strict=True):
            for at, name in enumerate(FIGURES):
                until = self._until[name]
                if falling[at]:
                    is_closed = columns.standing[row] >= FIRST_CLOSED
                    self._lowest[name][row] = 0 if is_closed else columns.offer[row, at]
                    until[row] = np.inf
                elif until[row] > ends:
                    until[row] = ends

    def _sized(self, name: str) -> np.ndarray:
        """Grows both of the figure's columns, and returns the second."""
        self._lowest[name] = self._state.sized(self._lowest[name])
        self._until[name] = self._state.sized(self._until[name])
        return self._until[name]

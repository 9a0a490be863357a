"""Keeping pods off a node whose kubelet may see another figure than the scheduler does.

The kubelet fails a pod for good if it does not fit the kubelet's own copy of the Node. That copy can lag
behind a rise, and a drop that the leader has sent can still land after the offer has recovered. Even a pod
that fits the lower figure has to wait, since the binds in flight are not in our ledgers yet.
"""

from collections.abc import Callable, Iterator

import numpy as np

from extender.advisor import Advisor, Victims
from sublet.capacity.book import Book
from sublet.capacity.survey import FIGURES, Survey
from sublet.cluster.capacity import FIGURE_WRITE_SECONDS
from sublet.model.arrays import Mask, Rows
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.reasons import Reason

LAG_SECONDS = FIGURE_WRITE_SECONDS + 1


class LagRefusal(Reason):
    UNSETTLED = "FigureUnsettled"


class LagAdvisor(Advisor):
    def __init__(self, book: Book, clock: Callable[[], float]) -> None:
        self._book, self._state, self._clock = book, book.inputs.state, clock
        self._held_until = np.zeros((0, len(FIGURES)))  # infinite while a drop is due
        self._state.nodes.listen(self._node_changed)
        book.listeners.append(self._surveyed)

    def refusals(self, pod: Pod, rows: Rows, victims: Victims = ()) -> Iterator[tuple[Reason, Mask]]:
        if victims:  # the pod is judged again when they have gone
            return
        self._held_until = self._state.sized(self._held_until)
        held = self._held_until.take(rows, axis=0) > self._clock()
        for at, name in enumerate(FIGURES):
            if name in pod.requests:
                yield LagRefusal.UNSETTLED, held[:, at]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            return
        self._held_until = self._state.sized(self._held_until)
        row = self._state.row_of(new.name)
        if old is None:
            self._held_until[row] = 0  # the row may have been another node's
            return
        for at, name in enumerate(FIGURES):
            change = new.allocatable.get(name, 0) - old.allocatable.get(name, 0)
            if change > 0:
                self._held_until[row, at] = max(self._held_until[row, at], self._clock() + LAG_SECONDS)
            elif change < 0 and not self._book.columns.falling[row, at]:  # the drop has landed
                self._held_until[row, at] = 0

    def _surveyed(self, found: Survey) -> None:
        running_out = np.minimum(self._held_until[found.rows], self._clock() + LAG_SECONDS)
        self._held_until[found.rows] = np.where(self._book.columns.falling[found.rows], np.inf, running_out)

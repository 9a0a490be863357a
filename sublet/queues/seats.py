"""Quota is not fit: a pod is released only when some node has room for it.

kube-scheduler chooses the real node. Until it has, the pod keeps a seat on one that would do.
"""

from collections.abc import Sequence

import numpy as np

from sublet.queues.node_columns import Column, NodeColumns
from sublet.queues.shapes import Shape, Want, magnitude


class Seats:
    def __init__(self, nodes: NodeColumns) -> None:
        self.nodes = nodes
        self._taken: dict[str, Column] = {}

    def hold(self, wants: Sequence[Want]) -> bool:
        """Whether the nodes have room for all of it now."""
        return _all_seated(wants, self.find(wants))

    def could_hold(self, wants: Sequence[Want]) -> bool:
        """Whether they would if they were empty."""
        return _all_seated(wants, self.find(wants, emptied=True))

    def find(self, wants: Sequence[Want], *, emptied: bool = False) -> list[list[int]]:
        """For each want, a row for every copy that fits: first fit, largest first. Nothing is taken."""
        if len(wants) == 1 and wants[0].copies == 1 and self._fits_where_it_last_did(wants[0].shape, emptied):
            return [[wants[0].shape.row_hint]]
        names = {name for want in wants for name in want.shape.requests}
        free = {name: self.nodes.allocatable(name).copy() if emptied else self.free(name) for name in names}
        found: list[list[int]] = [[] for _ in wants]
        for index in sorted(range(len(wants)), key=lambda i: magnitude(wants[i].shape.charge), reverse=True):
            found[index] = self.first_fit(wants[index], free)
        return found

    def free(self, name: str) -> Column:
        return self.nodes.allocatable(name) - self.nodes.bound(name) - self._taken_of(name)

    def take(self, shape: Shape, rows: Sequence[int], times: int = 1) -> None:
        for name, value in shape.requests.items():
            column = self._taken_of(name)
            for row in rows:
                column[row] += value * times

    def _taken_of(self, name: str) -> Column:
        column = self._taken.get(name)
        if column is None or len(column) < self.nodes.state.row_count:
            column = self._taken[name] = self.nodes.state.sized(np.zeros(0) if column is None else column)
        return column

    def _fits_where_it_last_did(self, shape: Shape, emptied: bool) -> bool:
        row, nodes = shape.row_hint, self.nodes
        if row >= nodes.state.row_count:
            return False
        for name, value in shape.requests.items():
            in_use = 0 if emptied else nodes.bound(name)[row] + self._taken_of(name)[row]
            if value + in_use > nodes.allocatable(name)[row]:
                return False
        return nodes.allows(shape.constraints, row)

    def first_fit(self, want: Want, free: dict[str, Column]) -> list[int]:
        """A row for each copy that fits in `free`, from which it is deducted."""
        shape = want.shape
        roomy = self.nodes.might_allow(shape.constraints)
        for name, value in shape.requests.items():
            roomy &= free[name] >= value
        rows: list[int] = []
        for row in map(int, np.flatnonzero(roomy)):
            if not self.nodes.allows(shape.constraints, row):
                continue
            copies = min(
                want.copies - len(rows), *(int(free[n][row] // v) for n, v in shape.requests.items())
            )
            for name, value in shape.requests.items():
                free[name][row] -= value * copies
            rows += [row] * copies
            shape.row_hint = row
            if len(rows) == want.copies:
                break
        return rows


def _all_seated(wants: Sequence[Want], found: list[list[int]]) -> bool:
    return all(len(rows) == want.copies for want, rows in zip(wants, found, strict=True))

"""Keeping one workload's replicas apart, by node and by zone."""

import numpy as np

from extender.advisor import Advisor
from sublet.model.arrays import Floats, Rows
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.state import UNKNOWN_ROW, ClusterState

_ZONE_LABEL = "topology.kubernetes.io/zone"
_ZONE_SHARE = 0.3  # of the score; a node of its own matters more than an even zone
_COLUMNS_KEPT = 64


class SpreadAdvisor(Advisor):
    weight = 3.0

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._counts: dict[str, dict[str, int]] = {}  # by workload, then by node
        self._columns: dict[str, tuple[Floats, Floats]] = {}  # by row and zone, for those being placed
        self._zone_numbers = {"": 0}
        self._zones = np.zeros(state.row_count, dtype=np.intp)
        state.pods.listen(self._pod_changed)
        state.nodes.listen(self._node_changed)

    def scores(self, pod: Pod, rows: Rows) -> Floats | None:
        if pod.workload not in self._counts:
            return None
        by_row, by_zone = self._column(pod.workload)
        apart = _fewest_first(by_row.take(rows))
        if len(by_zone) <= 2:
            return apart
        in_zone = by_zone.take(self._zones.take(rows))
        return (1 - _ZONE_SHARE) * apart + _ZONE_SHARE * _fewest_first(in_zone)

    def _column(self, workload: str) -> tuple[Floats, Floats]:
        column = self._columns.get(workload)
        if column is None or len(column[0]) != self._state.row_count:
            counts, by_row = self._counts[workload], np.zeros(self._state.row_count)
            rows, by_zone = self._state.rows_of(list(counts)), np.zeros(len(self._zone_numbers))
            by_row[rows] = list(counts.values())
            np.add.at(by_zone, self._sized_zones()[rows], by_row[rows])
            column = self._columns[workload] = by_row, by_zone
            if len(self._columns) > _COLUMNS_KEPT:
                del self._columns[next(iter(self._columns))]
        return column

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and _is_placed_replica(old):
            self._count(old, -1)
        if new is not None and _is_placed_replica(new):
            self._count(new, +1)

    def _count(self, pod: Pod, change: int) -> None:
        counts = self._counts.setdefault(pod.workload, {})
        count = counts[pod.node] = counts.get(pod.node, 0) + change
        if not count:
            del counts[pod.node]
        if not counts:
            del self._counts[pod.workload]
        if (column := self._columns.get(pod.workload)) is not None:
            row = self._state.row_of(pod.node)
            if UNKNOWN_ROW < row < len(column[0]):
                column[0][row] = count
                column[1][self._zones[row]] += change
            else:
                del self._columns[pod.workload]

    def _node_changed(self, _: Node | None, new: Node | None) -> None:
        if new is not None:
            number = self._zone_numbers.setdefault(new.labels.get(_ZONE_LABEL, ""), len(self._zone_numbers))
            zones, row = self._sized_zones(), self._state.row_of(new.name)
            if zones[row] != number:
                zones[row] = number
                self._columns.clear()

    def _sized_zones(self) -> Rows:
        self._zones = self._state.sized(self._zones)
        return self._zones


def _is_placed_replica(pod: Pod) -> bool:
    return pod.owner is not None and pod.holds_node and not pod.terminating


def _fewest_first(siblings: Floats) -> Floats:
    apart: Floats = 1 / (siblings + (1 - siblings.min()))
    return apart

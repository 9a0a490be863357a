"""The nodes as columns: what each offers, what is bound to it, and which pods it would take."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from sublet.model.constraints import Constraints
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.state import LEDGER_RESOURCES, UNKNOWN_ROW, ClusterState

Column = NDArray[np.float64]

_LEDGER = frozenset(LEDGER_RESOURCES)
_REMEMBERED_CONSTRAINTS = 256
_REFUSES, _UNASKED, _ALLOWS = -1, 0, 1


class Nodes:
    """`ClusterState` has columns for CPU and memory. This adds those of devices and the like."""

    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.changes = 0  # grows whenever the room on any node changes
        self.node_changes = 0
        self.unread: dict[str, None] = {}  # nodes that `read_one` has yet to look at
        self._allocatable: dict[str, Column] = defaultdict(self.zeros)
        self._bound: dict[str, Column] = defaultdict(self.zeros)
        self._usable = self.zeros()  # 1 for a node that is ready and not cordoned
        self._nodes: dict[int, Node] = {}
        self._answers: dict[int, tuple[Constraints, NDArray[np.int8]]] = {}
        state.nodes.listen(self._node_changed)
        state.pods.listen(self._pod_changed)

    def zeros(self) -> Column:
        return np.zeros(self.state.row_count)

    def allocatable(self, name: str) -> Column:
        return self._column(name, self.state.allocatable, self._allocatable)

    def bound(self, name: str) -> Column:
        return self._column(name, self.state.bound, self._bound)

    def total_allocatable(self) -> dict[str, int]:
        names = (*LEDGER_RESOURCES, *self._allocatable)
        return {name: total for name in names if (total := int(self.allocatable(name) @ self._usable))}

    def total_bound(self, name: str) -> int:
        return int(self.bound(name) @ self._usable)

    def name_of(self, row: int) -> str:
        return self._nodes[row].name

    def might_allow(self, constraints: Constraints) -> NDArray[np.bool_]:
        """The rows that `allows` has not ruled out yet. Asking every node at once would take too long."""
        return self._answers_for(constraints) > _REFUSES

    def allows(self, constraints: Constraints, row: int) -> bool:
        answers = self._answers_for(constraints)
        if answers[row] == _UNASKED:
            node = self._nodes.get(row)
            answers[row] = _ALLOWS if node is not None and constraints.allows(node) else _REFUSES
        return bool(answers[row] == _ALLOWS)

    def read_one(self) -> None:
        name, _ = self.unread.popitem()
        node, row = self.state.nodes.get(name), self.state.row_of(name)
        if node is None:
            return
        for column in (*self._allocatable.values(), *self._bound.values()):
            column[row] = 0
        for resource in node.allocatable.keys() - _LEDGER:
            self._allocatable[resource][row] = node.allocatable[resource]
        for pod in self.state.pods_on(name):
            for resource in pod.requests.keys() - _LEDGER:
                self._bound[resource][row] += pod.requests[resource]
        self.changes += 1
        self.node_changes += 1

    def _column(self, name: str, ledger: dict[str, Column], others: dict[str, Column]) -> Column:
        column = ledger.get(name, others.get(name))
        return self.zeros() if column is None else column

    def _answers_for(self, constraints: Constraints) -> NDArray[np.int8]:
        if id(constraints) not in self._answers:
            if len(self._answers) >= _REMEMBERED_CONSTRAINTS:
                del self._answers[next(iter(self._answers))]
            self._answers[id(constraints)] = (constraints, np.zeros(self.state.row_count, np.int8))
        return self._answers[id(constraints)][1]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old.holds_node == new.holds_node and old.requests is new.requests:
            return
        for pod in (old, new):
            if pod and pod.node:
                self.changes += 1
                if not _LEDGER.issuperset(pod.requests):
                    self.unread[pod.node] = None
        self._grow()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._grow()
        self.changes += 1
        self.node_changes += 1
        node = new or old
        assert node is not None
        row = self.state.row_of(node.name)
        if row == UNKNOWN_ROW:  # it is gone, and its row has been given up already
            row = next(row for row, known in self._nodes.items() if known is old)
        if new is None:
            del self._nodes[row]
        else:
            self._nodes[row] = new
            self.unread[new.name] = None
        self._usable[row] = new is not None and new.ready and not new.unschedulable
        if _standing(old) != _standing(new):
            for _, answers in self._answers.values():
                answers[row] = _UNASKED

    def _grow(self) -> None:
        if len(self._usable) < self.state.row_count:
            self._usable = self.state.sized(self._usable)
            self._answers.clear()
            for columns in (self._allocatable, self._bound):
                for name in columns:
                    columns[name] = self.state.sized(columns[name])


def _standing(node: Node | None) -> object:
    return node and (node.labels, node.taints, node.ready, node.unschedulable)

"""The nodes as columns: what each offers, what is bound to it, and which pods it would take."""

from collections import defaultdict

import msgspec
import numpy as np
from numpy.typing import NDArray

from sublet.model.constraints import Constraints
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.state import LEDGER_RESOURCES, UNKNOWN_ROW, ClusterState

Column = NDArray[np.float64]

_LEDGER = frozenset(LEDGER_RESOURCES)
_REMEMBERED_CONSTRAINTS = 256
_ASKED_AT_ONCE = 100
_REFUSES, _UNASKED, _ALLOWS = -1, 0, 1


class NodeColumns:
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
        self._answers: dict[bytes, NDArray[np.int8]] = {}  # for each set of constraints, each node's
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
            answers[row] = self._answer(constraints, row)
        return bool(answers[row] == _ALLOWS)

    def ask_some(self, constraints: Constraints) -> bool:
        """Whether all nodes have answered now. Then a search for room has none left to ask, and is quick."""
        answers = self._answers_for(constraints)
        if answers.all():
            return True
        for row in np.flatnonzero(answers == _UNASKED)[:_ASKED_AT_ONCE].tolist():
            answers[row] = self._answer(constraints, row)
        return False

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

    def _answer(self, constraints: Constraints, row: int) -> int:
        node = self._nodes.get(row)
        return _ALLOWS if node is not None and constraints.allows(node) else _REFUSES

    def _answers_for(self, constraints: Constraints) -> NDArray[np.int8]:
        # Most workloads differ only in rules about other pods, which no node's answer depends on.
        key = msgspec.json.encode(
            (constraints.node_selector, constraints.node_terms, constraints.tolerations)
        )
        if (answers := self._answers.pop(key, None)) is None:
            named = _named_nodes(constraints)
            answers = np.full(self.state.row_count, _REFUSES, np.int8)
            answers[slice(None) if named is None else self.state.rows_of(named)] = _UNASKED
            if len(self._answers) >= _REMEMBERED_CONSTRAINTS:
                del self._answers[next(iter(self._answers))]
        self._answers[key] = answers  # the most recently used come last
        return answers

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
            for answers in self._answers.values():
                answers[row] = _UNASKED

    def _grow(self) -> None:
        if len(self._usable) < self.state.row_count:
            self._usable = self.state.sized(self._usable)
            self._answers.clear()
            for columns in (self._allocatable, self._bound):
                for name in columns:
                    columns[name] = self.state.sized(columns[name])


def _named_nodes(constraints: Constraints) -> list[str] | None:
    """The only nodes that it could run on, if it names them, as each pod of a DaemonSet does."""
    named = [
        next((field.values for field in term.match_fields if field.operator == "In"), None)
        for term in constraints.node_terms
    ]
    return [name for names in named for name in names or ()] if named and all(named) else None


def _standing(node: Node | None) -> object:
    return node and (node.labels, node.taints, node.ready, node.unschedulable)

"""The cluster as last seen, rebuilt from watches or from a sample."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from sublet.model.arrays import Rows
from sublet.model.nodes import Node
from sublet.model.objects import Object
from sublet.model.pods import Pod
from sublet.model.store import Store
from sublet.model.tiers import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY

PODS = "pods"
LEDGER_RESOURCES = (CPU, MEMORY, MID_CPU, MID_MEMORY, BATCH_CPU, BATCH_MEMORY, PODS)
UNKNOWN_ROW = 0

Scalar = TypeVar("Scalar", bound=np.generic)


class ClusterState:
    """Pods, nodes and namespaces, and each node's ledgers as numpy columns.

    A node has a row for as long as it exists or pods are bound to it; then the row is reused. Row 0 stands
    for every unknown node. The columns are replaced when they grow, so index them anew each time.

    A pod that is replaced under the same name arrives as one change, `(old, new)` with different UIDs.
    """

    def __init__(self) -> None:
        self.pods = Store[Pod]()
        self.nodes = Store[Node]()
        self.namespaces = Store[Object]()
        self.row_count = 64  # the length of a column
        self.allocatable = self._columns()
        self.bound = self._columns()  # the requests of the pods that hold each node
        self.exists = np.zeros(self.row_count, dtype=np.bool_)
        self._rows: dict[str, int] = {}
        self._free_rows = list(range(self.row_count - 1, UNKNOWN_ROW, -1))
        self._pods_by_node: dict[str, dict[str, Pod]] = {}
        self.pods.listen(self._pod_changed)
        self.nodes.listen(self._node_changed)

    def row_of(self, node: str) -> int:
        """In a listener that hears of a node's removal, this may already be `UNKNOWN_ROW`."""
        return self._rows.get(node, UNKNOWN_ROW)

    def rows_of(self, nodes: list[str]) -> Rows:
        return np.fromiter(map(self._rows.get, nodes, repeat(UNKNOWN_ROW)), np.intp, len(nodes))

    def sized(self, column: NDArray[Scalar], fill: float = 0) -> NDArray[Scalar]:
        """A column of one's own, padded with `fill` if there are more rows now."""
        missing = self.row_count - len(column)
        if not missing:
            return column
        return np.pad(column, [(0, missing)] + [(0, 0)] * (column.ndim - 1), constant_values=fill)

    def pods_on(self, node: str) -> Iterable[Pod]:
        """The pods that hold this node: bound and not finished."""
        return self._pods_by_node.get(node, {}).values()

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.namespaces.get(name)
        return (namespace.metadata.labels if namespace else None) or {"kubernetes.io/metadata.name": name}

    def _columns(self) -> dict[str, NDArray[np.float64]]:
        # Floats are exact up to 8 PiB, and past that they cannot wrap round as integers would.
        return {name: np.zeros(self.row_count) for name in LEDGER_RESOURCES}

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and old.holds_node:
            del self._pods_by_node[old.node][old.uid]
            self._charge(old, -1)
        if new is not None and new.holds_node:
            self._claim_row(new.node)
            self._pods_by_node[new.node][new.uid] = new
            self._charge(new, +1)
        if old is not None and old.holds_node:
            self._release_row_if_unused(old.node)

    def _charge(self, pod: Pod, sign: int) -> None:
        row = self._rows[pod.node]
        self.bound[PODS][row] += sign
        for name, value in pod.requests.items():
            if name in self.bound:
                # No node has 256 TiB; the cap keeps a sum exact when an absurd pod binds itself.
                self.bound[name][row] += sign * min(value, 2**48)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        row = self._claim_row(node.name)
        self.exists[row] = new is not None
        for name, column in self.allocatable.items():
            column[row] = new.allocatable.get(name, 0) if new else 0
        self._release_row_if_unused(node.name)

    def _claim_row(self, node: str) -> int:
        if node not in self._rows:
            if not self._free_rows:
                self._grow()
            self._rows[node] = self._free_rows.pop()
            self._pods_by_node[node] = {}
        return self._rows[node]

    def _release_row_if_unused(self, node: str) -> None:
        if not self._pods_by_node[node] and not self.exists[self._rows[node]]:
            del self._pods_by_node[node]
            self._free_rows.append(self._rows.pop(node))

    def _grow(self) -> None:
        added = self.row_count
        self._free_rows = list(range(2 * added - 1, added - 1, -1))
        self.row_count += added
        self.exists = self.sized(self.exists)
        for columns in (self.allocatable, self.bound):
            for name in columns:
                columns[name] = self.sized(columns[name])

"""How full each node is, by its agent's report."""

from collections.abc import Iterable

import numpy as np

from sublet.model.arrays import Rows
from sublet.model.report import ReportStatus
from sublet.model.state import ClusterState
from sublet.model.tiers import CPU, MEMORY
from sublet.planner.arrays import Floats

_STALE_S = 300


class NodeUtilisation:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._cpu, self._memory, self._sampled_at = np.zeros((3, 0))  # by row

    def record(self, name: str, status: ReportStatus | None) -> None:
        """Call this when a report changes, and when a node does: it may have taken over another's row."""
        node, row = self._state.nodes.get(name), self._state.row_of(name)
        if node is None:
            return
        self._fit()
        cpu, memory = node.capacity.get(CPU), node.capacity.get(MEMORY)
        self._sampled_at[row] = 0
        if status and cpu and memory:
            used = status.usage.total
            self._cpu[row], self._memory[row] = used.cpu_milli / cpu, used.memory_bytes / memory
            self._sampled_at[row] = status.sampled_at.timestamp()

    def of_rows(self, rows: Rows, now: float) -> Floats:
        """A row of CPU and a row of memory shares, NaN without a fresh report."""
        self._fit()
        return np.where(
            self._sampled_at[rows] > now - _STALE_S, [self._cpu[rows], self._memory[rows]], np.nan
        )

    def of_places(self, namespace: str, places: Iterable[str], now: float) -> dict[str, tuple[float, float]]:
        """A place is a node, or a pod of the namespace."""
        nodes = {
            place: pod.node if (pod := self._state.pods.get(f"{namespace}/{place}")) else place
            for place in places
        }
        shares = self.of_rows(self._state.rows_of(list(nodes.values())), now).T.tolist()
        return {place: (cpu, memory) for place, (cpu, memory) in zip(nodes, shares, strict=True) if cpu >= 0}

    def _fit(self) -> None:
        self._cpu, self._memory, self._sampled_at = map(
            self._state.sized, (self._cpu, self._memory, self._sampled_at)
        )

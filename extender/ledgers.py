"""Fit and room by each tier's own ledger."""

from collections.abc import Iterator, Mapping

import numpy as np

from extender.advisor import Victims
from sublet.capacity.placement import out_of_tier_slots
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.reasons import Reason
from sublet.model.state import PODS, ClusterState
from sublet.model.tiers import BATCH_CPU, BATCH_MEMORY, MID_CPU, MID_MEMORY, RESOURCES


class Unfit(Reason):
    MID_CPU = "InsufficientMidCPU"
    MID_MEMORY = "InsufficientMidMemory"
    BATCH_CPU = "InsufficientBatchCPU"
    BATCH_MEMORY = "InsufficientBatchMemory"
    POD_SLOTS = "PodSlotsKeptForProduction"
    UNKNOWN_NODE = "NodeNotKnown"


SHORT_OF = {
    MID_CPU: Unfit.MID_CPU,
    MID_MEMORY: Unfit.MID_MEMORY,
    BATCH_CPU: Unfit.BATCH_CPU,
    BATCH_MEMORY: Unfit.BATCH_MEMORY,
}


def overdrawn(
    state: ClusterState, pod: Pod, rows: Rows, limits: Mapping[str, Floats], victims: Victims = ()
) -> Mask:
    """Where the pod, on top of what stays bound, would pass the limit of some resource that it asks for."""
    over = np.zeros(len(rows), np.bool_)
    for name, limit in limits.items():
        if wanted := pod.requests.get(name):
            bound = state.bound[name].take(rows)
            if victims:
                bound -= [sum(victim.requests.get(name, 0) for victim in each) for each in victims]
            over |= bound + float(wanted) > limit
    return over


class Ledgers:
    """The ledgers of one request's candidates. Nodes that came whole are taken at their word."""

    def __init__(self, state: ClusterState, rows: Rows, whole_nodes: list[Node] | None = None) -> None:
        self._state, self.rows, self._whole_nodes = state, rows, whole_nodes

    def refusals(self, pod: Pod) -> Iterator[tuple[Reason, Mask]]:
        if self._whole_nodes is None:
            yield Unfit.UNKNOWN_NODE, ~self._state.exists.take(self.rows)
        for name in pod.requests:
            if name in SHORT_OF:
                yield SHORT_OF[name], overdrawn(self._state, pod, self.rows, {name: self._allocatable(name)})
        if not pod.is_production:
            slots = self._allocatable(PODS)
            # A node that states no pod count is hand-written; a real one without slots never gets this far.
            yield Unfit.POD_SLOTS, out_of_tier_slots(self._bound(PODS), slots) & (slots > 0)

    def scores(self, pod: Pod) -> Floats:
        """The share of the tier's CPU and memory that would still be free; 0 where the pod does not fit."""
        cpu, memory = (
            (self._bound(name) + float(pod.requests.get(name, 0))) / np.maximum(self._allocatable(name), 0.5)
            for name in RESOURCES[pod.tier]
        )
        free: Floats = 1 - (cpu + memory) / 2
        free[np.maximum(cpu, memory) > 1] = 0
        return free

    def _bound(self, name: str) -> Floats:
        return self._state.bound[name].take(self.rows)

    def _allocatable(self, name: str) -> Floats:
        if self._whole_nodes is None:
            return self._state.allocatable[name].take(self.rows)
        return np.array([node.allocatable.get(name, 0) for node in self._whole_nodes], dtype=np.float64)

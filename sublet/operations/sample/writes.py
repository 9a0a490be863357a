"""The capacity loop's writes. The demo has no API server to echo them, so each goes straight to its store."""

from collections.abc import Mapping

from msgspec.structs import replace

from sublet.capacity.inputs import Inputs
from sublet.model.history import ProfileSet
from sublet.model.outlook import Calibration


class InMemoryWrites:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    async def publish_figures(self, name: str, figures: Mapping[str, int | None]) -> None:
        nodes = self._inputs.state.nodes
        node, values = nodes[name], {resource: figure or 0 for resource, figure in figures.items()}
        capacity, allocatable = {**node.capacity, **values}, {**node.allocatable, **values}
        nodes.put(name, replace(node, capacity=capacity, allocatable=allocatable))

    async def save_profile_set(self, name: str, workloads: list[str], profiles: bytes) -> None:
        self._inputs.profile_sets.put(name, ProfileSet(workloads=workloads, profiles=profiles))

    async def save_calibration(self, name: str, calibration: Calibration) -> None:
        self._inputs.calibrations.put(name, calibration)

"""What the capacity loop reads and writes: a node's figures, stored profiles and calibrations."""

from collections.abc import Mapping

from sublet.cluster.api import Api, path_of
from sublet.model.names import API_VERSION, PUBLISHED_ANNOTATION
from sublet.model.objects import Json
from sublet.model.outlook import Calibration

PROFILE_SETS = path_of(API_VERSION, "profilesets")
CALIBRATIONS = path_of(API_VERSION, "calibrations")
FIGURE_WRITE_SECONDS = 2  # any later, pods may have been bound against the figure that a write lowers


async def publish_figures(api: Api, node: str, figures: Mapping[str, int | None]) -> None:
    """None removes a figure; removing any also removes our mark."""
    values = {name: None if figure is None else str(figure) for name, figure in figures.items()}
    mark = {PUBLISHED_ANNOTATION: None if None in values.values() else "true"}
    # The kubelet derives allocatable from capacity every ten seconds, so one alone would not last.
    patch = {"metadata": {"annotations": mark}, "status": {"capacity": values, "allocatable": values}}
    await api.patch_within(f"{path_of('v1', 'nodes', node)}/status", patch, FIGURE_WRITE_SECONDS)


async def save_profile_set(api: Api, name: str, workloads: list[str], profiles: bytes) -> None:
    await _apply(api, PROFILE_SETS, "ProfileSet", name, {"workloads": workloads, "profiles": profiles})


async def save_calibration(api: Api, name: str, calibration: Calibration) -> None:
    await _apply(api, CALIBRATIONS, "Calibration", name, {"calibration": calibration})


async def _apply(api: Api, collection: str, kind: str, name: str, fields: Json) -> None:
    body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, **fields}
    await api.patch(f"{collection}/{name}", body, "apply")

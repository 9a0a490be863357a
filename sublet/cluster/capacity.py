"""What the capacity loop reads and writes: a node's figures, stored profiles and calibrations."""

from collections.abc import Mapping

from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch
from sublet.model.history import API_VERSION
from sublet.model.names import API_GROUP, NAMESPACE
from sublet.model.objects import ConfigMap, Json, Wire
from sublet.model.outlook import Calibration
from sublet.model.pods import Pod
from sublet.model.store import Store

PROFILE_SETS = path_of(API_VERSION, "profilesets")
CALIBRATIONS = path_of(API_VERSION, "calibrations")
# On a Node whose figures are ours: should its report vanish, they are closed and not left to stand.
PUBLISHED_ANNOTATION = f"{API_GROUP}/publishes-offers"
# A copy of the policy as it last was valid, for a replica that starts while the real one is not.
LAST_GOOD_POLICY = "sublet-last-good-policy"


async def publish_figures(api: Api, node: str, figures: Mapping[str, int | None]) -> None:
    """None removes a figure; removing any also removes our mark."""
    values = {name: None if figure is None else str(figure) for name, figure in figures.items()}
    mark = {PUBLISHED_ANNOTATION: None if None in values.values() else "true"}
    # The kubelet derives allocatable from capacity every ten seconds, so one alone would not last.
    patch = {"metadata": {"annotations": mark}, "status": {"capacity": values, "allocatable": values}}
    await api.patch(f"{path_of('v1', 'nodes', node)}/status", patch)


async def save_profile_set(api: Api, name: str, workloads: list[str], profiles: bytes) -> None:
    await _apply(api, PROFILE_SETS, "ProfileSet", name, {"workloads": workloads, "profiles": profiles})


async def save_calibration(api: Api, name: str, calibration: Calibration) -> None:
    await _apply(api, CALIBRATIONS, "Calibration", name, {"calibration": calibration})


async def _apply(api: Api, collection: str, kind: str, name: str, fields: Json) -> None:
    body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, **fields}
    await api.patch(f"{collection}/{name}", body, "apply")


def watch_last_good_policy(api: Api, store: Store[ConfigMap]) -> Watch[ConfigMap]:
    path = path_of("v1", "configmaps", namespace=NAMESPACE)
    return Watch(api, path, ConfigMap, store, query={"fieldSelector": f"metadata.name={LAST_GOOD_POLICY}"})


async def save_last_good_policy(api: Api, data: Mapping[str, str]) -> None:
    await api.patch(path_of("v1", "configmaps", LAST_GOOD_POLICY, NAMESPACE), {"data": data})


class _Volumes(Wire):
    volumes: list[Json] | None = None


class _PodVolumes(Wire):
    spec: _Volumes


async def has_volume_claim(api: Api, pod: Pod) -> bool:
    found = await api.find(path_of("v1", "pods", pod.name, pod.namespace), _PodVolumes)
    return found is not None and any("persistentVolumeClaim" in volume for volume in found.spec.volumes or ())

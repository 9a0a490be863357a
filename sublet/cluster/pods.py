"""What is asked of one pod, short of its eviction."""

import contextlib
from datetime import UTC, datetime

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import NotFound
from sublet.model.names import API_GROUP
from sublet.model.objects import Json, Wire
from sublet.model.pods import Pod


async def wake(api: Api, pod: Pod) -> None:
    """Make the scheduler try a pending pod again; any change to its annotations does."""
    with contextlib.suppress(NotFound):
        await annotate_pod(
            api, pod, f"{API_GROUP}/woken", datetime.now(UTC).isoformat(timespec="milliseconds")
        )


async def remove_gate(api: Api, pod: Pod, gate: str) -> None:
    """Safe to repeat, and leaves other controllers' gates alone."""
    await _patch_pod(api, pod, {"spec": {"schedulingGates": [{"$patch": "delete", "name": gate}]}})


async def annotate_pod(api: Api, pod: Pod, key: str, value: str) -> None:
    await _patch_pod(api, pod, {"metadata": {"annotations": {key: value}}})


async def fail_pod(api: Api, pod: Pod, reason: str, message: str) -> None:
    """End a pod that has no node, and leave it for its author to read why."""
    await _patch_pod(
        api, pod, {"status": {"phase": "Failed", "reason": reason, "message": message}}, "/status"
    )


async def _patch_pod(api: Api, pod: Pod, patch: Json, subresource: str = "") -> None:
    # A UID cannot be changed, so this fails on another pod of the same name.
    metadata = patch.get("metadata", {}) | {"uid": pod.uid}
    path = path_of("v1", "pods", pod.name, pod.namespace) + subresource
    await api.patch(path, patch | {"metadata": metadata}, "strategic")


class _Volumes(Wire):
    volumes: list[Json] | None = None


class _PodVolumes(Wire):
    spec: _Volumes


async def has_volume_claim(api: Api, pod: Pod) -> bool:
    found = await api.find(path_of("v1", "pods", pod.name, pod.namespace), _PodVolumes)
    return found is not None and any("persistentVolumeClaim" in volume for volume in found.spec.volumes or ())

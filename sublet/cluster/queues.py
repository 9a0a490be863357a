"""What the queues read from the API, and write to it."""

from typing import Any

from sublet.cluster.admission import Secret, watch_one
from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch
from sublet.model.names import NAMESPACE
from sublet.model.objects import ConfigMap, Json
from sublet.model.pods import Pod
from sublet.model.quotas import PodGroup, ResourceQuota
from sublet.model.store import Store

POD_GROUP_API_VERSIONS = ("scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1")
_SEAL_SECRET = path_of("v1", "secrets", "sublet-seal-key", NAMESPACE)


def watch_config_maps(api: Api, store: Store[ConfigMap]) -> Watch[Any]:
    return Watch(api, path_of("v1", "configmaps", namespace=NAMESPACE), ConfigMap, store)


def watch_quotas(api: Api, store: Store[ResourceQuota]) -> Watch[Any]:
    return Watch(api, path_of("v1", "resourcequotas"), ResourceQuota, store)


def watch_pod_groups(api: Api, api_version: str, store: Store[PodGroup]) -> Watch[Any]:
    return Watch(api, path_of(api_version, "podgroups"), PodGroup, store, optional=True)


async def write_config_map(api: Api, name: str, data: dict[str, str]) -> None:
    await api.patch(path_of("v1", "configmaps", name, NAMESPACE), {"data": data})


def watch_seal_secret(api: Api, store: Store[Secret]) -> Watch[Any]:
    return watch_one(api, _SEAL_SECRET, Secret, store)


async def write_seal_secret(api: Api, seen: Secret | None, data: dict[str, bytes]) -> None:
    """Raises `Conflict` if another replica wrote it first."""
    collection, _, name = _SEAL_SECRET.rpartition("/")
    if seen is None:
        await api.create(collection, {"metadata": {"name": name}, "data": data})
    else:
        unchanged = {"resourceVersion": seen.metadata.resource_version}
        await api.patch(_SEAL_SECRET, {"metadata": unchanged, "data": data})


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

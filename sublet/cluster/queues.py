"""What the queues read from the API, and write to it."""

from typing import Any

from sublet.cluster.api import Api, path_of
from sublet.cluster.secrets import Secret, write_secret
from sublet.cluster.watch import Watch, watch_one
from sublet.model.names import NAMESPACE
from sublet.model.quotas import PodGroup, ResourceQuota
from sublet.model.store import Store

POD_GROUP_API_VERSIONS = ("scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1")
_SEAL_SECRET = path_of("v1", "secrets", "sublet-seal-key", NAMESPACE)


def watch_quotas(api: Api, store: Store[ResourceQuota]) -> Watch[Any]:
    return Watch(api, path_of("v1", "resourcequotas"), ResourceQuota, store)


def watch_pod_groups(api: Api, api_version: str, store: Store[PodGroup]) -> Watch[Any]:
    return Watch(api, path_of(api_version, "podgroups"), PodGroup, store, optional=True)


def watch_seal_secret(api: Api, store: Store[Secret]) -> Watch[Any]:
    return watch_one(api, _SEAL_SECRET, Secret, store)


async def write_seal_secret(api: Api, seen: Secret | None, data: dict[str, bytes]) -> None:
    """Raises `Conflict` if another replica wrote it first."""
    await write_secret(api, _SEAL_SECRET, seen, data)

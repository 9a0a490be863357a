"""The objects that admission reads, and the webhook registrations and Secret that it keeps."""

from typing import Any

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import ApiError
from sublet.cluster.secrets import Secret, write_secret
from sublet.cluster.watch import Watch
from sublet.model.colocation_profiles import PROFILE_API_VERSION, ColocationProfile
from sublet.model.names import API_GROUP, NAMESPACE, SERVICE
from sublet.model.objects import Json, LimitRange, Object, PriorityClass
from sublet.model.store import Store

_REGISTRATIONS = "admissionregistration.k8s.io/v1"
MUTATING = path_of(_REGISTRATIONS, "mutatingwebhookconfigurations", SERVICE)
VALIDATING = path_of(_REGISTRATIONS, "validatingwebhookconfigurations", SERVICE)
FOR_PROFILES = path_of(_REGISTRATIONS, "mutatingwebhookconfigurations", f"{SERVICE}-profiles")
# Each is kept pointed at us and trusting us, if it exists. Our role must be able to list, watch and patch it.
REGISTRATIONS = (MUTATING, VALIDATING, FOR_PROFILES)
TLS_SECRET = path_of("v1", "secrets", f"{SERVICE}-tls", NAMESPACE)
_FORMAT_KEY, _TLS_FORMAT = f"{API_GROUP}/format", "1"


class Registration(Object):
    webhooks: list[Json] = []


def watch_profiles(api: Api, store: Store[ColocationProfile]) -> Watch[Any]:
    return Watch(api, path_of(PROFILE_API_VERSION, "clustercolocationprofiles"), ColocationProfile, store)


def watch_priority_classes(api: Api, store: Store[PriorityClass]) -> Watch[Any]:
    return Watch(api, path_of("scheduling.k8s.io/v1", "priorityclasses"), PriorityClass, store)


def watch_limit_ranges(api: Api, store: Store[LimitRange]) -> Watch[Any]:
    return Watch(api, path_of("v1", "limitranges"), LimitRange, store)


async def read_namespace(api: Api, name: str) -> Object | None:
    return await api.find(path_of("v1", "namespaces", name), Object)


async def write_webhooks(
    api: Api, path: str, seen: Registration, webhooks: list[Json], annotations: Json, *, dry_run: bool = False
) -> None:
    """Raises `Conflict` if the registration has changed since it was `seen`."""
    metadata = {"resourceVersion": seen.metadata.resource_version, "annotations": annotations}
    await api.patch(path, {"metadata": metadata, "webhooks": webhooks}, dry_run=dry_run)


async def write_tls_secret(api: Api, seen: Secret | None, data: dict[str, bytes]) -> None:
    """Raises `Conflict` if another replica wrote it first."""
    if seen and seen.data and (seen.metadata.annotations or {}).get(_FORMAT_KEY) != _TLS_FORMAT:
        name = seen.metadata.name
        raise ApiError(f"the Secret {name} was not written by this version; delete it, or use --tls-dir")
    await write_secret(api, TLS_SECRET, seen, data, {_FORMAT_KEY: _TLS_FORMAT})

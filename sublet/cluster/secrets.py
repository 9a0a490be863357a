"""The Secrets that the replicas share, and that the first to need one writes."""

from sublet.cluster.api import Api
from sublet.model.objects import Object


class Secret(Object):
    data: dict[str, bytes] = {}


async def write_secret(
    api: Api,
    path: str,
    seen: Secret | None,
    data: dict[str, bytes],
    annotations: dict[str, str] | None = None,
) -> None:
    """Raises `Conflict` if another replica has written it since it was `seen`."""
    collection, _, name = path.rpartition("/")
    metadata = {"name": name, "annotations": annotations or {}}
    if seen is None:
        await api.create(collection, {"metadata": metadata, "data": data})
    else:
        unchanged = {"resourceVersion": seen.metadata.resource_version}
        await api.patch(path, {"metadata": metadata | unchanged, "data": data})

"""Writes to pods."""

import contextlib
from datetime import UTC, datetime

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import NotFound
from sublet.model.names import API_GROUP
from sublet.model.pods import Pod


async def wake(api: Api, pod: Pod) -> None:
    """Make the scheduler try a pending pod again; any change to its annotations does."""
    annotations = {f"{API_GROUP}/woken": datetime.now(UTC).isoformat(timespec="milliseconds")}
    with contextlib.suppress(NotFound):
        await api.patch(
            path_of("v1", "pods", pod.name, pod.namespace), {"metadata": {"annotations": annotations}}
        )

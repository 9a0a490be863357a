"""The Eviction API."""

from enum import Enum

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import ApiError, Conflict, NotFound
from sublet.model.objects import Json
from sublet.model.pods import Pod


class Outcome(Enum):
    STARTED = "started"
    GONE = "gone"  # it left by itself, or its name is now another pod's
    BLOCKED = "blocked"  # by a disruption budget: try another pod


async def evict(api: Api, pod: Pod, grace_seconds: int | None = None) -> Outcome:
    """Start a graceful deletion, if the pod's disruption budget allows one."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _options(pod, grace_seconds),
    }
    try:
        await api.create(f"{path_of('v1', 'pods', pod.name, pod.namespace)}/eviction", body)
    except (NotFound, Conflict):
        return Outcome.GONE
    except ApiError as error:
        # A spent budget is a 429, two budgets a 500 and a negative one a 403; each says what it is about.
        if "disruptionbudget" in str(error.status).lower().replace(" ", ""):
            return Outcome.BLOCKED
        raise
    return Outcome.STARTED


async def delete_pod(api: Api, pod: Pod, grace_seconds: int | None = None) -> Outcome:
    """Start a deletion whatever the pod's disruption budget says."""
    try:
        await api.send("DELETE", path_of("v1", "pods", pod.name, pod.namespace), _options(pod, grace_seconds))
    except (NotFound, Conflict):
        return Outcome.GONE
    return Outcome.STARTED


def _options(pod: Pod, grace_seconds: int | None) -> Json:
    # A StatefulSet reuses names, so only the UID says which pod was meant.
    return {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds}

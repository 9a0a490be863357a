"""LatencyObjectives, and the Deployments and autoscalers beside them."""

from sublet.cluster.api import Api, path_of
from sublet.cluster.listing import list_all
from sublet.cluster.watch import Watch
from sublet.model.names import API_VERSION
from sublet.model.objective import Autoscaler, Deployment, LatencyObjective, ObjectiveStatus
from sublet.model.store import Store


def watch_objectives(api: Api, store: Store[LatencyObjective]) -> Watch[LatencyObjective]:
    return Watch(api, path_of(API_VERSION, "latencyobjectives"), LatencyObjective, store, optional=True)


async def write_status(api: Api, objective: LatencyObjective, status: ObjectiveStatus) -> None:
    path = path_of(API_VERSION, "latencyobjectives", objective.metadata.name, objective.metadata.namespace)
    await api.patch(f"{path}/status", [{"op": "add", "path": "/status", "value": status}], "json")


async def find_deployment(api: Api, namespace: str, name: str) -> Deployment | None:
    return await api.find(path_of("apps/v1", "deployments", name, namespace), Deployment)


async def autoscaled_deployments(api: Api, namespace: str) -> dict[str, str]:
    """The HorizontalPodAutoscaler of each Deployment that has one."""
    path = path_of("autoscaling/v2", "horizontalpodautoscalers", namespace=namespace)
    return {
        each.spec.scale_target_ref.name: each.metadata.name
        for each in await list_all(api, path, Autoscaler)
        if each.spec.scale_target_ref.kind == "Deployment"
    }


async def scale_deployment(api: Api, namespace: str, name: str, seen: int, replicas: int) -> None:
    """Refused if someone else has changed the count since it was `seen`."""
    steps = [
        {"op": op, "path": "/spec/replicas", "value": value}
        for op, value in (("test", seen), ("replace", replicas))
    ]
    await api.patch(f"{path_of('apps/v1', 'deployments', name, namespace)}/scale", steps, "json")

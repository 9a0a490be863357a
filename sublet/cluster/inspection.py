"""Reads for the commands that look once. Each asks for no more of the cluster than it needs."""

from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

from msgspec import field

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import NotFound
from sublet.cluster.listing import list_all
from sublet.cluster.reports import report_path
from sublet.cluster.watch import Watch
from sublet.model.names import NAMESPACE
from sublet.model.nodes import Node, read_node
from sublet.model.objects import ConfigMap, Json, NodeObject, Object, PodObject, Wire
from sublet.model.pods import Pod, read_pod
from sublet.model.report import NodeReport, NodeStatus
from sublet.model.store import Store
from sublet.model.templates import Workload, read_template

T = TypeVar("T")

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_WORKLOADS = (
    ("Deployment", "apps/v1", ""),
    ("StatefulSet", "apps/v1", ""),
    ("DaemonSet", "apps/v1", ""),
    ("CronJob", "batch/v1", ""),
    ("Job", "batch/v1", "status.successful=0"),  # one that is suspended or refused has no pod to show for it
)


class Event(Object):
    reason: str = ""
    message: str = ""
    type: str = ""
    involved_object: dict[str, str] = {}
    source: dict[str, str] = {}


class _LeaseSpec(Wire):
    holder_identity: str = ""
    renew_time: datetime | None = None


class HeldLease(Object):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


class _AutoscalerSpec(Wire):
    scale_target_ref: dict[str, str] = {}
    metrics: list[Json] = []


class Autoscaler(Object):
    spec: _AutoscalerSpec = field(default_factory=_AutoscalerSpec)


class FieldOwner(Wire):
    manager: str = ""
    time: datetime | None = None
    fields_v1: Json = {}


class History(Wire):
    """When an object was made, and who has written which of its fields."""

    name: str
    creation_timestamp: datetime
    managed_fields: list[FieldOwner] = []


class _Owned(Wire):
    metadata: History


async def list_installed(
    api: Api, path: str, kind: type[T], query: Mapping[str, str] | None = None
) -> list[T]:
    """A kind that is not installed has no objects."""
    try:
        return await list_all(api, path, kind, query)
    except NotFound:
        return []


async def list_nodes(api: Api, labels: str = "") -> list[Node]:
    nodes = await list_all(api, path_of("v1", "nodes"), NodeObject, {"labelSelector": labels})
    return list(map(read_node, nodes))


async def find_node(api: Api, name: str) -> Node | None:
    node = await api.find(path_of("v1", "nodes", name), NodeObject)
    return read_node(node) if node else None


async def find_pod(api: Api, namespace: str, name: str) -> PodObject | None:
    return await api.find(path_of("v1", "pods", name, namespace), PodObject)


def watch_unfinished_pods(api: Api, store: Store[Pod], *, node: str = "", labels: str = "") -> Watch[Pod]:
    fields = f"{_UNFINISHED},spec.nodeName={node}" if node else _UNFINISHED
    query = {"fieldSelector": fields, "labelSelector": labels}
    return Watch(api, path_of("v1", "pods"), PodObject, store, read_pod, query=query)


async def list_pods(api: Api, *, node: str = "", labels: str = "") -> list[Pod]:
    """The unfinished ones."""
    pods = Store[Pod]()
    await watch_unfinished_pods(api, pods, node=node, labels=labels).list_once()
    return list(pods.values())


async def list_reports(api: Api) -> dict[str, NodeStatus]:
    return {each.metadata.name: each.status for each in await list_installed(api, report_path(), NodeReport)}


async def list_templates(api: Api) -> list[Pod]:
    return [
        read_template(kind, workload)
        for kind, version, fields in _WORKLOADS
        for workload in await list_all(
            api, path_of(version, f"{kind.lower()}s"), Workload, {"fieldSelector": fields}
        )
    ]


async def list_pod_events(api: Api, namespace: str, name: str) -> list[Event]:
    """Oldest first. They outlive their pod by about an hour."""
    query = {"fieldSelector": f"involvedObject.kind=Pod,involvedObject.name={name}"}
    events = await list_all(api, path_of("v1", "events", namespace=namespace), Event, query)
    return sorted(events, key=lambda event: str(event.metadata.creation_timestamp))


async def list_autoscalers(api: Api) -> list[Autoscaler]:
    return await list_all(api, path_of("autoscaling/v2", "horizontalpodautoscalers"), Autoscaler)


async def list_node_histories(api: Api) -> dict[str, History]:
    nodes = await list_all(api, path_of("v1", "nodes"), _Owned)
    return {node.metadata.name: node.metadata for node in nodes}


async def read_config_map(api: Api, name: str) -> Mapping[str, str]:
    found = await api.find(path_of("v1", "configmaps", name, NAMESPACE), ConfigMap)
    return found.data if found else {}


async def find_lease(api: Api, name: str) -> HeldLease | None:
    return await api.find(path_of("coordination.k8s.io/v1", "leases", name, NAMESPACE), HeldLease)


async def rehearse_pod(api: Api, namespace: str, pod: Json) -> bytes:
    """What admission makes of it. Nothing is stored."""
    return await api.send("POST", path_of("v1", "pods", namespace=namespace), pod, {"dryRun": "All"})

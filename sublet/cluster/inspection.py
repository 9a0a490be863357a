"""Reads for the commands that look once. Each asks for no more of the cluster than it needs.

Lists come from the API server's cache, unless a caller that is about to write passes `cached=False`.
"""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import field

from sublet.cluster.api import Api, Query, path_of
from sublet.cluster.errors import ApiError, NotFound
from sublet.cluster.listing import list_all
from sublet.cluster.reports import report_path
from sublet.cluster.watch import Watch
from sublet.model.errors import SubletError, quoted
from sublet.model.names import NAMESPACE
from sublet.model.nodes import Node, read_node
from sublet.model.objects import ConfigMap, Json, Metadata, NodeObject, Object, PodObject, Wire
from sublet.model.pods import Pod, read_pod
from sublet.model.report import NodeReport, ReportStatus
from sublet.model.store import Store
from sublet.model.templates import Workload, read_template
from sublet.model.tiers import TIER_LABEL, Tier

W = TypeVar("W", bound=Object)
T = TypeVar("T")

_NODES, _PODS = path_of("v1", "nodes"), path_of("v1", "pods")
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_BOUND = f"{_UNFINISHED},spec.nodeName!="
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


class _StatusFields(Wire):
    capacity: Json = field(default_factory=dict, name="f:capacity")


class _Fields(Wire):
    status: _StatusFields = field(default_factory=_StatusFields, name="f:status")


class FieldManager(Wire):
    """One of a Node's `managedFields`."""

    manager: str = ""
    time: datetime | None = None
    fields_v1: _Fields = field(default_factory=_Fields)

    def wrote_capacity(self, resource: str) -> bool:
        return f"f:{resource}" in self.fields_v1.status.capacity


class _ManagedMetadata(Metadata):
    managed_fields: list[FieldManager] = []


class _ManagedNodeObject(NodeObject):
    metadata: _ManagedMetadata = field(default_factory=_ManagedMetadata)


class ManagedNode(NamedTuple):
    node: Node
    created_at: float
    managers: list[FieldManager]


async def _list(
    api: Api, path: str, kind: type[W], read: Callable[[W], T], query: Query, *, cached: bool = True
) -> Store[T]:
    """A kind that is not installed is empty, and an object that cannot be read is logged and left out."""
    store = Store[T]()
    await Watch(api, path, kind, store, read, query=query, optional=True).list_once(cached=cached)
    return store


async def get_node(api: Api, name: str) -> Node:
    if node := await api.find(path_of("v1", "nodes", name), NodeObject):
        return read_node(node)
    raise NotFound(f"there is no node {quoted(name)}; `sublet nodes` lists them")


async def list_nodes(api: Api, labels: str = "", *, cached: bool = True) -> list[Node]:
    try:
        nodes = await list_all(api, _NODES, NodeObject, {"labelSelector": labels}, cached=cached)
    except ApiError as error:
        if error.code != 400 or not labels:
            raise
        raise SubletError(
            f"{quoted(labels)} is not a selector ({error}); write it like pool=batch"
        ) from error
    return list(map(read_node, nodes))


async def list_managed_nodes(api: Api) -> list[ManagedNode]:
    def read(node: _ManagedNodeObject) -> ManagedNode:
        created = node.metadata.creation_timestamp
        return ManagedNode(
            read_node(node), created.timestamp() if created else 0, node.metadata.managed_fields
        )

    return list((await _list(api, _NODES, _ManagedNodeObject, read, {})).values())


async def find_pod(api: Api, namespace: str, name: str) -> PodObject | None:
    return await api.find(path_of("v1", "pods", name, namespace), PodObject)


def watch_namespaces(api: Api, store: Store[Object]) -> Watch[Object]:
    return Watch(api, path_of("v1", "namespaces"), Object, store)


def watch_unfinished_pods(api: Api, store: Store[Pod]) -> Watch[Pod]:
    return Watch(api, _PODS, PodObject, store, read_pod, query={"fieldSelector": _UNFINISHED})


def watch_bound_pods(api: Api, store: Store[Pod]) -> Watch[Pod]:
    return Watch(api, _PODS, PodObject, store, read_pod, query={"fieldSelector": _BOUND})


async def list_pods_on(api: Api, node: str) -> list[Pod]:
    query = {"fieldSelector": f"{_UNFINISHED},spec.nodeName={node}"}
    return list((await _list(api, _PODS, PodObject, read_pod, query)).values())


async def list_bound_pods_of(api: Api, tier: Tier) -> list[Pod]:
    query = {"fieldSelector": _BOUND, "labelSelector": f"{TIER_LABEL}={tier}"}
    return list((await _list(api, _PODS, PodObject, read_pod, query)).values())


async def list_reports(api: Api, *, cached: bool = True) -> Mapping[str, ReportStatus]:
    return await _list(api, report_path(), NodeReport, lambda report: report.status, {}, cached=cached)


async def list_templates(api: Api, *, cached: bool = True) -> list[Pod]:
    templates: list[Pod] = []
    for kind, version, fields in _WORKLOADS:
        path, read = path_of(version, f"{kind.lower()}s"), partial(read_template, kind)
        templates += (
            await _list(api, path, Workload, read, {"fieldSelector": fields}, cached=cached)
        ).values()
    return templates


async def list_pod_events(api: Api, namespace: str, name: str) -> list[Event]:
    """Oldest first. They outlive their pod by about an hour."""
    query = {"fieldSelector": f"involvedObject.kind=Pod,involvedObject.name={name}"}
    events = await list_all(api, path_of("v1", "events", namespace=namespace), Event, query)
    return sorted(events, key=lambda event: str(event.metadata.creation_timestamp))


async def list_autoscalers(api: Api) -> list[Autoscaler]:
    return await list_all(api, path_of("autoscaling/v2", "horizontalpodautoscalers"), Autoscaler, cached=True)


async def read_config_map(api: Api, name: str) -> Mapping[str, str]:
    found = await api.find(path_of("v1", "configmaps", name, NAMESPACE), ConfigMap)
    return found.data if found else {}


async def find_lease(api: Api, name: str) -> HeldLease | None:
    return await api.find(path_of("coordination.k8s.io/v1", "leases", name, NAMESPACE), HeldLease)


async def dry_run_pod(api: Api, namespace: str, pod: Json) -> bytes:
    """What admission makes of it. Nothing is stored."""
    return await api.send("POST", path_of("v1", "pods", namespace=namespace), pod, {"dryRun": "All"})

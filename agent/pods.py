"""A pod of this node: what the API says of it, joined with its cgroups."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.kernel.tree import PodGroup
from sublet.model.names import EXEMPT_NAMESPACES
from sublet.model.objects import PodObject
from sublet.model.pods import Pod, read_pod
from sublet.model.quantity import QuantityError
from sublet.model.record import read_record
from sublet.model.resources import Amounts, Container, Role, amounts
from sublet.model.tiers import (
    CPU,
    MEMORY,
    QOS_LABEL,
    RESOURCES,
    TIER_LABEL,
    TIER_OF_RESOURCE,
    TRANSLATED_TIERS,
    QoS,
    qos_of,
)

_LABELS_READ = (TIER_LABEL, QOS_LABEL, "pod-template-hash")
_WITHOUT_PLACEMENT = dict.fromkeys(
    ("node_selector", "affinity", "tolerations", "topology_spread_constraints")
)
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_STATIC_POD_HASH = re.compile(r"[0-9a-f]{32}")
_DEFAULT_GRACE_SECONDS = 30


class BoundPod(Struct, frozen=True):
    """What the API says of a pod that is bound to this node."""

    pod: Pod
    cgroup_uid: str
    container_names: Mapping[str, str]  # by the runtime's id
    limits: Amounts  # of the pod as a whole
    grace_seconds: int
    source: bytes  # enough of the API object to read it again; no environment, no foreign annotation


def read_bound_pod(source: PodObject) -> BoundPod:
    # What is dropped is often unique to a pod, and would fill the caches that replicas share.
    labels = {key: value for key, value in (source.metadata.labels or {}).items() if key in _LABELS_READ}
    spec = replace(source.spec, **_WITHOUT_PLACEMENT)
    source = replace(source, metadata=replace(source.metadata, labels=labels), spec=spec)
    pod = _by_its_ledger(read_pod(source))
    # A static pod's cgroup is named after its manifest's hash, not after its mirror in the API.
    mirrored = (source.metadata.annotations or {}).get(_MIRROR_ANNOTATION, "")
    is_static = pod.is_production and _STATIC_POD_HASH.fullmatch(mirrored)
    kept = {**pod.annotations, _MIRROR_ANNOTATION: mirrored} if is_static else dict(pod.annotations)
    statuses = (*(source.status.init_container_statuses or ()), *(source.status.container_statuses or ()))
    metadata = replace(source.metadata, annotations=kept, resource_version="")
    grace = source.spec.termination_grace_period_seconds
    return BoundPod(
        pod=pod,
        cgroup_uid=mirrored if is_static else pod.uid,
        container_names={s.container_id.rpartition("/")[2]: s.name for s in statuses if s.container_id},
        limits=_pod_limits(pod),
        grace_seconds=_DEFAULT_GRACE_SECONDS if grace is None else grace,
        source=msgspec.json.encode(replace(source, metadata=metadata)),
    )


def _by_its_ledger(pod: Pod) -> Pod:
    """Labels can be edited and requests cannot: a pod that holds a tier's resources is in that tier."""
    tiers = {TIER_OF_RESOURCE[name] for name in pod.requests if name in TIER_OF_RESOURCE}
    if not tiers or tiers == {pod.tier} or pod.namespace in EXEMPT_NAMESPACES:
        return pod
    tier = min(tiers)  # Batch, of the two
    return replace(pod, tier=tier, qos=qos_of(pod.labels, tier))


def _pod_limits(pod: Pod) -> Amounts:
    """Kubernetes takes no tier names in `spec.resources`, so admission leaves those limits in its record.

    A pod's author can forge the record, which is why it can only lower a limit.
    """
    if pod.tier not in TRANSLATED_TIERS:
        return pod.footprint.limits
    limits, asked = dict(pod.footprint.limits), {}
    with contextlib.suppress(QuantityError):
        if (record := read_record(pod.annotations)) and record.asked_for_pod:
            asked = amounts(record.asked_for_pod.limits)
    for name, native in zip(RESOURCES[pod.tier], (CPU, MEMORY), strict=True):
        if given := [limit for limit in (limits.get(name), asked.get(native)) if limit]:
            # RuntimeClass overhead stays on the native names, and is spent inside the pod's cgroup.
            limits[name] = min(given) + pod.requests.get(native, 0)
    return limits


@dataclass(frozen=True, slots=True)
class RunningPod:
    """A bound pod that has a cgroup."""

    pod: Pod
    bound: BoundPod
    group: PodGroup
    named: Mapping[str, Container]  # the containers whose cgroups are known, by cgroup
    unnamed: tuple[str, ...]  # the sandbox's cgroup, and those of containers that are just starting
    deleted: bool  # gone from the API, and still running

    @property
    def best_effort(self) -> bool:
        return self.pod.qos is QoS.BE

    def expected(self) -> list[Container]:
        """The containers that an unnamed cgroup could turn out to be."""
        started = {container.name for container in self.named.values()}
        initialised = any(container.role is Role.MAIN for container in self.named.values())
        return [
            container
            for container in self.pod.footprint.containers
            if container.name not in started and not (initialised and container.role is Role.INIT)
        ]


def join_cgroups(bound: BoundPod, group: PodGroup, *, deleted: bool = False) -> RunningPod:
    specs = {container.name: container for container in bound.pod.footprint.containers}
    names = {**group.announced, **bound.container_names}
    named = {path: specs[names[id_]] for id_, path in group.containers.items() if names.get(id_) in specs}
    unnamed = tuple(path for id_, path in group.containers.items() if id_ not in names)
    return RunningPod(bound.pod, bound, group, named, unnamed, deleted)

"""A pod, as the policies see it: read once, small, and frozen."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from sublet.model.constraints import Constraints, constraints_of
from sublet.model.footprint import Footprint, footprint_of, resized_requests
from sublet.model.names import EXEMPT_NAMESPACES
from sublet.model.objects import Metadata, Owner, PodObject, PodStatus
from sublet.model.resources import Amounts
from sublet.model.sharing import shared, shared_text
from sublet.model.tiers import RESOURCES, TIER_OF_RESOURCE, QoS, Tier, qos_of, tier_of

_KEPT_ANNOTATION = re.compile(r"(^|\.)(koordinator\.sh|sublet\.dev|yunikorn\.apache\.org)/")
_CANNOT_START = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
_CRON_SUFFIX = re.compile(r"-\d{8,}$")  # a CronJob names each Job after its minute since the epoch


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    """Mappings and nested values are shared between replicas. Times are seconds since the epoch."""

    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # Koordinator's, YuniKorn's and ours
    owner: Owner | None  # its controller
    workload: str  # `namespace/Kind/name`, the same across rollouts
    tier: Tier
    qos: QoS
    priority: int
    priority_class: str
    requests: Amounts  # what the scheduler charges, by resource name
    footprint: Footprint
    constraints: Constraints
    service_account: str
    has_deadline: bool
    scheduler: str
    gates: tuple[str, ...]
    node: str  # empty until it is bound
    phase: str
    ready: bool
    unschedulable: bool  # the scheduler has tried, and found no node
    cannot_start: bool  # an image or a configuration that a container needs is not to be had
    created_at: float
    scheduled_at: float | None
    deleted_at: float | None  # when its grace period ends

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_production(self) -> bool:
        return self.tier is Tier.PROD

    @property
    def asks_for_tier_resources(self) -> bool:
        return not TIER_OF_RESOURCE.keys().isdisjoint(self.requests)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.deleted_at is not None

    @property
    def holds_node(self) -> bool:
        """Whether the scheduler counts it. A terminating pod still holds its resources."""
        return bool(self.node) and not self.finished

    @property
    def cpu_milli(self) -> int:
        """Its CPU request in its own tier's ledger."""
        return self.requests.get(RESOURCES[self.tier][0], 0)

    @property
    def memory_bytes(self) -> int:
        """Its memory request in its own tier's ledger."""
        return self.requests.get(RESOURCES[self.tier][1], 0)


def read_pod(pod: PodObject) -> Pod:
    metadata, spec = pod.metadata, pod.spec
    labels = shared(metadata.labels)
    # Admission never translated a pod in an exempt namespace, so nothing may treat it as a tier pod.
    exempt = metadata.namespace in EXEMPT_NAMESPACES
    tier = Tier.PROD if exempt else tier_of(labels, spec.priority_class_name, spec.priority)[0]
    footprint = footprint_of(spec)
    owner = next((owner for owner in metadata.owner_references or () if owner.controller), None)
    conditions = {condition.type: condition for condition in pod.status.conditions or ()}
    scheduled, ready = conditions.get("PodScheduled"), conditions.get("Ready")
    bound_at = scheduled.last_transition_time if scheduled else None
    return Pod(
        uid=metadata.uid,
        namespace=shared_text(metadata.namespace),
        name=metadata.name,
        labels=labels,
        annotations=shared({k: v for k, v in (metadata.annotations or {}).items() if _is_kept(k)}),
        owner=_shared_owner(owner.kind, owner.name, owner.uid) if owner else None,
        workload=shared_text(f"{metadata.namespace}/{workload_of(metadata, owner)}"),
        tier=tier,
        qos=qos_of(labels, tier),
        priority=spec.priority or 0,
        priority_class=shared_text(spec.priority_class_name or ""),
        requests=resized_requests(pod) or footprint.requests,
        footprint=footprint,
        constraints=constraints_of(spec),
        service_account=shared_text(spec.service_account_name),
        has_deadline=spec.active_deadline_seconds is not None,
        scheduler=shared_text(spec.scheduler_name),
        gates=tuple(gate.name for gate in spec.scheduling_gates) if spec.scheduling_gates else (),
        node=shared_text(spec.node_name),
        phase=shared_text(pod.status.phase),
        ready=ready is not None and ready.status == "True",
        unschedulable=scheduled is not None and scheduled.reason == "Unschedulable",
        cannot_start=pod.status.phase == "Pending" and _cannot_start(pod.status),
        created_at=_seconds(metadata.creation_timestamp) or 0.0,
        scheduled_at=_seconds(bound_at or metadata.creation_timestamp) if spec.node_name else None,
        deleted_at=_seconds(metadata.deletion_timestamp),
    )


def workload_of(metadata: Metadata, owner: Owner | None) -> str:
    """`Kind/name`, without the suffixes that change from one rollout or run to the next."""
    if owner is None or owner.kind == "Node":  # a static pod is "owned" by its node
        return f"Pod/{metadata.name or metadata.generate_name}"
    template_hash = (metadata.labels or {}).get("pod-template-hash")
    if owner.kind == "ReplicaSet" and template_hash:
        return f"Deployment/{owner.name.removesuffix(f'-{template_hash}')}"
    if owner.kind == "Job" and (suffix := _CRON_SUFFIX.search(owner.name)):
        return f"CronJob/{owner.name[: suffix.start()]}"
    return f"{owner.kind}/{owner.name}"


def _cannot_start(status: PodStatus) -> bool:
    return any(
        container.state and container.state.waiting and container.state.waiting.reason in _CANNOT_START
        for container in (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    )


@lru_cache(maxsize=1024)
def _is_kept(annotation: str) -> bool:
    return _KEPT_ANNOTATION.search(annotation) is not None


@lru_cache(maxsize=8192)
def _shared_owner(kind: str, name: str, uid: str) -> Owner:
    return Owner(kind=kind, name=name, uid=uid, controller=True)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None

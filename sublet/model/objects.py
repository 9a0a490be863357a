"""The parts of Kubernetes objects that Sublet reads. Decoding skips the rest, so never write one back."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from sublet.model.quantity import Quantity

Json = dict[str, Any]
ResourceList = dict[str, Quantity]


class Wire(Struct, rename="camel", kw_only=True, omit_defaults=True, gc=False):
    """Base of everything decoded from the API."""


class Owner(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Object(Wire):
    """Any API object; subclass it to read more than metadata."""

    metadata: Metadata = field(default_factory=Metadata)


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Requirements(Wire):
    requests: ResourceList | None = None
    limits: ResourceList | None = None


class Port(Wire):
    host_port: int = 0


class ContainerSpec(Wire):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None
    ports: list[Port] | None = None


class Named(Wire):
    name: str = ""


class PodSpec(Wire):
    containers: list[ContainerSpec] | None = None
    init_containers: list[ContainerSpec] | None = None
    resources: Requirements | None = None
    overhead: ResourceList | None = None
    resource_claims: list[Named] | None = None
    service_account_name: str = ""
    active_deadline_seconds: int | None = None
    node_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: list[Named] | None = None
    priority_class_name: str | None = None
    priority: int | None = None
    preemption_policy: str | None = None
    termination_grace_period_seconds: int | None = None
    node_selector: dict[str, str] | None = None
    affinity: Json | None = None
    tolerations: list[Json] | None = None
    topology_spread_constraints: list[Json] | None = None


class Waiting(Wire):
    reason: str = ""


class ContainerState(Wire):
    waiting: Waiting | None = None


class ContainerStatus(Wire):
    name: str = ""
    state: ContainerState | None = None
    container_id: str = field(default="", name="containerID")
    resources: Requirements | None = None
    allocated_resources: ResourceList | None = None


class PodStatus(Wire):
    phase: str = "Pending"
    qos_class: str = ""
    nominated_node_name: str = ""
    conditions: list[Condition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None


class PodObject(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Taint(Struct, frozen=True, omit_defaults=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class NodeStatus(Wire):
    capacity: ResourceList | None = None
    allocatable: ResourceList | None = None
    conditions: list[Condition] | None = None


class NodeObject(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ConfigMap(Object):
    data: dict[str, str] = {}


class PriorityClass(Object):
    value: int = 0
    preemption_policy: str = "PreemptLowerPriority"
    global_default: bool = False


class LimitRangeItem(Wire):
    type: str = ""
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}


class LimitRangeSpec(Wire):
    limits: list[LimitRangeItem] | None = None


class LimitRange(Object):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)

"""The LatencyObjective resource, and what the planner reads of the objects that it scales."""

from datetime import datetime
from enum import StrEnum

from msgspec import field

from sublet.model.durations import parse_duration
from sublet.model.objects import Condition, Object, Wire

KIND = "LatencyObjective"


class Mode(StrEnum):
    RECOMMEND = "Recommend"
    SCALE = "Scale"


class RequestSpec(Wire):
    service: str
    operation: str
    latency: str

    @property
    def key(self) -> tuple[str, str]:
        return self.service, self.operation

    @property
    def latency_ms(self) -> float:
        return parse_duration(self.latency) * 1000


class MicroserviceSpec(Wire):
    name: str
    max_replicas: int
    min_replicas: int = 1
    deployment: str = ""
    priority: tuple[str, ...] = ()  # operations, in the order that its proxy enforces

    @property
    def deployment_name(self) -> str:
        return self.deployment or self.name


class ObjectiveSpec(Wire):
    requests: tuple[RequestSpec, ...]
    microservices: tuple[MicroserviceSpec, ...] = ()
    mode: Mode = Mode.RECOMMEND
    percentile: float = 95
    scale_down_delay: str = "5m"


class RequestStatus(Wire):
    service: str
    operation: str
    rate: float
    predicted_ms: float  # with the replicas recommended
    floor_ms: float
    correction: float  # observed over predicted, smoothed
    observed_ms: float | None = None


class Sensitivity(Wire):
    """Milliseconds that a node going from idle to full would add."""

    cpu_ms: float
    memory_ms: float


class MicroserviceStatus(Wire):
    name: str
    recommended: int
    target_ms: float
    predicted_ms: float
    deployment: str = ""
    replicas: int | None = None
    fit_error: float | None = None
    note: str = ""
    sensitivity: Sensitivity | None = None
    surplus_since: datetime | None = None  # it has had more replicas than recommended ever since


class ObjectiveStatus(Wire):
    observed_generation: int = 0
    recommended: int | None = None
    last_scale_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    requests: tuple[RequestStatus, ...] = ()
    microservices: tuple[MicroserviceStatus, ...] = ()


class LatencyObjective(Object, kw_only=True):
    spec: ObjectiveSpec
    status: ObjectiveStatus = field(default_factory=ObjectiveStatus)


class _DeploymentSpec(Wire):
    replicas: int = 1


class _DeploymentStatus(Wire):
    ready_replicas: int = 0


class Deployment(Object, kw_only=True):
    spec: _DeploymentSpec
    status: _DeploymentStatus = field(default_factory=_DeploymentStatus)


class _ScaleTarget(Wire):
    kind: str
    name: str


class _AutoscalerSpec(Wire):
    scale_target_ref: _ScaleTarget


class Autoscaler(Object, kw_only=True):
    spec: _AutoscalerSpec

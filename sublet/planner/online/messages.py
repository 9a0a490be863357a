"""What the service asks of the planning process, and what it hears back."""

from msgspec import Struct

from sublet.model.objective import ObjectiveSpec, Sensitivity
from sublet.planner.plans.plan import Plan
from sublet.planner.settings import PlannerSettings


class Question(Struct, frozen=True):
    uid: str
    known_uids: list[str]  # what was learnt for any other objective can be forgotten
    namespace: str
    spec: ObjectiveSpec
    settings: PlannerSettings
    now: float
    ready: dict[str, int]  # replicas, by microservice
    fixed: dict[str, int]  # replicas that are not ours to change
    corrections: list[float]  # in the order of `spec.requests`
    utilisation: dict[str, tuple[float, float]]  # CPU and memory utilisation of the places last asked for


class Observation(Struct, frozen=True):
    observed_ms: float | None  # None with too few recent traces
    expected_ms: float  # by the models alone, with the replicas that are ready


class Advice(Struct, frozen=True, tag=True):
    plan: Plan
    observations: list[Observation]  # like `plan.requests`, in the order of `spec.requests`
    sensitivities: dict[str, Sensitivity]
    probes: dict[str, int]  # replicas with which to try a load below any seen, where that may lower the floor
    places: list[str]  # the nodes and pods that recent calls ran on


class NoAdvice(Struct, frozen=True, tag=True):
    cause: str

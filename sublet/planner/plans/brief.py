"""What a plan is asked to achieve, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

MAX_REPLICAS = 100_000
DEFAULT_HEADROOM = 0.05
DEFAULT_SURGE = 0.1
_FAR_BELOW = 0.8  # of the lowest load seen


@dataclass(frozen=True, slots=True)
class Bounds:
    fewest: int = 1
    most: int = MAX_REPLICAS


@dataclass(frozen=True, slots=True)
class Brief:
    objectives: Mapping[str, float]  # ms, by request type
    rates: Mapping[str, float] = field(default_factory=dict)  # by request type; the peak seen if left out
    bounds: Mapping[str, Bounds] = field(default_factory=dict)  # by microservice
    # The microservices behind a proxy that enforces priority, each with the order that it enforced while the
    # traces were taken. The planner chooses the order where that is empty.
    priorities: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    corrections: Mapping[str, float] = field(default_factory=dict)  # observed over predicted, by request type
    headroom: float = DEFAULT_HEADROOM  # the share of each objective kept back for the models' error
    surge: float = DEFAULT_SURGE  # the rise of every rate that the plan should bear


class MicroservicePlan(Struct, frozen=True, rename="camel"):
    name: str
    replicas: int
    rate: float
    load: float  # calls per second and replica
    loads_seen: tuple[float, float]
    extrapolated: bool  # its bounds force a load above those seen
    target_ms: float  # its share of the objectives, if replicas came in fractions
    predicted_ms: float
    fit_error: float | None
    missing: tuple[str, ...]
    priority: tuple[str, ...]  # request types, first served first; empty for first come, first served

    @property
    def note(self) -> str:
        notes = ["its load is above those seen, so its latency is a guess"] if self.extrapolated else []
        if 0 < self.load < _FAR_BELOW * self.loads_seen[0]:
            notes.append("its load is below those seen, so it may be faster than predicted")
        return "; ".join(notes + [f"the fit lacks {each}" for each in self.missing])


class RequestPlan(Struct, frozen=True, rename="camel"):
    name: str
    rate: float
    objective_ms: float
    predicted_ms: float
    floor_ms: float  # with every replica that is allowed and was seen to help
    floor_set_by: str
    problem: str | None  # why the objective cannot be met


class Plan(Struct, frozen=True, rename="camel"):
    percentile: float
    replicas: int
    met: bool
    requests: tuple[RequestPlan, ...]
    microservices: tuple[MicroservicePlan, ...]

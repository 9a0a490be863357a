"""What a plan is asked to achieve, and within which bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_REPLICAS = 100_000
DEFAULT_HEADROOM = 0.05
DEFAULT_SURGE = 0.1


@dataclass(frozen=True, slots=True)
class Bounds:
    fewest: int = 1
    most: int = MAX_REPLICAS


@dataclass(frozen=True, slots=True)
class Goals:
    objectives: Mapping[str, float]  # ms, by request type
    rates: Mapping[str, float] = field(default_factory=dict)  # by request type; the peak seen if left out
    bounds: Mapping[str, Bounds] = field(default_factory=dict)  # by microservice
    # The microservices behind a proxy that enforces priority, each with the order that it enforced while the
    # traces were taken. The planner chooses the order where that is empty.
    priorities: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    corrections: Mapping[str, float] = field(default_factory=dict)  # observed over predicted, by request type
    headroom: float = DEFAULT_HEADROOM  # the share of each objective kept back for the models' error
    surge: float = DEFAULT_SURGE  # the rise of every rate that the plan should bear

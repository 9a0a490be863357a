"""A plan: the replicas of each microservice, and the latencies that they bring."""

from msgspec import Struct

_FAR_BELOW = 0.8  # of the lowest load seen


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

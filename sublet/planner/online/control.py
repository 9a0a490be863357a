"""Decides what to do with a plan: quickly up, slowly down, and nothing when in doubt."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from sublet.model.durations import parse_duration
from sublet.model.objective import (
    LatencyObjective,
    MicroserviceSpec,
    MicroserviceStatus,
    Mode,
    ObjectiveStatus,
    RequestStatus,
)
from sublet.model.objects import Condition
from sublet.model.reasons import Reason
from sublet.planner.online.messages import Advice, NoAdvice, Observation
from sublet.planner.plans.plan import MicroservicePlan

_STEP_DOWN = 0.25  # of a Deployment's replicas, once per delay
_CORRECTION_GAIN = 0.3
_LEAST_CORRECTION, _MOST_CORRECTION = 0.8, 2.0
_SETTLING_WINDOWS = 2


class PlanReason(Reason):
    PLANNED = "Planned"
    MISSING_DATA = "MissingData"
    UNREACHABLE = "ObjectiveUnreachable"
    SCALING = "Scaling"
    RECOMMENDING = "Recommending"
    LEFT_ALONE = "DeploymentLeftAlone"
    SCALED_UP = "ScaledUp"
    SCALED_DOWN = "ScaledDown"
    INVALID_SETTINGS = "InvalidPlannerSettings"


@dataclass(frozen=True, slots=True)
class ScaleTarget:
    """A microservice that the objective names, and its Deployment."""

    spec: MicroserviceSpec
    replicas: int = 0
    ready: int = 0
    obstacle: str = ""  # why it is not ours to scale; empty if it is


@dataclass(frozen=True, slots=True)
class Decision:
    status: ObjectiveStatus
    scales: list[tuple[ScaleTarget, int]]


def corrections_of(objective: LatencyObjective) -> list[float]:
    known = {(each.service, each.operation): each.correction for each in objective.status.requests}
    return [known.get(each.key, 1.0) for each in objective.spec.requests]


def decide(
    objective: LatencyObjective,
    targets: Mapping[str, ScaleTarget],
    advice: Advice | NoAdvice,
    now: datetime,
    window_s: float,
) -> Decision:
    """All that a pass remembers of the last is in the status, so a new leader simply carries on."""
    before = replace(objective.status, observed_generation=objective.metadata.generation)
    scaling = _scaling_condition(objective, targets, now)
    if isinstance(advice, NoAdvice):
        planned = _condition(objective, "Planned", False, PlanReason.MISSING_DATA, advice.cause, now)
        held = tuple(replace(each, surplus_since=None) for each in before.microservices)
        return Decision(replace(before, conditions=(planned, scaling), microservices=held), [])

    calm_since = now - timedelta(seconds=_SETTLING_WINDOWS * window_s)
    settled = (before.last_scale_time or calm_since) <= calm_since and all(
        target.ready == target.replicas for target in targets.values()
    )
    plan = advice.plan
    seen = [
        (each.observed_ms, request.objective_ms)
        for each, request in zip(advice.observations, plan.requests, strict=True)
    ]
    slow = any(observed is not None and observed > limit for observed, limit in seen)
    may_shrink = plan.met and all(observed is not None and observed <= limit for observed, limit in seen)

    microservices, scales = [], []
    surplus = {each.name: each.surplus_since for each in before.microservices}
    delay = timedelta(seconds=parse_duration(objective.spec.scale_down_delay))
    for each in plan.microservices:
        target, since, wanted = targets.get(each.name), None, each.replicas
        if target and not target.obstacle:
            if slow and settled:
                wanted = max(wanted, min(advice.probes.get(each.name, 0), target.spec.max_replicas))
            if objective.spec.mode is Mode.SCALE:
                since = (surplus.get(each.name) or now) if may_shrink and wanted < target.replicas else None
                # The best effort at an unreachable objective is dear, so it is made only while users wait.
                if wanted > target.replicas and (plan.met or slow):
                    scales.append((target, wanted))
                elif since and now - since >= delay:
                    step = max(int(target.replicas * _STEP_DOWN), 1)
                    scales.append((target, max(wanted, target.replicas - step)))
                    since = None
        microservices.append(_microservice_status(each, wanted, target, advice, since))

    problems = [f"{each.name}: {each.problem}" for each in plan.requests if each.problem]
    problems += [f"no traced request reaches {name}" for name in targets if name not in advice.sensitivities]
    reason = PlanReason.PLANNED if plan.met else PlanReason.UNREACHABLE
    status = replace(
        before,
        recommended=sum(each.recommended for each in microservices),
        last_scale_time=now if scales else before.last_scale_time,
        conditions=(_condition(objective, "Planned", plan.met, reason, "; ".join(problems), now), scaling),
        requests=_request_statuses(objective, advice, settled),
        microservices=tuple(microservices),
    )
    return Decision(status, scales)


def _corrected(correction: float, observation: Observation) -> float:
    if not observation.observed_ms or not observation.expected_ms:
        return correction
    ratio = min(max(observation.observed_ms / observation.expected_ms, _LEAST_CORRECTION), _MOST_CORRECTION)
    return round(correction + _CORRECTION_GAIN * (ratio - correction), 3)


def _request_statuses(
    objective: LatencyObjective, advice: Advice, settled: bool
) -> tuple[RequestStatus, ...]:
    """Until a change of replicas has settled, what is observed is the old count's doing."""
    rows = zip(
        objective.spec.requests,
        advice.plan.requests,
        advice.observations,
        corrections_of(objective),
        strict=True,
    )
    return tuple(
        RequestStatus(
            service=spec.service,
            operation=spec.operation,
            rate=round(planned.rate, 2),
            predicted_ms=round(planned.predicted_ms, 1),
            floor_ms=round(planned.floor_ms, 1),
            correction=_corrected(correction, seen) if settled else correction,
            observed_ms=seen.observed_ms and round(seen.observed_ms, 1),
        )
        for spec, planned, seen, correction in rows
    )


def _microservice_status(
    planned: MicroservicePlan,
    wanted: int,
    target: ScaleTarget | None,
    advice: Advice,
    surplus_since: datetime | None,
) -> MicroserviceStatus:
    return MicroserviceStatus(
        name=planned.name,
        recommended=wanted,
        target_ms=round(planned.target_ms, 1),
        predicted_ms=round(planned.predicted_ms, 1),
        deployment=target.spec.deployment_name if target else "",
        replicas=target.replicas if target else None,
        fit_error=planned.fit_error and round(planned.fit_error, 2),
        note=planned.note,
        sensitivity=advice.sensitivities[planned.name],
        surplus_since=surplus_since,
    )


def _scaling_condition(
    objective: LatencyObjective, targets: Mapping[str, ScaleTarget], now: datetime
) -> Condition:
    if objective.spec.mode is not Mode.SCALE:
        return _condition(objective, "Scaling", False, PlanReason.RECOMMENDING, "set mode: Scale to act", now)
    obstacles = "; ".join(
        f"{each.spec.deployment_name} {each.obstacle}" for each in targets.values() if each.obstacle
    )
    reason = PlanReason.LEFT_ALONE if obstacles else PlanReason.SCALING
    return _condition(objective, "Scaling", not obstacles, reason, obstacles, now)


def _condition(
    objective: LatencyObjective, kind: str, holds: bool, reason: PlanReason, message: str, now: datetime
) -> Condition:
    same = (each for each in objective.status.conditions if (each.type, each.status) == (kind, str(holds)))
    since = next((each.last_transition_time for each in same), now)
    return Condition(
        type=kind, status=str(holds), reason=reason.value, message=message, last_transition_time=since
    )

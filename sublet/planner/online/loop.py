"""The leader's passes over the LatencyObjectives: read, ask, decide, act."""

import asyncio
import time
from collections.abc import Mapping
from datetime import UTC, datetime

import structlog
from prometheus_client import Histogram

from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError
from sublet.cluster.events import Events, Subject
from sublet.cluster.objectives import autoscaled_deployments, find_deployment, scale_deployment, write_status
from sublet.model.names import API_VERSION, NAMESPACE
from sublet.model.objective import KIND, Deployment, LatencyObjective, MicroserviceSpec, Mode
from sublet.model.policy.sections import CONFIG_MAP, LivePolicy
from sublet.model.store import Store
from sublet.planner.online.control import Decision, PlanReason, ScaleTarget, corrections_of, decide
from sublet.planner.online.messages import Advice, NoAdvice, Question
from sublet.planner.online.process import PlanningProcess
from sublet.planner.online.utilisation import NodeUtilisation
from sublet.planner.settings import PlannerSettings

log = structlog.get_logger()
PLANNING = Histogram(
    "sublet_planning_seconds", "Reading, fitting and planning for one objective", buckets=(0.1, 1, 5, 15, 60)
)
_IDLE_S = 1


class ObjectiveLoop:
    def __init__(
        self,
        api: Api,
        objectives: Store[LatencyObjective],
        policy: LivePolicy[PlannerSettings],
        utilisation: NodeUtilisation,
        events: Events,
    ) -> None:
        self._api, self._objectives, self._policy = api, objectives, policy
        self._utilisation, self._events = utilisation, events
        self._process = PlanningProcess()
        self._places: dict[str, list[str]] = {}  # by objective

    async def run(self) -> None:
        try:
            while True:
                started = time.monotonic()
                if problem := self._policy.problem:
                    subject = Subject("ConfigMap", CONFIG_MAP, NAMESPACE)
                    self._events.record(subject, PlanReason.INVALID_SETTINGS, problem, warning=True)
                for key in list(self._objectives):
                    try:
                        await self._pass(key)
                    except ApiError as error:
                        log.warning("objective not reconciled", objective=key, cause=str(error))
                self._places = {
                    key: places for key, places in self._places.items() if key in self._objectives
                }
                if self._objectives:
                    due = started + self._policy.scoped.cluster.interval_seconds
                    await asyncio.sleep(due - time.monotonic())
                else:
                    await self._process.stop()
                    await asyncio.sleep(_IDLE_S)
        finally:
            await self._process.stop()

    async def _pass(self, key: str) -> None:
        if (objective := self._objectives.get(key)) is None:
            return
        settings, targets = self._policy.scoped.cluster, await self._targets(objective)
        with PLANNING.time():
            advice = await self._process.ask(self._question(objective, targets, settings))
        if isinstance(advice, Advice):
            self._places[key] = advice.places
        elif self._policy.problem:
            advice = NoAdvice(f"{advice.cause}; {self._policy.problem}")
        # Planning takes time, in which the objective may have been edited, or switched to Recommend.
        latest = self._objectives.get(key)
        if latest and (latest.metadata.uid, latest.spec) == (objective.metadata.uid, objective.spec):
            now = datetime.fromtimestamp(int(time.time()), UTC)
            await self._act(latest, decide(latest, targets, advice, now, settings.window_seconds))

    async def _targets(self, objective: LatencyObjective) -> dict[str, ScaleTarget]:
        namespace, named = objective.metadata.namespace, objective.spec.microservices
        autoscalers = await autoscaled_deployments(self._api, namespace) if named else {}
        owners = {name: f"HorizontalPodAutoscaler {owner}" for name, owner in autoscalers.items()}
        for other in self._objectives.values():
            if (
                other.metadata.namespace == namespace
                and other.spec.mode is Mode.SCALE
                and _created(other) < _created(objective)
            ):
                owners |= {
                    each.deployment_name: f"{KIND} {other.metadata.name}" for each in other.spec.microservices
                }
        targets = {}
        for each in named:
            deployment = await find_deployment(self._api, namespace, each.deployment_name)
            targets[each.name] = _target(each, deployment, owners)
            owners.setdefault(each.deployment_name, f"the earlier entry {each.name}")
        return targets

    def _question(
        self, objective: LatencyObjective, targets: Mapping[str, ScaleTarget], settings: PlannerSettings
    ) -> Question:
        metadata, now = objective.metadata, time.time()
        return Question(
            uid=metadata.uid,
            known_uids=[each.metadata.uid for each in self._objectives.values()],
            namespace=metadata.namespace,
            spec=objective.spec,
            settings=settings,
            now=now,
            ready={name: each.ready for name, each in targets.items()},
            fixed={name: each.replicas for name, each in targets.items() if each.obstacle and each.replicas},
            corrections=corrections_of(objective),
            utilisation=self._utilisation.of_places(
                metadata.namespace, self._places.get(metadata.key, ()), now
            ),
        )

    async def _act(self, objective: LatencyObjective, decision: Decision) -> None:
        metadata = objective.metadata
        subject = Subject(KIND, metadata.name, metadata.namespace, metadata.uid, API_VERSION)
        demand = ", ".join(f"{each.operation} at {each.rate:g}/s" for each in decision.status.requests)
        for target, replicas in decision.scales:
            name = target.spec.deployment_name
            await scale_deployment(self._api, metadata.namespace, name, target.replicas, replicas)
            reason = PlanReason.SCALED_UP if replicas > target.replicas else PlanReason.SCALED_DOWN
            self._events.record(
                subject, reason, f"{name} from {target.replicas} to {replicas} replicas, for {demand}"
            )
        known = {each.reason for each in objective.status.conditions}
        for each in decision.status.conditions:
            if each.reason not in known:
                warning = each.status == "False" and each.reason != PlanReason.RECOMMENDING
                self._events.record(
                    subject, PlanReason(each.reason), each.message or each.type, warning=warning
                )
        if decision.status != objective.status:
            await write_status(self._api, objective, decision.status)


def _created(objective: LatencyObjective) -> tuple[str, str]:
    """Of two objectives that name one Deployment, the older scales it."""
    return str(objective.metadata.creation_timestamp), objective.metadata.name


def _target(spec: MicroserviceSpec, deployment: Deployment | None, owners: Mapping[str, str]) -> ScaleTarget:
    if deployment is None:
        return ScaleTarget(spec, obstacle="is not a Deployment of this namespace")
    replicas, ready = deployment.spec.replicas, deployment.status.ready_replicas
    if owner := owners.get(spec.deployment_name):
        return ScaleTarget(spec, replicas, ready, f"is scaled by {owner}")
    return ScaleTarget(spec, replicas, ready, "" if replicas else "was scaled to zero")

"""Carries out an uninstall. Each step reads what is left, so a run that was cut short is simply repeated."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

from sublet.capacity.survey import FIGURES
from sublet.cluster import installation
from sublet.cluster.api import Api
from sublet.cluster.capacity import publish_figures
from sublet.cluster.errors import NotFound
from sublet.cluster.eviction import Outcome, delete_pod, evict
from sublet.cluster.inspection import list_nodes, list_reports, list_templates, watch_unfinished_pods
from sublet.cluster.installation import AGENT, APP_LABEL, DAEMON_SET, DEPLOYMENT, OUR_NAMESPACE, Part
from sublet.cluster.loops import Loops
from sublet.cluster.pods import remove_gate
from sublet.model.errors import SubletError
from sublet.model.names import NAMESPACE, PUBLISHED_ANNOTATION, SERVICE
from sublet.model.pods import Pod
from sublet.model.report import Phase
from sublet.model.store import Store
from sublet.operations.concurrency import map_concurrently
from sublet.operations.phrases import counted, name_some
from sublet.operations.uninstall.plan import UninstallPlan, needs_sublet, plan_uninstall
from sublet.queues.tickets import GATE

Obstacles = Mapping[str, str]  # what is still waited for, and why

_PAUSE_SECONDS = 0.5
_REMINDER_SECONDS = 15
_NAMESPACE_SECONDS = 60


async def preview_uninstall(api: Api) -> UninstallPlan:
    """Changes nothing."""
    pods = Store[Pod]()
    await watch_unfinished_pods(api, pods).list_once(cached=True)
    return await _read_plan(api, pods, await installation.list_parts(api), cached=True)


async def _read_plan(api: Api, pods: Store[Pod], parts: list[Part], *, cached: bool) -> UninstallPlan:
    defined = {
        part.name: await installation.count_objects(api, part)
        for part in parts
        if part.name in installation.USERS_DEFINITIONS
    }
    nodes, templates = await _nodes_with_figures(api, cached=cached), await list_templates(api, cached=cached)
    return plan_uninstall(pods.values(), templates, nodes, parts, defined)


async def _nodes_with_figures(api: Api, *, cached: bool) -> set[str]:
    nodes = await list_nodes(api, cached=cached)
    return {node.name for node in nodes if PUBLISHED_ANNOTATION in node.annotations}


class Uninstaller:
    """With `force`, a wait that outlasts `timeout_seconds` is given up, and disruption budgets with it."""

    def __init__(self, api: Api, say: Callable[[str], None], timeout_seconds: float, *, force: bool) -> None:
        self._api, self._say, self._timeout_seconds, self._force = api, say, timeout_seconds, force
        self._pods = Store[Pod]()

    async def run(self) -> None:
        """It plans afresh, since the user may have taken long to agree."""
        watch, loops = watch_unfinished_pods(self._api, self._pods), Loops()
        await watch.list_once()
        loops.add("pods", watch.run)
        async with loops.running():
            parts = await installation.list_parts(self._api)
            await self._carry_out(await _read_plan(self._api, self._pods, parts, cached=False), parts)

    async def _carry_out(self, plan: UninstallPlan, parts: list[Part]) -> None:
        doomed = [part for part in parts if part.key in plan.delete and part.path != OUR_NAMESPACE]
        listed = {pod.uid for each in plan.drain if (pod := self._pods.get(each.pod))}
        nodes = set(plan.nodes)
        # Otherwise a template that names a tier's resources refills the nodes as they are drained.
        async with installation.refusing_tier_resources(self._api):
            self._say("Removing the webhooks, so that new pods are ordinary ones")
            await self._delete(part for part in doomed if part.kind.endswith("WebhookConfiguration"))
            self._say("Stopping the service and its scheduler")
            await self._stop(DEPLOYMENT, SERVICE)
            self._say(f"Draining {counted(len(listed), 'pod')}")
            if not await self._wait("pods to leave", lambda: self._drain(listed, nodes, evict)):
                await self._wait("deleted pods to stop", lambda: self._drain(listed, nodes, delete_pod))
            await self._withdraw_figures()
            self._say("Asking the agents to undo their cgroup values")
            await installation.ask_agents_to_restore(self._api)
            await self._wait("agents to finish", self._unrestored)
            # An agent that outlived the ConfigMap, and so the request, would start enforcing again.
            await self._stop(DAEMON_SET, AGENT)
            self._say("Deleting the roles, the definitions and the namespace")
            await self._delete(doomed)
            await self._withdraw_figures()  # a replica that runs outside the cluster could write until now
        await self._delete_namespace()

    async def _delete(self, parts: Iterable[Part]) -> None:
        for part in parts:
            await self._api.delete(part.path)

    async def _stop(self, workload: str, app: str) -> None:
        await self._api.delete(workload, {"propagationPolicy": "Background"})
        answering = {node.name for node in await list_nodes(self._api) if node.ready}

        async def running() -> Obstacles:
            return {pod.key: "still running" for pod in self._own_pods(app) if pod.node in answering}

        await self._wait(f"the pods of {app} to stop", running)

    def _own_pods(self, app: str) -> list[Pod]:
        return [p for p in self._pods.values() if p.namespace == NAMESPACE and p.labels.get(APP_LABEL) == app]

    async def _drain(
        self, listed: set[str], nodes: set[str], remove: Callable[[Api, Pod], Awaitable[Outcome]]
    ) -> Obstacles:
        leaving = {p.uid: p for p in self._pods.values() if p.uid in listed or needs_sublet(p, nodes)}
        gated = [pod for pod in self._pods.values() if GATE in pod.gates and pod.uid not in leaving]
        await map_concurrently(self._ungate, gated)
        asked = [pod for pod in leaving.values() if not pod.terminating]
        outcomes = await map_concurrently(lambda pod: remove(self._api, pod), asked)
        return {pod.key: "still terminating" for pod in leaving.values()} | {
            pod.key: "held by its disruption budget"
            for pod, outcome in zip(asked, outcomes, strict=True)
            if outcome is Outcome.BLOCKED
        }

    async def _ungate(self, pod: Pod) -> None:
        with contextlib.suppress(NotFound):
            await remove_gate(self._api, pod, GATE)

    async def _withdraw_figures(self) -> None:
        async def withdraw(node: str) -> None:
            with contextlib.suppress(NotFound):
                await publish_figures(self._api, node, dict.fromkeys(FIGURES))

        await map_concurrently(withdraw, await _nodes_with_figures(self._api, cached=False))

    async def _unrestored(self) -> Obstacles:
        reports = await list_reports(self._api, cached=False)
        nodes = {node.name for node in await list_nodes(self._api)}
        starting = {pod.node: "its agent has not reported" for pod in self._own_pods(AGENT) if pod.ready}
        return {node: why for node, why in starting.items() if node not in reports} | {
            node: "; ".join(status.problems) or f"{status.phase} as of {status.sampled_at:%F %T} UTC"
            for node, status in reports.items()
            if node in nodes and status.phase is not Phase.RESTORED
        }

    async def _delete_namespace(self) -> None:
        await self._api.delete(OUR_NAMESPACE)
        deadline = time.monotonic() + min(self._timeout_seconds, _NAMESPACE_SECONDS)
        while await installation.exists(self._api, OUR_NAMESPACE):
            if time.monotonic() > deadline:
                self._say(f"The namespace {NAMESPACE} is still terminating; Kubernetes will finish that")
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _wait(self, what: str, obstacles: Callable[[], Awaitable[Obstacles]]) -> bool:
        """False if it was given up."""
        started = reminded = time.monotonic()
        while True:
            asked = time.monotonic()
            if not (left := await obstacles()):
                return True
            now, named = time.monotonic(), name_some(f"{name} ({why})" for name, why in left.items())
            if now - started >= self._timeout_seconds:
                break
            if now - reminded >= _REMINDER_SECONDS:
                self._say(f"Waiting for {what}: {named}")
                reminded = now
            await asyncio.sleep(max(_PAUSE_SECONDS, now - asked))  # a large cluster is asked less often
        if not self._force:
            raise SubletError(
                f"stopped waiting for {what}: {named}. Deal with that and run `sublet uninstall` again, "
                "or add --force to go on regardless"
            )
        self._say(f"No longer waiting for {what}: {named}")
        return False

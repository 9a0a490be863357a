"""Reads the cluster once, and runs every check on it."""

import asyncio
import time
from collections.abc import Sequence

import msgspec

from sublet.capacity.breakdown import break_down
from sublet.capacity.inputs import Inputs, Report
from sublet.cluster import inspection
from sublet.cluster.admission import (
    REGISTRATIONS,
    Registration,
    watch_limit_ranges,
    watch_priority_classes,
    watch_profiles,
)
from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError, NotFound
from sublet.cluster.inspection import ManagedNode
from sublet.cluster.installation import OUR_NAMESPACE
from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.names import EXEMPT_NAMESPACES, SCHEDULER, SERVICE
from sublet.model.objects import LimitRange, Object, PodObject, PriorityClass
from sublet.model.pods import Pod, read_pod
from sublet.model.store import Store
from sublet.operations.doctor import nodes, policy, service, workloads
from sublet.operations.doctor.service import INSTALL
from sublet.operations.findings import Finding, Level
from sublet.operations.offer_inputs import inputs_of, read_policy_and_profiles
from sublet.queues.config import CONFIG_MAP

# What is said of a topic on which no check has found anything.
_ALL_CLEAR = {
    "priorities": "The tiers rank below ordinary pods",
    "policy": "The policy and the queues are valid",
    "rivals": "Nothing else publishes Mid or Batch resources",
    "admission": "No pod has missed admission",
    "limit ranges": "None refuses a Mid or Batch pod",
    "autoscalers": "None targets Utilization of a zero request",
}


async def examine(api: Api, namespace: str) -> list[Finding]:
    """The webhook is tried in `namespace`."""
    ours = await api.find(OUR_NAMESPACE, Object)
    if ours is None or ours.metadata.creation_timestamp is None:
        return [Finding("install", Level.BROKEN, "Sublet is not installed on this cluster", INSTALL)]
    installed_at = ours.metadata.creation_timestamp.timestamp()
    findings = await _examine_service(
        api, "default" if namespace in EXEMPT_NAMESPACES else namespace, installed_at
    )

    profiles, classes, limit_ranges = Store[ColocationProfile](), Store[PriorityClass](), Store[LimitRange]()
    try:
        await watch_profiles(api, profiles).list_once(cached=True)
    except NotFound:
        message = "The definition of ClusterColocationProfile is missing"
        findings.append(Finding("install", Level.BROKEN, message, INSTALL))
    managed = await inspection.list_managed_nodes(api)
    inputs = inputs_of(each.node for each in managed)
    state = inputs.state
    watches = (
        inspection.watch_namespaces(api, state.namespaces),
        # All of them: no selector finds the tier pods that missed admission, and so lack our labels.
        inspection.watch_unfinished_pods(api, state.pods),
        watch_priority_classes(api, classes),
        watch_limit_ranges(api, limit_ranges),
    )
    await asyncio.gather(read_policy_and_profiles(api, inputs), *(w.list_once(cached=True) for w in watches))
    templates = await inspection.list_templates(api)
    pods = [*state.pods.values(), *templates]

    findings += service.about_untried(state.pods.values(), time.time())
    findings += await _examine_nodes(api, inputs, managed, installed_at)
    findings += nodes.about_rivals(managed, templates)
    findings += policy.about_policy(inputs.policy.values())
    findings += policy.about_queues(await inspection.read_config_map(api, CONFIG_MAP))
    findings += service.about_priority_classes(classes)
    findings += workloads.about_admission(state, list(profiles.values()))
    findings += workloads.about_limit_ranges(limit_ranges.values(), pods)
    findings += workloads.about_autoscalers(await inspection.list_autoscalers(api), pods)
    raised = {finding.topic for finding in findings}
    return findings + [
        Finding(topic, Level.OK, text) for topic, text in _ALL_CLEAR.items() if topic not in raised
    ]


async def _examine_service(api: Api, namespace: str, installed_at: float) -> list[Finding]:
    outcome: Pod | ApiError
    try:
        admitted = await inspection.dry_run_pod(api, namespace, service.PROBE)
        outcome = read_pod(msgspec.json.decode(admitted, type=PodObject))
    except ApiError as error:
        outcome = error
    registrations = {path: await api.find(path, Registration) for path in REGISTRATIONS}
    leader, scheduler = await inspection.find_lease(api, SERVICE), await inspection.find_lease(api, SCHEDULER)
    now = time.time()
    # With a Lease the service has run before, so it is not just starting.
    if_down = Level.BROKEN if leader else service.outage_level(installed_at, now)
    return [
        *(
            Finding("webhook", Level.BROKEN, f"{path.split('/', 4)[-1]} is missing", INSTALL)
            for path, registration in registrations.items()
            if registration is None
        ),
        service.about_webhook(outcome, if_down),
        service.about_certificates(filter(None, registrations.values()), if_down, now),
        service.about_lease(service.LEADER, leader, if_down, now),
        service.about_lease(service.TIER_SCHEDULER, scheduler, service.outage_level(installed_at, now), now),
    ]


async def _examine_nodes(
    api: Api, inputs: Inputs, managed: Sequence[ManagedNode], installed_at: float
) -> list[Finding]:
    known = inputs.state.nodes
    reports = {name: status for name, status in (await inspection.list_reports(api)).items() if name in known}
    for name, status in reports.items():
        inputs.reports.put(name, Report.of(name, status))
    now = time.time()
    ready = [each for each in managed if each.node.ready]  # on a node that is down, the agent is not at fault
    breakdowns = break_down(inputs, [each.node for each in ready], now)
    expected_since = {
        each.node.name: max(installed_at, each.created_at)
        for each in ready
        if each.node.labels.get("kubernetes.io/os", "linux") == "linux"
    }
    return [
        *nodes.about_agents(breakdowns, expected_since, now),
        *nodes.about_kernels(reports),
        *nodes.about_forecasts(breakdowns, inputs.colocation.scoped.cluster.profile_period_seconds),
        *policy.about_overrides(breakdowns),
    ]

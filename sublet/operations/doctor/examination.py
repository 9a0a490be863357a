"""Reads the cluster once, and runs every check on it."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from sublet.capacity.breakdown import Breakdown, break_down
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
from sublet.cluster.capacity import PUBLISHED_ANNOTATION
from sublet.cluster.errors import ApiError, NotFound
from sublet.cluster.installation import OUR_NAMESPACE
from sublet.cluster.mirror import state_watches
from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.errors import SubletError
from sublet.model.names import EXEMPT_NAMESPACES, SCHEDULER, SERVICE
from sublet.model.objects import LimitRange, Object, PodObject, PriorityClass
from sublet.model.pods import Pod, read_pod
from sublet.model.policy.burst import BURST
from sublet.model.policy.colocation import COLOCATION
from sublet.model.policy.qos import QOS
from sublet.model.policy.sections import Section
from sublet.model.policy.thresholds import THRESHOLDS
from sublet.model.report import RESTORE_ANNOTATION
from sublet.model.state import ClusterState
from sublet.model.store import Store
from sublet.operations.doctor import nodes, service, workloads
from sublet.operations.doctor.service import INSTALL
from sublet.operations.findings import Finding, Level
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from sublet.queues.parser import parse_config

_SECTIONS: tuple[Section[Any], ...] = (COLOCATION, THRESHOLDS, QOS, BURST)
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

    state = ClusterState()
    profiles, classes, limit_ranges = Store[ColocationProfile](), Store[PriorityClass](), Store[LimitRange]()
    watches = (
        *(watch for watch in state_watches(api, state) if watch.store is not state.pods),
        inspection.watch_unfinished_pods(api, state.pods),
        watch_priority_classes(api, classes),
        watch_limit_ranges(api, limit_ranges),
    )
    try:
        await watch_profiles(api, profiles).list_once()
    except NotFound:
        findings.append(Finding("install", Level.BROKEN, "The profiles' definition is missing", INSTALL))
    await asyncio.gather(*(watch.list_once() for watch in watches))
    templates = await inspection.list_templates(api)
    pods = [*state.pods.values(), *templates]
    inputs = Inputs(state)
    findings += service.about_untried(state.pods.values(), time.time())
    findings += await _examine_nodes(api, inputs, templates, installed_at)
    findings += _about_policy(inputs, await inspection.read_config_map(api, CONFIG_MAP))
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
        admitted = await inspection.rehearse_pod(api, namespace, service.PROBE)
        outcome = read_pod(msgspec.json.decode(admitted, type=PodObject))
    except ApiError as error:
        outcome = error
    registrations = {path: await api.find(path, Registration) for path in REGISTRATIONS}
    leader, scheduler = await inspection.find_lease(api, SERVICE), await inspection.find_lease(api, SCHEDULER)
    now = time.time()
    if_down = (
        Level.BROKEN if leader else service.outage_level(installed_at, now)
    )  # a Lease: it has run before
    return [
        *(
            Finding("webhook", Level.BROKEN, f"{path.split('/', 4)[-1]} is missing", INSTALL)
            for path, registration in registrations.items()
            if registration is None
        ),
        service.about_webhook(outcome, if_down),
        service.about_certificates(filter(None, registrations.values()), if_down, now),
        service.about_lease("leader", leader, if_down, now),
        service.about_lease("scheduler", scheduler, service.outage_level(installed_at, now), now),
    ]


async def _examine_nodes(
    api: Api, inputs: Inputs, templates: Sequence[Pod], installed_at: float
) -> list[Finding]:
    known, histories = inputs.state.nodes, await inspection.list_node_histories(api)
    await asyncio.gather(*(w.list_once() for w in inputs.watches(api) if w.store is not inputs.reports))
    reports = {name: status for name, status in (await inspection.list_reports(api)).items() if name in known}
    for name, status in reports.items():
        inputs.reports.put(name, Report.of(name, status))
    now = time.time()
    # The agent of a node that is down is not what is broken.
    ready = [node for node in known.values() if node.ready and node.name in histories]
    breakdowns = break_down(inputs, ready, now)
    expected_since = {
        node.name: max(installed_at, histories[node.name].creation_timestamp.timestamp())
        for node in ready
        if node.labels.get("kubernetes.io/os", "linux") == "linux"
    }
    writers = {
        n.name: histories[n.name].managed_fields for n in ready if PUBLISHED_ANNOTATION in n.annotations
    }
    return [
        *nodes.about_agents(breakdowns, expected_since, now),
        *nodes.about_kernels(reports),
        *nodes.about_forecasts(breakdowns, inputs.colocation.scoped.cluster.profile_period_seconds),
        *nodes.about_rivals(writers, templates),
        *_about_overrides(breakdowns),
    ]


def _about_overrides(breakdowns: Sequence[Breakdown]) -> Iterator[Finding]:
    for problem, node in {each.problem: each.node for each in breakdowns if each.problem}.items():
        yield Finding("policy", Level.WARNING, f"On {node}, this setting is passed over: {problem}")


def _about_policy(inputs: Inputs, queues: Mapping[str, str]) -> Iterator[Finding]:
    for policy in inputs.policy.values():
        if RESTORE_ANNOTATION in (policy.metadata.annotations or {}):
            remedy = (
                f"run `sublet uninstall` again, or remove {RESTORE_ANNOTATION} from {policy.metadata.key}"
            )
            yield Finding(
                "policy", Level.BROKEN, "An unfinished uninstall has the agents standing down", remedy
            )
        for section in _SECTIONS:
            try:
                section.parse(policy.data.get(section.key, ""))
            except SubletError as error:
                yield Finding(
                    "policy", Level.BROKEN, str(error), "correct it; the last good settings are in force"
                )
    try:
        warnings = parse_config(text).warnings if (text := queues.get(CONFIG_KEY, "").strip()) else ()
    except SubletError as error:
        yield Finding("policy", Level.BROKEN, str(error), "correct it; the last good queues are in force")
    else:
        yield from (Finding("policy", Level.WARNING, warning) for warning in warnings)

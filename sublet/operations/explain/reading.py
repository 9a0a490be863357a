"""Reads what an explanation needs, and no more: one node's pods, or one tier's."""

import time
from collections.abc import Iterable

from sublet.cluster.api import Api
from sublet.cluster.errors import NotFound
from sublet.cluster.inspection import (
    Event,
    find_pod,
    get_node,
    list_bound_pods_of,
    list_nodes,
    list_pod_events,
    list_reports,
)
from sublet.cluster.reports import read_report
from sublet.cluster.state import read_state
from sublet.model.durations import format_duration
from sublet.model.errors import quoted
from sublet.model.pods import Pod, read_pod
from sublet.operations.explain.node import AGENT_LOG, NodeExplanation, explain_offers
from sublet.operations.explain.pending import Judge, about_room, roomiest
from sublet.operations.explain.pod import (
    PodExplanation,
    about_admission,
    about_events,
    about_evictions,
    about_place,
    about_scheduling,
    about_usage,
    state_of,
)
from sublet.operations.findings import Finding, Level
from sublet.operations.offer_inputs import read_nodes
from sublet.queues.snapshot import read_engine
from sublet.queues.tickets import GATE
from sublet.queues.views import place_of

_OLD_REPORT_SECONDS = 300


async def explain_node(api: Api, name: str) -> NodeExplanation:
    inputs, reports = await read_nodes(api, [await get_node(api, name)])
    return explain_offers(inputs, name, reports.get(name), time.time())


async def explain_pod(api: Api, namespace: str, name: str, judge: Judge) -> PodExplanation:
    written, events = await find_pod(api, namespace, name), await list_pod_events(api, namespace, name)
    if written is None:
        return await _explain_departure(api, namespace, name, events)
    pod = read_pod(written)
    findings = list(about_admission(pod))
    if pod.node:
        findings += await _about_bound_pod(api, pod)
    elif GATE in pod.gates:
        findings += await _about_queue(api, pod)
    elif not pod.finished:
        findings.append(about_scheduling(pod, written, time.time()))
        if pod.unschedulable and not pod.is_production:
            findings += await _about_room(api, pod, judge)
    said = {finding.reason for finding in findings}
    # By UID, since a StatefulSet's pod has the name of the one before it.
    own = [
        event for event in events if event.involved_object.get("uid") == pod.uid and event.reason not in said
    ]
    return PodExplanation(pod.key, state_of(pod), [*findings, *about_events(own, time.time())])


async def _explain_departure(api: Api, namespace: str, name: str, events: list[Event]) -> PodExplanation:
    findings = list(about_events(events, time.time()))
    if not findings:  # events expire, but a report keeps its node's last few evictions
        evictions = [each for status in (await list_reports(api)).values() for each in status.evictions]
        own = [each for each in evictions if (each.namespace, each.name) == (namespace, name)]
        findings = list(about_evictions(own, time.time()))
    if not findings:
        raise NotFound(
            f"there is no pod {quoted(name)} in the namespace {quoted(namespace)}, and no record that Sublet "
            "evicted one; check the name, and give its namespace with -n"
        )
    return PodExplanation(f"{namespace}/{name}", "gone", findings)


async def _about_bound_pod(api: Api, pod: Pod) -> Iterable[Finding]:
    status, now = await read_report(api, pod.node), time.time()
    if status is None:
        return [Finding("usage", Level.WARNING, f"No agent reports for {pod.node}", "run `sublet doctor`")]
    findings = [] if pod.finished else list(about_usage(pod, status))
    if (age := now - status.sampled_at.timestamp()) > _OLD_REPORT_SECONDS:
        message = f"The agent of {pod.node} last reported {format_duration(age)} ago"
        findings.append(Finding("usage", Level.WARNING, message, AGENT_LOG))
    return [*findings, *about_evictions([e for e in status.evictions if e.uid == pod.uid], now)]


async def _about_room(api: Api, pod: Pod, judge: Judge) -> Iterable[Finding]:
    nodes = await list_nodes(api)
    closest = roomiest(pod, nodes, await list_bound_pods_of(api, pod.tier))
    inputs, reports = await read_nodes(api, closest)
    return about_room(pod, len(nodes), inputs, reports, judge, time.time())


async def _about_queue(api: Api, pod: Pod) -> Iterable[Finding]:
    """A place in line depends on every queued pod, and room on every bound one."""
    place = place_of(await read_engine(api, await read_state(api)), pod, time.time())
    return [about_place(place)] if place else []

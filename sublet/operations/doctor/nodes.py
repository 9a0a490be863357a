"""The agents, what their kernels can do, and who else writes to the nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from sublet.capacity.breakdown import Breakdown
from sublet.capacity.standing import Standing
from sublet.capacity.survey import FIGURES
from sublet.cluster.inspection import FieldManager, ManagedNode
from sublet.model.durations import format_duration
from sublet.model.names import EXCLUDE_LABEL, NAMESPACE, PUBLISHED_ANNOTATION, SERVICE
from sublet.model.pods import Pod
from sublet.model.report import Phase, ReportStatus, Support
from sublet.operations.doctor.service import outage_level
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import cores, counted, cpu_and_memory, name_some

_AGENTS = f"kubectl -n {NAMESPACE} get pods -o wide -l app.kubernetes.io/name=sublet-agent"
_EXPLAIN = "sublet explain node/{node}"
_STANDINGS = {
    Standing.OPEN: (Level.OK, "Open to tier pods", ""),
    Standing.STALE: (Level.BROKEN, "Closed, because the agent has been silent{since}", _AGENTS),
    Standing.UNPROTECTED: (Level.BROKEN, "Closed, because the agent sets no limits", _EXPLAIN),
    Standing.HOT: (Level.WARNING, "Closed while hot", _EXPLAIN),
    Standing.COOLING: (Level.WARNING, "Closed for a while after an eviction", _EXPLAIN),
    Standing.OFF: (Level.OK, "Co-location is switched off", ""),
    Standing.UNMANAGED: (Level.OK, "Left to the operator, as co-location is switched off", ""),
}
_ESSENTIAL = ("tierCPU", "tierMemory", "cpuSuppression")
_RIVALS = ("koordlet", "koord-manager")
_NOT_RIVALS = (SERVICE, "kubelet")
_PROBLEMS_SHOWN = 10


def about_agents(
    breakdowns: Sequence[Breakdown], expected_since: Mapping[str, float], now: float
) -> Iterator[Finding]:
    """`expected_since` holds the nodes that should have an agent."""
    silent, by_standing = defaultdict(list), defaultdict(list)
    for each in breakdowns:
        if each.reported_at or each.standing is not Standing.UNMANAGED:
            by_standing[each.standing].append(each.node)
        elif each.node in expected_since:
            silent[outage_level(expected_since[each.node], now)].append(each.node)
    oldest = min((each.reported_at.timestamp() for each in breakdowns if each.reported_at), default=now)
    since = f" for up to {format_duration(now - oldest)}" if now - oldest > 60 else ""
    for standing, nodes in by_standing.items():
        level, message, remedy = _STANDINGS[standing]
        message = message.format(since=since)
        yield Finding("agents", level, f"{message}: {_nodes(nodes)}", remedy.format(node=min(nodes)))
    for level, nodes in silent.items():
        yield Finding("agents", level, f"No agent has reported yet: {_nodes(nodes)}", _AGENTS)
    if not by_standing and not silent:
        yield Finding("agents", Level.WARNING, "No ready Linux node is there to run one", "add a node")


def about_kernels(reports: Mapping[str, ReportStatus]) -> Iterator[Finding]:
    hosts, problems = defaultdict(list), defaultdict(list)
    for node, status in reports.items():
        if status.phase is Phase.RESTORED:  # the node is excluded, which is the remedy below
            continue
        lacking = tuple(
            sorted((n, f.cause) for n, f in status.features.items() if f.state is Support.UNSUPPORTED)
        )
        hosts[status.host, lacking].append(node)
        for problem in status.problems:
            problems[problem].append(node)
    for (host, lacking), nodes in hosts.items():
        optional = ", ".join(name for name, _ in lacking if name not in _ESSENTIAL)
        extras = f"; without the optional {optional}" if optional else ""
        yield Finding("kernel", Level.OK, f"{host} on {_nodes(nodes)}{extras}")
        for name, cause in lacking:
            if name in _ESSENTIAL:
                remedy = f"enable that cgroup controller, or label the node {EXCLUDE_LABEL}=true"
                yield Finding("kernel", Level.BROKEN, f"No {name} on {_nodes(nodes)}: {cause}", remedy)
    for problem, nodes in sorted(problems.items(), key=lambda item: -len(item[1]))[:_PROBLEMS_SHOWN]:
        yield Finding("agents", Level.WARNING, f"On {_nodes(nodes)}: {problem}")


def about_forecasts(breakdowns: Sequence[Breakdown], profile_period_seconds: float) -> Iterator[Finding]:
    reporting = [each for each in breakdowns if each.standing is Standing.OPEN]
    requested = sum(each.cpu.requested for each in reporting)
    if 2 * (unknown := sum(each.cpu.unknown_requests for each in reporting)) > requested:
        yield Finding(
            "forecast",
            Level.WARMING_UP,
            f"{cores(unknown)} of production's {cores(requested)} CPU have been watched for less than "
            f"{format_duration(profile_period_seconds)}, and none of that is offered to Mid yet",
            "wait, or shorten profilePeriod",
        )
    elif reporting:
        cpu = sum(each.cpu.reclaimable for each in reporting)
        memory = sum(each.memory.reclaimable for each in reporting)
        yield Finding("forecast", Level.OK, f"Reclaimable from production: {cpu_and_memory(cpu, memory)}")


def about_rivals(managed: Iterable[ManagedNode], templates: Iterable[Pod]) -> Iterator[Finding]:
    nodes = defaultdict(list)
    for each in managed:
        if each.node.ready and PUBLISHED_ANNOTATION in each.node.annotations:
            for manager in _rival_managers(each.managers):
                nodes[manager].append(each.node.name)
    for manager, written_to in nodes.items():
        message = f"{manager} also writes the Mid or Batch resources of {_nodes(written_to)}"
        yield Finding(
            "rivals", Level.BROKEN, message, "stop it: two publishers overwrite each other's offers"
        )
    for template in templates:
        if template.name in _RIVALS:
            message = f"{template.workload} is Koordinator's, and manages the same resources and cgroups"
            yield Finding("rivals", Level.BROKEN, message, "remove it; the two cannot share a node")


def _rival_managers(managers: Sequence[FieldManager]) -> Iterator[str]:
    """Those that have written a figure since we last wrote to the node."""
    ours = max(
        (each.time.timestamp() for each in managers if each.manager == SERVICE and each.time), default=0
    )
    for each in managers:
        is_later = each.time is not None and each.time.timestamp() >= ours
        if is_later and each.manager not in _NOT_RIVALS and any(map(each.wrote_capacity, FIGURES)):
            yield each.manager


def _nodes(names: Sequence[str]) -> str:
    return f"{counted(len(names), 'node')} ({name_some(names)})"

"""Why a node offers what it does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from sublet.capacity.breakdown import Breakdown, break_down
from sublet.capacity.inputs import Inputs
from sublet.capacity.offers import LimitingTerm
from sublet.capacity.standing import Standing
from sublet.model.durations import format_duration
from sublet.model.names import EXCLUDE_LABEL, RESTORE_ANNOTATION
from sublet.model.pods import Pod
from sublet.model.policy.colocation import ColocationPolicy, for_node
from sublet.model.quantity import approximate_bytes
from sublet.model.report import ReportStatus, SuppressionReport, Usage
from sublet.model.tiers import QoS
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import cores, cpu_and_memory, elapsed
from sublet.operations.totals import NodeTotals, totals_of

AGENT_LOG = "see its log: kubectl -n sublet-system logs POD, with the sublet-agent pod of that node"

_LIMITS = {
    LimitingTerm.UNUSED: (
        "what production leaves unused",
        "it grows as history builds up; a higher risk or midUnallocatedPercent also raises it",
    ),
    LimitingTerm.STATIC: (
        "the static share",
        "raise midStaticCPUReservedPercent or midStaticMemoryReservedPercent",
    ),
    LimitingTerm.IDLE: (
        "what is idle after Mid's claim",
        "cap Mid (midCPUThresholdPercent and so on) to leave more",
    ),
    LimitingTerm.CAP: ("the policy's cap", "raise the tier's CPUThresholdPercent or MemoryThresholdPercent"),
    LimitingTerm.CEILING: (
        "the room under the eviction ceiling",
        "see the watermarks in resource-threshold-config, or lower batchMemoryReservedPercent",
    ),
}

# From capacity down to the offers: the name, the field of `Terms`, and the meaning.
_TERMS = (
    ("capacity", "capacity", ""),
    ("system", "system", "used by the system, or reserved for it"),
    ("requested", "requested", "by production"),
    ("production", "production", "its recent usage, with an estimate for new pods"),
    ("forecast", "forecast", "its peak, by the {method} method"),
    ("reclaimable", "reclaimable", "requested - the larger of those two"),
    ("unallocated", "unallocated", "capacity - system - requested"),
    ("ceiling", "ceiling", "eviction brings the node back to this"),
    ("Mid wanted", "mid_wanted", "the policy's share of reclaimable and of unallocated"),
    ("Mid room", "mid_room", "ceiling - system - production's peak, less what is kept for Batch"),
    ("Mid cap", "mid.cap", "by policy"),
    ("Mid offer", "mid.offer", "the least of those three"),
    ("Mid published", "mid.published", "follows the offer in steps; never below bound"),
    ("Mid bound", "mid.bound", "requested by its pods"),
    ("idle", "idle", "under Batch's ceiling, after the system and production"),
    ("Mid claim", "mid_claim", "the most of what Mid is offered, holds and uses"),
    ("Batch cap", "batch.cap", "by policy"),
    ("Batch offer", "batch.offer", "idle - Mid claim, up to the cap"),
    ("Batch published", "batch.published", "follows the offer in steps; never below bound"),
    ("Batch bound", "batch.bound", "requested by its pods"),
)


class Term(NamedTuple):
    name: str
    cpu: str
    memory: str
    meaning: str


class LsPod(Struct, frozen=True, rename="camel"):
    pod: str
    requested: Usage
    used: Usage
    throttled_percent: int
    waiting_percent: int


class NodeExplanation(Struct, frozen=True, rename="camel"):
    breakdown: Breakdown
    totals: NodeTotals
    ls_used: Usage | None  # by production and Mid+LS together
    ls_pods: list[LsPod]  # the report names the busiest and the throttled
    findings: list[Finding]


def explain_offers(inputs: Inputs, name: str, status: ReportStatus | None, now: float) -> NodeExplanation:
    node = inputs.state.nodes[name]
    (breakdown,) = break_down(inputs, [node], now)
    policy = for_node(inputs.colocation.scoped, node)
    findings = [standing_finding(breakdown, status, policy, now)]
    if breakdown.standing in (Standing.OPEN, Standing.HOT, Standing.COOLING):
        findings += _about_offers(breakdown, policy)
    problems = (breakdown.problem, inputs.colocation.problem, *(status.problems if status else ()))
    findings += [Finding("problem", Level.WARNING, problem) for problem in dict.fromkeys(problems) if problem]
    if status:
        findings += _about_agent(status, now)
    return NodeExplanation(
        breakdown,
        totals_of(inputs, node, breakdown.standing),
        status.usage.production + status.usage.mid_ls if status else None,
        _ls_pods(inputs.state.pods_on(name), status) if status else [],
        findings,
    )


def _ls_pods(pods: Iterable[Pod], status: ReportStatus) -> list[LsPod]:
    """The busiest first."""
    by_uid = {pod.uid: pod for pod in pods if pod.qos is not QoS.BE}
    return [
        LsPod(
            pod.key,
            Usage(pod.cpu_milli, pod.memory_bytes),
            report.usage,
            report.throttled_percent,
            report.cpu_pressure_percent,
        )
        for report in sorted(status.pods, key=lambda report: -report.usage.cpu_milli)
        if (pod := by_uid.get(report.uid))
    ]


def standing_finding(
    breakdown: Breakdown, status: ReportStatus | None, policy: ColocationPolicy, now: float
) -> Finding:
    load = load_message(breakdown)
    age = elapsed(status.sampled_at.timestamp(), now) if status else ""
    level, remedy = Level.WARNING, ""
    match breakdown.standing:
        case Standing.OPEN:
            level, message = Level.OK, f"Open to tier pods; as of {age} ago, {load}"
        case Standing.HOT:
            cause = f" ({', '.join(status.hot)})" if status and status.hot else ""
            message = f"Closed, because it is hot{cause}: {load}"
            remedy = "it reopens when the load falls; if production alone is too much, move some of it"
        case Standing.COOLING:
            until = status.cooling_until.timestamp() if status and status.cooling_until else now
            message = f"Closed after an eviction, for another {elapsed(now, until)}"
            remedy = "it reopens by itself; evictCoolDownSeconds sets how soon"
        case Standing.STALE:
            limit = format_duration(policy.stale_seconds)
            level, message = Level.BROKEN, "Closed, because its report has gone"
            if status:
                message = f"Closed, because its report is {age} old, and one counts for {limit}"
            remedy = f"check the node's clock and its agent; {AGENT_LOG}"
        case Standing.UNPROTECTED:
            level, message = Level.BROKEN, "Closed, because its agent sets no limits on tier pods"
            remedy = f"check policies.tierLimits in resource-qos-config; {AGENT_LOG}"
        case Standing.OFF:
            message = "Closed, because co-location is switched off here"
            remedy = (
                f"check `enable` in colocation-config, the node's label {EXCLUDE_LABEL}, "
                f"and the policy's annotation {RESTORE_ANNOTATION}"
            )
        case Standing.UNMANAGED:
            cause = "no agent has reported for it" if policy.enable else "co-location is switched off"
            message = f"Sublet offers nothing here, because {cause}; any figures are its operator's"
            remedy = "`sublet doctor` checks the agents and the policy"
    return Finding("standing", level, message, remedy, breakdown.standing)


def load_message(breakdown: Breakdown) -> str:
    cpu, memory = breakdown.cpu, breakdown.memory
    load, ceiling = cpu_and_memory(cpu.load, memory.load), cpu_and_memory(cpu.ceiling, memory.ceiling)
    return f"its load is {load}, of at most {ceiling}"


def suppression_message(suppression: SuppressionReport) -> str:
    message = f"BE pods are held to {cores(suppression.be_limit_milli)} CPU between them"
    if suppression.threshold_percent:
        message += f", to keep the node under {suppression.threshold_percent:g}%"
    if suppression.asked_by:
        message += f" as {suppression.asked_by} asks"
    return message


def terms_of(breakdown: Breakdown) -> list[Term]:
    return [
        Term(
            name,
            cores(attrgetter(field)(breakdown.cpu)),
            approximate_bytes(attrgetter(field)(breakdown.memory)),
            meaning.format(method=breakdown.method),
        )
        for name, field, meaning in _TERMS
    ]


def _about_offers(breakdown: Breakdown, policy: ColocationPolicy) -> Iterator[Finding]:
    cpu, memory = breakdown.cpu, breakdown.memory
    for tier, own_cpu, own_memory in (("Mid", cpu.mid, memory.mid), ("Batch", cpu.batch, memory.batch)):
        offers = defaultdict(list)  # by the term that limits them
        offers[own_cpu.limited_by].append(f"{cores(own_cpu.offer)} CPU")
        offers[own_memory.limited_by].append(f"{approximate_bytes(own_memory.offer)} of memory")
        for limit, limited in offers.items():
            cause, remedy = _LIMITS[limit]
            message = f"The offer of {' and '.join(limited)} is limited by {cause}"
            yield Finding(tier, Level.OK, message, remedy, limit)
    if cpu.unknown_requests or memory.unknown_requests:
        unknown = cpu_and_memory(cpu.unknown_requests, memory.unknown_requests)
        yield Finding(
            "forecast",
            Level.WARMING_UP,
            f"{unknown} of requests count in full, as their "
            f"workloads have been watched for less than {format_duration(policy.profile_period_seconds)}",
            "wait, or shorten profilePeriod",
        )


def _about_agent(status: ReportStatus, now: float) -> Iterator[Finding]:
    if suppression := status.suppression:
        yield Finding(
            "suppression", Level.WARNING, suppression_message(suppression), reason=suppression.reason
        )
    for each in status.evictions:
        age = elapsed(each.at.timestamp(), now)
        message = f"{age} ago, {each.namespace}/{each.name} was {each.message}"
        yield Finding("eviction", Level.WARNING, message, reason=each.reason)

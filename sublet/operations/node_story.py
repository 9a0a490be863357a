"""Why a node offers what it does."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from sublet.capacity.breakdown import Breakdown, Terms, break_down
from sublet.capacity.inputs import Inputs
from sublet.capacity.offers import Limit
from sublet.capacity.standing import Standing
from sublet.model.durations import format_duration
from sublet.model.policy.colocation import ColocationPolicy, for_node
from sublet.model.quantity import approximate_bytes
from sublet.model.report import EXCLUDE_LABEL, RESTORE_ANNOTATION, NodeStatus, SuppressionReport, Usage
from sublet.model.tiers import QoS
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import both, cores
from sublet.operations.tenancy import Tenancy, tenancy_of

AGENT_LOG = "see its log: kubectl -n sublet-system logs POD, with the sublet-agent pod of that node"

_LIMITS = {
    Limit.UNUSED: (
        "what production leaves unused",
        "it grows as history builds up; a higher risk or midUnallocatedPercent also raises it",
    ),
    Limit.STATIC: ("the static share", "raise midStaticCPUReservedPercent or midStaticMemoryReservedPercent"),
    Limit.IDLE: (
        "what is idle after Mid's claim",
        "cap Mid (midCPUThresholdPercent and so on) to leave more",
    ),
    Limit.CAP: ("the policy's cap", "raise the tier's CPUThresholdPercent or MemoryThresholdPercent"),
    Limit.CEILING: (
        "the room under the eviction ceiling",
        "see the watermarks in resource-threshold-config, or lower batchMemoryReservedPercent",
    ),
}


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


class NodeStory(Struct, frozen=True, rename="camel"):
    breakdown: Breakdown
    tenancy: Tenancy
    ls_used: Usage | None  # by production and Mid+LS together
    ls_pods: list[LsPod]  # the report names the busiest and the throttled
    findings: list[Finding]


def tell_node(inputs: Inputs, name: str, status: NodeStatus | None, now: float) -> NodeStory:
    node = inputs.state.nodes[name]
    (breakdown,) = break_down(inputs, [node], now)
    policy, pods = (
        for_node(inputs.colocation.scoped, node),
        {pod.uid: pod for pod in inputs.state.pods_on(name)},
    )
    ls_pods = [
        LsPod(
            pod.key,
            Usage(pod.cpu_milli, pod.memory_bytes),
            r.usage,
            r.throttled_percent,
            r.cpu_pressure_percent,
        )
        for r in (status.pods if status else ())
        if (pod := pods.get(r.uid)) and pod.qos is not QoS.BE
    ]
    findings = [standing_finding(breakdown, status, policy, now)]
    if breakdown.standing in (Standing.OPEN, Standing.HOT, Standing.COOLING):
        findings += _about_offers(breakdown, policy)
    problems = (breakdown.problem, inputs.colocation.problem, *(status.problems if status else ()))
    findings += [Finding("problem", Level.WARNING, problem) for problem in dict.fromkeys(problems) if problem]
    if status:
        findings += _about_agent(status, now)
    return NodeStory(
        breakdown,
        tenancy_of(inputs, breakdown),
        status.usage.production + status.usage.mid_ls if status else None,
        sorted(ls_pods, key=lambda pod: -pod.used.cpu_milli),
        findings,
    )


def standing_finding(
    breakdown: Breakdown, status: NodeStatus | None, policy: ColocationPolicy, now: float
) -> Finding:
    cpu, memory = breakdown.cpu, breakdown.memory
    load = f"its load is {both(cpu.load, memory.load)}, of at most {both(cpu.ceiling, memory.ceiling)}"
    age = format_duration(round(now - status.sampled_at.timestamp())) if status else ""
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
            message = f"Closed after an eviction, for another {format_duration(max(round(until - now), 0))}"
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


def suppression_message(suppression: SuppressionReport) -> str:
    threshold = f", to keep the node under {suppression.threshold_percent:g}%" * bool(
        suppression.threshold_percent
    )
    asked = f" as {suppression.asked_by} asks" * bool(suppression.asked_by)
    return f"BE pods are held to {cores(suppression.be_limit_milli)} CPU between them{threshold}{asked}"


def terms_of(breakdown: Breakdown) -> list[Term]:
    """From capacity down to the offers."""
    cpu, memory = _amounts(breakdown.cpu), _amounts(breakdown.memory)
    meanings = {
        "capacity": "",
        "system": "used by the system, or reserved for it",
        "requested": "by production",
        "production": "its recent usage, with an estimate for new pods",
        "forecast": f"its peak, by the {breakdown.method} method",
        "reclaimable": "requested - the larger of those two",
        "unallocated": "capacity - system - requested",
        "ceiling": "eviction brings the node back to this",
        "Mid wanted": "the policy's share of reclaimable and of unallocated",
        "Mid room": "ceiling - system - production's peak, less what is kept for Batch",
        "Mid cap": "by policy",
        "Mid offer": "the least of those three",
        "Mid published": "follows the offer in steps; never below bound",
        "Mid bound": "requested by its pods",
        "idle": "under Batch's ceiling, after the system and production",
        "Mid claim": "the most of what Mid is offered, holds and uses",
        "Batch cap": "by policy",
        "Batch offer": "idle - Mid claim, up to the cap",
        "Batch published": "follows the offer in steps; never below bound",
        "Batch bound": "requested by its pods",
    }
    return [
        Term(name, cores(cpu[name]), approximate_bytes(memory[name]), text) for name, text in meanings.items()
    ]


def _amounts(terms: Terms) -> Mapping[str, int]:
    shared = ("capacity", "system", "requested", "production", "forecast", "reclaimable", "unallocated")
    amounts = {name: getattr(terms, name) for name in (*shared, "ceiling", "idle")}
    amounts |= {"Mid wanted": terms.mid_wanted, "Mid room": terms.mid_room, "Mid claim": terms.mid_claim}
    for tier, own in (("Mid", terms.mid), ("Batch", terms.batch)):
        amounts |= {f"{tier} {name}": getattr(own, name) for name in ("cap", "offer", "published", "bound")}
    return amounts


def _about_offers(breakdown: Breakdown, policy: ColocationPolicy) -> Iterator[Finding]:
    cpu, memory = breakdown.cpu, breakdown.memory
    for tier, pair in (("Mid", (cpu.mid, memory.mid)), ("Batch", (cpu.batch, memory.batch))):
        offers = (f"{cores(pair[0].offer)} CPU", f"{approximate_bytes(pair[1].offer)} of memory")
        for limit in dict.fromkeys(each.limited_by for each in pair):
            limited = " and ".join(
                o for o, each in zip(offers, pair, strict=True) if each.limited_by is limit
            )
            cause, remedy = _LIMITS[limit]
            yield Finding(tier, Level.OK, f"The offer of {limited} is limited by {cause}", remedy, limit)
    if cpu.unknown_requests or memory.unknown_requests:
        yield Finding(
            "forecast",
            Level.WARMING_UP,
            f"{both(cpu.unknown_requests, memory.unknown_requests)} of requests count in full, as their "
            f"workloads have been watched for less than {format_duration(policy.profile_period_seconds)}",
            "wait, or shorten profilePeriod",
        )


def _about_agent(status: NodeStatus, now: float) -> Iterator[Finding]:
    if suppression := status.suppression:
        yield Finding(
            "suppression", Level.WARNING, suppression_message(suppression), reason=suppression.reason
        )
    for each in status.evictions:
        age = format_duration(round(now - each.at.timestamp()))
        message = f"{age} ago, {each.namespace}/{each.name} was {each.message}"
        yield Finding("eviction", Level.WARNING, message, reason=each.reason)

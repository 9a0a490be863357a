"""Why a pod was translated, waits, is throttled or was evicted."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from sublet.cluster.inspection import Event
from sublet.model.names import EXEMPT_NAMESPACES, SCHEDULER_NAMES, SERVICE
from sublet.model.objects import PodObject, Requirements
from sublet.model.pods import Pod
from sublet.model.pressure import PressureReason
from sublet.model.record import AdmissionRecord, read_record
from sublet.model.report import EvictionReport, PodReport, ReportStatus, ThrottleCause
from sublet.model.tiers import QOS_LABEL, RESOURCES, TIER_LABEL, TRANSLATED_TIERS, JoinedBy, QoS, tier_of
from sublet.operations.explain.node import suppression_message
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import TIER_NAMES, cores, cpu_and_memory, elapsed
from sublet.queues.reasons import QueueReason
from sublet.queues.tickets import is_queued
from sublet.queues.views import Place

_HEALTHY_PERCENT = 5  # of its time, throttled or waiting for a CPU

_AFTER_EVICTION: Mapping[str, str] = {
    PressureReason.MEMORY: "request the memory that it really uses, or use a higher tier, which leaves later",
    PressureReason.LS_CPU: "production needed the CPU back; use koord-prod if it must not be moved",
    PressureReason.NODE_CPU: "raise cpuEvictThresholdPercent, or unset it so that BE pods only wait",
    PressureReason.BE_STARVED: "to let it wait instead, lower cpuEvictBESatisfactionLowerPercent",
    "OverMemoryLimit": "raise its memory limit",
    "Preempted": "a pod of higher priority needed its place; a higher tier is preempted later",
    QueueReason.PREEMPTED: "its queue was over its guarantee; raise that, or submit to another queue",
}
_WHILE_QUEUED = {
    QueueReason.IN_LINE: "if the line does not move, `sublet doctor` checks the leader",
    QueueReason.APPLICATION_STARTING: "wait, or give the queue another sort policy",
    QueueReason.ROOM_HELD: "it goes once that pod has started",
    QueueReason.NO_ROOM: "wait for pods to finish; `sublet nodes` shows what is offered",
    QueueReason.GANG_INCOMPLETE: "create the gang's other pods, or lower its minimum",
    QueueReason.RELEASE_REFUSED: "let Sublet's service account update this pod",
    QueueReason.OTHER_GATE: "ask whichever controller set that gate",
    QueueReason.EXCEEDS_LIMIT: "request less, or raise that limit",
    QueueReason.FITS_NO_NODE: "request less, or check its selectors; `sublet nodes` shows what is offered",
    QueueReason.DRIVER_FINISHED: "nothing is needed: it is about to be removed",
}


class PodExplanation(Struct, frozen=True):
    pod: str
    state: str
    findings: list[Finding]


def state_of(pod: Pod) -> str:
    phase = "Terminating" if pod.terminating else pod.phase
    return f"{TIER_NAMES[pod.tier]}+{pod.qos}, {phase}" + (f" on {pod.node}" if pod.node else "")


def missed_admission(pod: Pod) -> bool:
    return not pod.is_production and read_record(pod.annotations) is None


def about_admission(pod: Pod) -> Iterator[Finding]:
    record = read_record(pod.annotations)
    rule = record.rule if record else tier_of(pod.labels, pod.priority_class, pod.priority)[1]
    if pod.is_production:
        cause = "it names no lower tier"
        if pod.namespace in EXEMPT_NAMESPACES:
            cause = f"every pod in {pod.namespace} is"
        elif record and record.passed_over:
            cause = f"the probability of the colocation profile {', '.join(record.passed_over)} left it out"
        fate = "Sublet never translates, suppresses or evicts it"
        if is_queued(pod):
            fate = (
                "it is never translated or suppressed, but it is queued, and may be preempted for production"
            )
        message = f"It is production, because {cause}: {fate}"
        yield Finding("tier", Level.OK, message, reason=rule)
        return
    joined = {
        JoinedBy.PROFILE: f"the ClusterColocationProfile {', '.join(record.profiles if record else ())}",
        JoinedBy.CLASS_NAME: "its priorityClassName",
        JoinedBy.PRIORITY: f"its label {QOS_LABEL} and its priority of {pod.priority}",
    }.get(rule, f"its label {TIER_LABEL}")
    yield Finding("tier", Level.OK, f"It is in {pod.tier} because of {joined}", reason=rule)
    if record is None:
        message = "Sublet's webhook never saw it, so it runs as it was written"
        yield Finding("translation", Level.WARNING, message, "delete it, and let its controller replace it")
    elif pod.tier in TRANSLATED_TIERS:
        yield from _about_translation(pod, record)


def _about_translation(pod: Pod, record: AdmissionRecord) -> Iterator[Finding]:
    if not record.asked:
        yield Finding(
            "translation", Level.OK, "Its colocation profile keeps its resources as they were written"
        )
        return
    asked = "; ".join(f"{name}: {_spelt(requirements)}" for name, requirements in record.asked.items())
    if record.asked_for_pod:
        asked += f"; the pod: {_spelt(record.asked_for_pod)}"
    message = (
        f"It is charged {cpu_and_memory(pod.cpu_milli, pod.memory_bytes)} as "
        f"{' and '.join(RESOURCES[pod.tier])}, and its native requests are 0. As written, {asked}"
    )
    yield Finding("translation", Level.OK, message)
    if record.defaulted:
        message = f"It is charged a default for {' and '.join(record.defaulted)}, as it requested none"
        yield Finding("translation", Level.WARNING, message, "request what it uses")
    if record.injected_cpu_limit:
        message = f"Container {record.injected_cpu_limit} got a generous CPU limit, to keep the pod Burstable"
        yield Finding("translation", Level.OK, message)


def _spelt(requirements: Requirements) -> str:
    parts = (("requests", requirements.requests), ("limits", requirements.limits))
    spelt = [f"{kind} {' '.join(f'{k}={v}' for k, v in values.items())}" for kind, values in parts if values]
    return ", ".join(spelt) or "no resources"


def about_place(place: Place) -> Finding:
    if place.reason is None:
        return Finding("queue", Level.OK, f"It has just left the queue {place.queue}")
    where = f"number {place.position} of {place.waiting} in" if place.position else "out of line in"
    message = f"It is {where} the queue {place.queue}, as part of {place.application}: {place.message}"
    remedy = _WHILE_QUEUED.get(
        place.reason, "wait for pods to finish, or raise that limit; see `sublet queues`"
    )
    return Finding("queue", Level.WARNING, message, remedy, place.reason)


def about_scheduling(pod: Pod, written: PodObject, now: float) -> Finding:
    """Of a pod that has no node, and is not behind our gate."""
    if pod.gates:
        message = f"It waits behind the scheduling gate {', '.join(pod.gates)}, which is not Sublet's"
        return Finding("pending", Level.WARNING, message, "ask whichever controller set it")
    for condition in written.status.conditions or ():
        if condition.type == "PodScheduled" and condition.message and condition.reason != "SchedulingGated":
            message = f"{pod.scheduler} says: {condition.message}"
            return Finding("pending", Level.WARNING, message, reason=condition.reason)
    message = f"{pod.scheduler} has not tried it, {elapsed(pod.created_at, now)} after its creation"
    remedy = "`sublet doctor` checks it" if pod.scheduler in SCHEDULER_NAMES else "check that it runs"
    return Finding("pending", Level.WARNING, message, remedy)


def about_usage(pod: Pod, status: ReportStatus) -> Iterator[Finding]:
    report = next((each for each in status.pods if each.uid == pod.uid), None)
    if report is None:
        cause = (
            "it is neither throttled nor among the busiest" if pod.is_production else "it is not measured yet"
        )
        yield Finding("usage", Level.OK, f"The node's report leaves it out: {cause}")
        return
    used = cpu_and_memory(report.usage.cpu_milli, report.usage.memory_bytes)
    requested = cpu_and_memory(pod.cpu_milli, pod.memory_bytes)
    yield Finding("usage", Level.OK, f"It uses {used}, and requests {requested}")
    yield from _about_throttling(pod, report, status)


def _about_throttling(pod: Pod, report: PodReport, status: ReportStatus) -> Iterator[Finding]:
    limit = f" of {cores(report.cpu_limit_milli)} CPU" if report.cpu_limit_milli else ""
    throttled = f"It was throttled in {report.throttled_percent}% of its periods"
    if report.throttle_cause is ThrottleCause.SUPPRESSED:
        message = f"{throttled}, at its share{limit}"
        if status.suppression:
            message += f". {suppression_message(status.suppression)} ({status.suppression.reason})"
        remedy = "it lifts when LS pods have room again; work that cannot wait belongs in koord-mid as LS"
        yield Finding("throttling", Level.WARNING, message, remedy, ThrottleCause.SUPPRESSED)
    elif report.throttled_percent >= _HEALTHY_PERCENT:
        message, remedy = f"{throttled}, by its own limit{limit}", "raise its CPU limit"
        if pod.is_production:
            remedy += ", or let it burst (cpu-burst-config)"
        yield Finding("throttling", Level.WARNING, message, remedy, ThrottleCause.LIMIT)
    else:
        yield Finding("throttling", Level.OK, f"{throttled}; under {_HEALTHY_PERCENT}% is healthy")
    if report.cpu_pressure_percent >= _HEALTHY_PERCENT and not report.throttled_percent:
        message = f"It waited for a CPU {report.cpu_pressure_percent}% of the time"
        remedy = "BE pods get only idle CPU" if pod.qos is QoS.BE else "raise its CPU request"
        yield Finding(
            "waiting", Level.WARNING, message, f"{remedy}; `sublet explain node/{pod.node}` shows the load"
        )


def about_evictions(evictions: Sequence[EvictionReport], now: float) -> Iterator[Finding]:
    for each in evictions:
        message = f"{elapsed(each.at.timestamp(), now)} ago it was {each.message}"
        yield Finding("eviction", Level.WARNING, message, _AFTER_EVICTION.get(each.reason, ""), each.reason)


def about_events(events: Sequence[Event], now: float) -> Iterator[Finding]:
    """The latest decision of each reason: ours, a kubelet's eviction or a scheduler's preemption."""
    decisions = {
        event.reason: event
        for event in events
        if event.source.get("component", "").startswith(SERVICE) or event.reason in ("Evicted", "Preempted")
    }
    for reason, event in decisions.items():
        at = event.metadata.creation_timestamp
        message = f"{elapsed(at.timestamp() if at else now, now)} ago: {event.message}"
        level = Level.WARNING if event.type == "Warning" else Level.OK
        yield Finding("decision", level, message, _AFTER_EVICTION.get(reason, ""), reason)

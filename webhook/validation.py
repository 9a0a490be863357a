"""What is wrong with a pod, as it stands after every mutating webhook."""

from collections.abc import Iterator

from sublet.model.footprint import Footprint, footprint_of
from sublet.model.names import API_GROUP, SERVICE_USER
from sublet.model.objects import PodObject
from sublet.model.quantity import format_cpu
from sublet.model.resources import Amounts, Role
from sublet.model.tiers import (
    ALLOWED_QOS,
    CPU,
    QOS_BY_NAME,
    QOS_LABEL,
    RESOURCES,
    SUB_PRIORITY_LABEL,
    TIER_LABEL,
    TIER_OF_RESOURCE,
    TRANSLATED_TIERS,
    QoS,
    Tier,
    qos_of,
    tier_of,
)
from webhook.spelling import misspelt_labels, misspelt_resources

_NATIVE = RESOURCES[Tier.PROD]


def classes_of(pod: PodObject) -> tuple[Tier, QoS]:
    labels = pod.metadata.labels or {}
    tier = tier_of(labels, pod.spec.priority_class_name, pod.spec.priority)[0]
    return tier, qos_of(labels, tier)


def faults_as_written(pod: PodObject) -> Iterator[str]:
    """Mistakes of the pod's author."""
    labels, footprint = pod.metadata.labels or {}, footprint_of(pod.spec)
    tier, qos = classes_of(pod)
    if misspelt := [*misspelt_labels(labels), *misspelt_resources(pod.spec)]:
        yield from misspelt
        return
    asked = QOS_BY_NAME.get(labels.get(QOS_LABEL), qos)
    if asked is not qos:
        tiers = " or ".join(other for other in Tier if asked in ALLOWED_QOS[other])
        yield (
            f"a {tier} pod cannot be {asked}; set the label {QOS_LABEL} to "
            f"{' or '.join(ALLOWED_QOS[tier])}, or the label {TIER_LABEL} to {tiers}"
        )
    for name in footprint.requests:
        if (owner := TIER_OF_RESOURCE.get(name, tier)) is not tier:
            yield f"only a {owner} pod may ask for {name}; set priorityClassName: {owner}, or drop it"
    yield from _pinning_faults(qos, footprint)


def faults_of_translation(pod: PodObject) -> Iterator[str]:
    """What another webhook put back after our last turn."""
    tier, qos = classes_of(pod)
    if tier not in TRANSLATED_TIERS:
        return
    remedy = "it was changed after Sublet's webhook last saw it; make the other webhook's name sort earlier"
    for container in footprint_of(pod.spec).containers:
        held = [container.requests, container.limits] if qos is QoS.BE else [container.requests]
        if any(values.get(name) for values in held for name in _NATIVE):
            yield f"container {container.name} of a {tier} pod still asks for native cpu or memory: {remedy}"
    if not any(name in footprint_of(pod.spec).requests for name in RESOURCES[tier]):
        yield f"this {tier} pod asks for none of its tier's resources: {remedy}"


def faults_of_update(old: PodObject, new: PodObject, username: str) -> Iterator[str]:
    """Judges only what changed, so that a pod admitted under other rules can still be updated and deleted."""
    before, after = old.metadata.labels or {}, new.metadata.labels or {}
    for label in (TIER_LABEL, QOS_LABEL, SUB_PRIORITY_LABEL):
        if before.get(label) != after.get(label):
            kept = f"keep it {before[label]}" if label in before else "leave it out"
            yield f"the label {label} is fixed when a pod is created; {kept}, or create a new pod"
    if username != SERVICE_USER:
        before, after = old.metadata.annotations or {}, new.metadata.annotations or {}
        for key in before | after:
            if key.startswith(f"{API_GROUP}/") and before.get(key) != after.get(key):
                yield f"only Sublet writes the annotation {key}; leave it as it is"
    was, now = footprint_of(old.spec), footprint_of(new.spec)
    if was != now:
        tier, qos = classes_of(new)
        yield from _resize_faults(tier, was, now) if tier in TRANSLATED_TIERS else _pinning_faults(qos, now)


def _pinning_faults(qos: QoS, footprint: Footprint) -> Iterator[str]:
    if qos not in (QoS.LSE, QoS.LSR):
        return
    cpu_milli = footprint.requests.get(CPU, 0) - footprint.overhead.get(CPU, 0)
    if not cpu_milli or cpu_milli % 1000:
        yield (
            f"an {qos} pod gets whole CPUs, but this one asks for {format_cpu(cpu_milli)}; "
            f"make its requests add up to {cpu_milli // 1000 + 1}"
        )
    if not footprint.guaranteed:
        yield f"an {qos} pod must be Guaranteed; set every cpu and memory limit equal to its request"


def _resize_faults(tier: Tier, was: Footprint, now: Footprint) -> Iterator[str]:
    """Kubernetes resizes only native values, so the tier's ledger would never hear of more."""

    def grew(before: Amounts, after: Amounts, allowed: Amounts) -> bool:
        return any(
            after.get(native, 0) > max(before.get(native, 0), allowed.get(name, 0))
            for native, name in zip(_NATIVE, RESOURCES[tier], strict=True)
        )

    remedy = f"would escape the {tier} ledger; change the workload's template instead"
    for old, new in zip(was.containers, now.containers, strict=False):
        if new.role is not Role.INIT and grew(old.requests, new.requests, {}):
            yield f"raising the native requests of container {new.name} {remedy}"
        elif grew(old.limits, new.limits, new.limits):
            yield f"raising the limits of container {new.name} {remedy}"
    if grew(was.requests, now.requests, {}):
        yield f"raising the pod's native requests {remedy}"

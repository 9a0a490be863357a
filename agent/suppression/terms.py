"""The node's policy merged with its LS pods' annotations: the strictest wins, within set bounds."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent.annotations import annotations_of
from sublet.model.pods import Pod
from sublet.model.policy.thresholds import SuppressPolicy, Thresholds
from sublet.model.tiers import QoS

_KOORDINATOR_THRESHOLD_PERCENT = 65
_STRICTNESS = list(SuppressPolicy).index


@dataclass(frozen=True, slots=True)
class Terms:
    """How this node suppresses at present."""

    policy: SuppressPolicy
    threshold_percent: float | None
    asked_by: str  # the pod whose threshold won
    harm_percent: float | None  # None unless the node's own policy is adaptive, which no pod can end
    smooth_factor: float
    protect_seconds: float


def terms_of(node: Thresholds, pods: Iterable[Pod]) -> Terms:
    threshold, bounds = node.cpu_suppress_threshold_percent, node.pod_annotations
    own_policy = node.cpu_suppress_policy or (
        SuppressPolicy.CFS_QUOTA if threshold else SuppressPolicy.ADAPTIVE
    )
    adaptive = own_policy is SuppressPolicy.ADAPTIVE
    if threshold is None and not adaptive:
        threshold = _KOORDINATOR_THRESHOLD_PERCENT
    policy, asked_by = own_policy, ""
    smooth, protect = node.cpu_suppress_smooth_factor, node.cpu_suppress_protect_seconds
    for pod in pods if bounds.enable else ():
        if pod.qos is QoS.BE:
            continue
        asks = annotations_of(pod)
        policy = max(policy, asks.policy or policy, key=_STRICTNESS)
        smooth = min(smooth, max(asks.smooth_factor or 1, bounds.min_smooth_factor))
        protect = max(protect, min(asks.protect_seconds or 0, bounds.max_protect_seconds))
        asked = asks.threshold_percent
        if asked is None and asks.policy not in (None, SuppressPolicy.ADAPTIVE):
            asked = node.cpu_suppress_threshold_percent or _KOORDINATOR_THRESHOLD_PERCENT
        if asked is not None:
            asked = max(asked, bounds.min_suppress_threshold_percent)
            if threshold is None or asked < threshold:
                threshold, asked_by = asked, pod.key
    harm = node.cpu_suppress_harm_percent if adaptive else None
    return Terms(policy, threshold, asked_by, harm, smooth, protect)


def floor_milli(pod: Pod, node: Thresholds) -> int:
    """What a BE pod keeps however hard it is suppressed."""
    bounds = node.pod_annotations
    percent = min(annotations_of(pod).idle_percent or 0, bounds.max_idle_percent) if bounds.enable else 0
    return round(max(1000 * node.cpu_suppress_pod_min_cores, pod.cpu_milli * percent / 100))

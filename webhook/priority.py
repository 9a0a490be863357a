"""Keeping a pod's PriorityClass in agreement with its tier."""

from sublet.model.objects import Json
from sublet.model.tiers import KOORDINATOR_PRIORITIES, TIER_BY_NAME, Tier
from webhook.admission import Refusal
from webhook.rules import Rules


def set_priority_class(spec: Json, name: str, rules: Rules) -> None:
    """The API server works out the other two fields again afterwards, and refuses a mismatch."""
    named = rules.priority_classes.get(name)
    if named is None:
        raise Refusal(f"there is no PriorityClass {name}; create it, or apply Sublet's manifests again")
    spec.update(priorityClassName=name, priority=named.value, preemptionPolicy=named.preemption_policy)


def priority_suits(spec: Json, tier: Tier, rules: Rules) -> bool:
    """Whether the class that the pod has may stay."""
    name, priority = spec.get("priorityClassName"), spec.get("priority") or 0
    if name in TIER_BY_NAME:
        return bool(name == tier)
    if tier is Tier.PROD:
        named = rules.priority_classes.get(name or "")
        return bool(name) and not (named and named.global_default)
    # Anything else would let a tier pod rank with production, or above it.
    return priority < 0 or priority in KOORDINATOR_PRIORITIES[tier]

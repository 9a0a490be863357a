"""Who may displace whom."""

from collections.abc import Iterable

from sublet.model.pods import Pod
from sublet.model.tiers import Tier

_RANK = {tier: rank for rank, tier in enumerate(reversed(Tier))}


def may_displace(pod: Pod, victims: Iterable[Pod | None]) -> bool:
    """By tier, whatever the priorities say. None is a victim we do not know, which may be production."""
    return pod.is_production or all(
        victim is not None and _RANK[victim.tier] <= _RANK[pod.tier] for victim in victims
    )

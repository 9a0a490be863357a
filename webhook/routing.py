"""Which of the two schedulers places a pod."""

from sublet.model.footprint import Footprint
from sublet.model.names import DEFAULT_SCHEDULER, SCHEDULER, SCHEDULER_NAMES
from sublet.model.objects import Json
from sublet.model.tiers import TIER_OF_RESOURCE, Tier


def choose_scheduler(spec: Json, tier: Tier, footprint: Footprint) -> None:
    """Two schedulers race for what they share, so ours gets only the pods that need nothing else."""
    named = spec.get("schedulerName") or DEFAULT_SCHEDULER
    shares_with_production = (
        tier is Tier.PROD
        or footprint.has_host_ports
        or spec.get("resourceClaims")
        or not footprint.requests.keys() <= TIER_OF_RESOURCE.keys()
    )
    if shares_with_production and named in SCHEDULER_NAMES:
        spec["schedulerName"] = DEFAULT_SCHEDULER
    elif not shares_with_production and named == DEFAULT_SCHEDULER:
        spec["schedulerName"] = SCHEDULER

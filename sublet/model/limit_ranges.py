"""Where a namespace's LimitRanges and the tiers cannot both be satisfied."""

from collections.abc import Iterable, Iterator

from sublet.model.footprint import Footprint
from sublet.model.objects import LimitRange, LimitRangeItem
from sublet.model.quantity import milli
from sublet.model.resources import amount
from sublet.model.tiers import RESOURCES, Tier

_NATIVE = RESOURCES[Tier.PROD]


def conflicts(limit_ranges: Iterable[LimitRange]) -> Iterator[str]:
    """The rules that refuse a zero request, and so every Mid and Batch pod."""
    for name, limit in _limits(limit_ranges):
        for field, values in (("min", limit.min), ("maxLimitRequestRatio", limit.max_limit_request_ratio)):
            for resource in _NATIVE:
                if milli(values.get(resource)):
                    yield (
                        f"LimitRange {name} sets {field} {resource}: {values[resource]} per {limit.type}, "
                        f"which no Mid or Batch pod can satisfy, since its native requests are 0; "
                        f"remove that {field}, or use another namespace"
                    )


def excesses(limit_ranges: Iterable[LimitRange], tier: Tier, footprint: Footprint) -> Iterator[str]:
    """A `max` holds for the tier's resources too; the API server sees only their native zeros."""
    for name, limit in _limits(limit_ranges):
        holders = [(f"container {c.name}", c.requests, c.limits) for c in footprint.containers]
        if limit.type == "Pod":
            holders = [("the pod", footprint.requests, footprint.limits)]
        for native, resource in zip(_NATIVE, RESOURCES[tier], strict=True):
            most = amount(native, limit.max.get(native))
            for holder, requests, limits in holders:
                if most and max(requests.get(resource, 0), limits.get(resource, 0)) > most:
                    yield (
                        f"LimitRange {name} sets max {native}: {limit.max[native]} per {limit.type}, "
                        f"and {holder} asks for more; lower its request and limit"
                    )


def _limits(limit_ranges: Iterable[LimitRange]) -> Iterator[tuple[str, LimitRangeItem]]:
    for limit_range in limit_ranges:
        for limit in limit_range.spec.limits or ():
            if limit.type in ("Container", "Pod"):
                yield limit_range.metadata.key, limit

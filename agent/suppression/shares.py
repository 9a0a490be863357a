"""Dividing the BE pods' CPU among them."""

from collections.abc import Sequence
from dataclasses import dataclass

_DRIFT_TO_FAIR = 0.3  # how far a weight moves from what a pod uses to what its request entitles it to


@dataclass(frozen=True, slots=True)
class Demand:
    """What one BE pod uses and may have, in millicores."""

    uid: str
    used: int
    wants_more: bool  # it is being throttled, or is too new to tell
    request: int
    floor: int
    limit: int  # its own, or the whole node

    @property
    def least_use(self) -> int:
        """What it takes at its floor. An idle pod keeps its floor without being charged for it."""
        return min(self.floor, self.limit, self.floor if self.wants_more else self.used)


def apportion(total: float, demands: Sequence[Demand]) -> dict[str, int]:
    """In proportion to what each uses, between its floor and its limit. Floors win over the total."""
    weights = _weights(demands)
    scale = _scale_for(total, demands, weights)
    return {
        each.uid: min(max(int(scale * weight), each.floor), each.limit)
        for each, weight in zip(demands, weights, strict=True)
    }


def _scale_for(total: float, demands: Sequence[Demand], weights: Sequence[float]) -> float:
    """The multiple of the weights at which the pods use `total`.

    Their use grows with the scale along a line that bends wherever one leaves its floor or meets its limit.
    """
    bends = []
    for each, weight in zip(demands, weights, strict=True):
        bends += [(each.least_use / weight, weight), (each.limit / weight, -weight)]
    scale = slope = 0.0
    left = total - sum(each.least_use for each in demands)
    for bend, change in sorted(bends) if left > 0 else ():
        growth = slope * (bend - scale)
        if growth >= left:
            return scale + left / slope
        scale, slope, left = bend, slope + change, left - growth
    return scale


def _weights(demands: Sequence[Demand]) -> list[float]:
    """A throttled pod uses only what it is given, so usage alone would keep a newcomer at its floor."""
    wanting = [each for each in demands if each.wants_more]
    pooled = sum(max(each.used, 1) for each in wanting)
    requested = sum(max(each.request, each.floor) for each in wanting)
    weights = []
    for demand in demands:
        fair = pooled * max(demand.request, demand.floor) / requested if demand.wants_more else demand.used
        weights.append(max(demand.used + _DRIFT_TO_FAIR * (fair - demand.used), 1))
    return weights

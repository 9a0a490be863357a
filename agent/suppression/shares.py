"""Dividing the BE pods' CPU among them."""

from collections.abc import Sequence
from dataclasses import dataclass

_DRIFT_TO_FAIR = 0.3
_BISECTIONS = 24


@dataclass(frozen=True, slots=True)
class Demand:
    """Amounts are millicores."""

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
    bounds = [(c.least_use, c.limit, weight) for c, weight in zip(demands, _weights(demands), strict=True)]

    def shares(scale: float) -> list[float]:
        return [min(max(scale * weight, least), limit) for least, limit, weight in bounds]

    low, high = 0.0, total / min((weight for _, _, weight in bounds), default=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(shares(middle)) <= total else (low, middle)
    return {
        c.uid: min(max(int(share), c.floor), c.limit) for c, share in zip(demands, shares(low), strict=True)
    }


def _weights(demands: Sequence[Demand]) -> list[float]:
    """A throttled pod uses only what it is given, so usage alone would keep a newcomer at its floor."""
    wants_more = [demand for demand in demands if demand.wants_more]
    pooled, requested = (
        sum(max(c.used, 1) for c in wants_more),
        sum(max(c.request, c.floor) for c in wants_more),
    )
    weights = []
    for demand in demands:
        fair = pooled * max(demand.request, demand.floor) / requested if demand.wants_more else demand.used
        weights.append(max(demand.used + _DRIFT_TO_FAIR * (fair - demand.used), 1))
    return weights

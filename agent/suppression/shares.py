"""Dividing the BE pods' CPU among them."""

from collections.abc import Sequence
from dataclasses import dataclass

_DRIFT_TO_FAIR = 0.3
_BISECTIONS = 24


@dataclass(frozen=True, slots=True)
class Claim:
    """Amounts are milli-cores."""

    uid: str
    used: int
    hungry: bool  # it is being throttled, or is too new to tell
    request: int
    floor: int
    limit: int  # its own, or the whole node

    @property
    def least_use(self) -> int:
        """What it takes at its floor. An idle pod keeps its floor without being charged for it."""
        return min(self.floor, self.limit, self.floor if self.hungry else self.used)


def apportion(total: float, claims: Sequence[Claim]) -> dict[str, int]:
    """In proportion to what each uses, between its floor and its limit. Floors win over the total."""
    bounds = [(c.least_use, c.limit, weight) for c, weight in zip(claims, _weights(claims), strict=True)]

    def shares(scale: float) -> list[float]:
        return [min(max(scale * weight, least), limit) for least, limit, weight in bounds]

    low, high = 0.0, total / min((weight for _, _, weight in bounds), default=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(shares(middle)) <= total else (low, middle)
    return {
        c.uid: min(max(int(share), c.floor), c.limit) for c, share in zip(claims, shares(low), strict=True)
    }


def _weights(claims: Sequence[Claim]) -> list[float]:
    """A throttled pod uses only what it is given, so usage alone would keep a newcomer at its floor."""
    hungry = [claim for claim in claims if claim.hungry]
    pooled, requested = sum(max(c.used, 1) for c in hungry), sum(max(c.request, c.floor) for c in hungry)
    weights = []
    for claim in claims:
        fair = pooled * max(claim.request, claim.floor) / requested if claim.hungry else claim.used
        weights.append(max(claim.used + _DRIFT_TO_FAIR * (fair - claim.used), 1))
    return weights

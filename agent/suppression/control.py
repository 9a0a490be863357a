"""How much CPU the BE pods may have together. Cut at once, give back by steps. Amounts are millicores."""

from msgspec import Struct
from msgspec.structs import replace

from agent.suppression.terms import Terms

STEP_SECONDS = 0.25
_DEAD_BAND = 0.02  # of the node; each write of a quota also refills it, so small changes do harm
_UNUSED_SECONDS = 3  # a cap that the BE pods have not come near for this long is lifted
_SMALLEST_QUOTA = 10

_HARM_HOLD_SECONDS = 5
_PROBE_CUTS = 2
_PROBE_RELIEF = 0.75  # those cuts have helped if they leave at most this share of the harm
_TOLERANCE_MARGIN = 1.5
_TOLERANCE_HALF_LIFE_SECONDS = 600


class Cap(Struct, frozen=True):
    """The limit on all BE pods together, and the times that say when it may rise or go."""

    limit: float
    tight_at: float  # the last time that there was nothing to give back
    raised_at: float
    used_at: float  # the last time that the BE pods came near it


def follow_threshold(
    cap: Cap | None, budget: float, be: float, capacity: int, terms: Terms, now: float
) -> Cap | None:
    """`budget` is the threshold less all other usage, so `be - budget` is how far the node is over it."""
    budget, band = max(budget, 0), _DEAD_BAND * capacity
    if cap is None:
        return Cap(budget, now, now, now) if be > budget else None
    if budget < cap.limit - band or budget == 0:
        return replace(cap, limit=budget, tight_at=now, used_at=now)
    if budget <= cap.limit + band:
        cap = replace(cap, tight_at=now)
    return _given_back(cap, budget, be, terms.smooth_factor, terms.protect_seconds, now)


def _given_back(
    cap: Cap, room: float, be: float, share: float, quiet_seconds: float, now: float
) -> Cap | None:
    """After a quiet time, the cap rises by `share` of the way to `room` at each step."""
    if be >= max(cap.limit, _SMALLEST_QUOTA) / 2:
        cap = replace(cap, used_at=now)
    elif now - cap.used_at >= _UNUSED_SECONDS:
        return None
    if now > cap.tight_at and now - cap.tight_at >= quiet_seconds and now - cap.raised_at >= STEP_SECONDS:
        return replace(cap, limit=cap.limit + share * (room - cap.limit), raised_at=now)
    return cap


class Backoff(Struct, frozen=True):
    """What the adaptive policy remembers from one reading to the next."""

    cap: Cap | None = None
    suspected: bool = False  # the reading before this one showed harm
    cuts: int = 0  # since it was last checked that they help
    harm_before: float = 0  # at the first of them
    tolerated: float = 0  # harm that was found not to be the BE pods' doing
    tolerated_at: float = 0


def follow_harm(
    state: Backoff, harm_percent: float, be: float, capacity: int, terms: Terms, now: float
) -> Backoff:
    """Halve the BE pods while LS pods wait for CPU, and let go if that turns out not to help.

    LS pods also wait for one another. Starving BE work for that would cost much and gain nothing.
    """
    assert terms.harm_percent is not None
    tolerated = state.tolerated * 0.5 ** ((now - state.tolerated_at) / _TOLERANCE_HALF_LIFE_SECONDS)
    if harm_percent <= max(terms.harm_percent, tolerated):
        quiet_seconds = max(terms.protect_seconds, _HARM_HOLD_SECONDS)
        cap = state.cap and _given_back(state.cap, capacity, be, terms.smooth_factor, quiet_seconds, now)
        lifted = cap is None or cap.limit >= (1 - _DEAD_BAND) * capacity
        return replace(state, cap=None if lifted else cap, suspected=False, cuts=0)
    if state.cap is None and (not state.suspected or be < _DEAD_BAND * capacity):
        return replace(state, suspected=True)
    if state.cuts >= _PROBE_CUTS and harm_percent > _PROBE_RELIEF * state.harm_before:
        return Backoff(tolerated=_TOLERANCE_MARGIN * harm_percent, tolerated_at=now)
    limit = min(be, state.cap.limit if state.cap else be) / 2
    cuts = state.cuts % _PROBE_CUTS
    before = state.harm_before if cuts else harm_percent
    return replace(state, cap=Cap(limit, now, now, now), cuts=cuts + 1, harm_before=before)

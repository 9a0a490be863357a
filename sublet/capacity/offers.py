"""How much each node offers to Mid and to Batch, term by term. Every array is (nodes, 2)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sublet.model.arrays import Floats, Rows
from sublet.model.policy.colocation import CalculatePolicy, ColocationPolicy, MidMode
from sublet.model.policy.thresholds import Thresholds
from sublet.model.pressure import ceiling
from sublet.model.reasons import Reason

_WHOLE_NODE = 1_000_000


class LimitingTerm(Reason):
    """The term that keeps an offer from being larger."""

    UNUSED = "UnusedByProduction"
    STATIC = "StaticShare"
    IDLE = "IdleAfterMid"
    CAP = "PolicyCap"
    CEILING = "EvictionCeiling"


LIMITING_TERMS = tuple(LimitingTerm)


class OfferRules(NamedTuple):
    """A policy as shares of a node's capacity and as switches (0 or 1): (2,) for all nodes, or (nodes, 2)."""

    mid_ceiling: Floats  # for the system, production and Mid together
    batch_ceiling: Floats  # for those and Batch
    reclaimable: Floats
    unallocated: Floats
    is_static: Floats
    static: Floats
    mid_share: Floats  # of the room under its ceiling
    mid_cap: Floats
    batch_cap: Floats
    charges_usage: Floats
    charges_requests: Floats


@lru_cache(maxsize=1024)
def rules_of(policy: ColocationPolicy, thresholds: Thresholds) -> OfferRules:
    """The ceilings come from the eviction rule, so nothing is offered that it would take straight back."""
    evicts_to = ceiling(_WHOLE_NODE, _WHOLE_NODE, thresholds)
    mid_ceiling = np.array([evicts_to.ls_cpu_milli, evicts_to.memory_bytes]) / _WHOLE_NODE
    batch_ceiling = np.array([evicts_to.cpu_milli, evicts_to.memory_bytes]) / _WHOLE_NODE
    if thresholds.cpu_lower_percent is None:  # BE pods then only wait for CPU, so it may be oversold
        batch_ceiling[0] = np.inf
    hot = _shares(policy.usage_thresholds.cpu or np.inf, policy.usage_thresholds.memory or np.inf)
    reclaim = _shares(policy.cpu_reclaim_threshold_percent, policy.memory_reclaim_threshold_percent)
    charges = (policy.cpu_calculate_policy, policy.memory_calculate_policy)
    mode = policy.mid_reclaim_mode
    # Batch has the CPU above Mid's ceiling to itself. Memory has one ceiling, and Mid would take all of it.
    for_batch = _shares(0, policy.batch_memory_reserved_percent * (mode is not MidMode.STATIC))
    return OfferRules(
        mid_ceiling=np.minimum(mid_ceiling, hot),
        batch_ceiling=np.minimum(np.minimum(batch_ceiling, hot), reclaim),
        reclaimable=np.full(2, policy.mid_reclaimable_percent / 100 * (mode is MidMode.DYNAMIC)),
        unallocated=np.full(2, policy.mid_unallocated_percent / 100 * (mode is not MidMode.STATIC)),
        is_static=np.full(2, float(mode is MidMode.STATIC)),
        static=_shares(policy.mid_static_cpu_reserved_percent, policy.mid_static_memory_reserved_percent),
        mid_share=1 - for_batch,
        mid_cap=_shares(policy.mid_cpu_threshold_percent, policy.mid_memory_threshold_percent),
        batch_cap=_shares(policy.batch_cpu_threshold_percent, policy.batch_memory_threshold_percent),
        charges_usage=np.array([float(each is not CalculatePolicy.REQUEST) for each in charges]),
        charges_requests=np.array([float(each is not CalculatePolicy.USAGE) for each in charges]),
    )


def _shares(cpu_percent: float, memory_percent: float) -> Floats:
    return np.array([cpu_percent / 100, memory_percent / 100])


class Loads(NamedTuple):
    """Batch's own load is no input, and Mid's is an input only to Batch: no tier shrinks its own offer."""

    capacity: Floats
    system: Floats  # the larger of what the system uses and what is reserved for it
    requested: Floats  # by production
    forecast: Floats  # production's peak
    production: Floats  # its usage now, with an estimate for pods that are not yet measured
    mid_bound: Floats
    mid_used: Floats


class Offers(NamedTuple):
    mid: Floats
    batch: Floats
    reclaimable: Floats
    unallocated: Floats
    mid_wanted: Floats  # the two above by their ratios, or the static share
    mid_cap: Floats
    mid_room: Floats  # under the ceiling, with production at its forecast, less what is kept for Batch
    idle: Floats  # under Batch's ceiling, now
    mid_claim: Floats  # the largest of what Mid is offered, holds and uses
    batch_cap: Floats


def compute_offers(loads: Loads, rules: OfferRules) -> Offers:
    capacity = loads.capacity
    peak = np.maximum(loads.forecast, loads.production)
    reclaimable = np.maximum(loads.requested - peak, 0)
    unallocated = np.maximum(capacity - loads.system - loads.requested, 0)
    wanted = reclaimable * rules.reclaimable + unallocated * rules.unallocated
    wanted += capacity * (rules.static * rules.is_static)
    mid_cap = capacity * rules.mid_cap
    # A static share is the operator's own forecast, so only usage that is already there holds it back.
    expected = np.where(rules.is_static, loads.production, peak)
    mid_room = np.maximum(capacity * rules.mid_ceiling - loads.system - expected, 0) * rules.mid_share
    mid = np.floor(np.minimum(np.minimum(wanted, mid_cap), mid_room))

    charged = np.maximum(loads.production * rules.charges_usage, loads.requested * rules.charges_requests)
    idle = np.maximum(capacity * rules.batch_ceiling - loads.system - charged, 0)
    mid_claim = np.maximum(np.maximum(mid, loads.mid_bound), loads.mid_used)
    batch_cap = capacity * rules.batch_cap
    batch = np.floor(np.minimum(np.maximum(idle - mid_claim, 0), batch_cap))
    return Offers(mid, batch, reclaimable, unallocated, wanted, mid_cap, mid_room, idle, mid_claim, batch_cap)


def limiting_terms(offers: Offers, rules: OfferRules) -> tuple[Rows, Rows]:
    """For Mid and for Batch, the place in `LIMITING_TERMS` of the term that limits each offer."""
    index = LIMITING_TERMS.index
    mid = np.select(
        [offers.mid_wanted <= np.minimum(offers.mid_cap, offers.mid_room), offers.mid_cap <= offers.mid_room],
        [
            np.where(rules.is_static, index(LimitingTerm.STATIC), index(LimitingTerm.UNUSED)),
            index(LimitingTerm.CAP),
        ],
        index(LimitingTerm.CEILING),
    )
    capped = offers.batch_cap < offers.idle - offers.mid_claim
    return mid, np.where(capped, index(LimitingTerm.CAP), index(LimitingTerm.IDLE))

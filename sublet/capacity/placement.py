"""Where a pod's load fits. Amounts are (nodes, 2); a day is (nodes, SLOTS, 2)."""

import numpy as np

from sublet.model.arrays import Floats, Mask
from sublet.model.tiers import TIER_SLOT_SHARE


def overloaded(headroom: Floats, incoming: Floats) -> Mask:
    """Whether the pod's expected load would carry each node past its ceiling."""
    over: Mask = (headroom[:, 0] < incoming[0]) | (headroom[:, 1] < incoming[1])
    return over


def out_of_tier_slots(pods: Floats, slots: Floats) -> Mask:
    """Whether only production's pod slots are left."""
    return pods >= slots * TIER_SLOT_SHARE


def node_days(production: Floats, mid: Floats, forecast: Floats, system: Floats) -> Floats:
    """Each node's expected day, from the summed shapes of its production pods and of its Mid pods.

    Production's day is lifted until it peaks at the forecast: the shape says when, the forecast how high.
    """
    lift = np.maximum(forecast - production.max(axis=1), 0)
    day: Floats = production + mid + (lift + system)[:, None]
    return day


def placement_scores(days: Floats, incoming: Floats, capacity: Floats) -> Floats:
    """From 0 to 1: the share of each node left at its busiest moment, with the `incoming` day added.

    Workloads that peak together raise that moment twice over, and so score lower side by side.
    """
    peak = (days + incoming).max(axis=1) / capacity
    cpu, memory = peak[:, 0], peak[:, 1]
    # Mostly the scarcer resource, since that is the one that makes a node hot.
    scores: Floats = 1 - (2 * np.maximum(cpu, memory) + cpu + memory) / 4
    return np.maximum(scores, 0)

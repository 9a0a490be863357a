"""Which figures are worth writing to a Node, and when. Arrays are (nodes, figures), for any figures.

The kubelet fails a pod that does not fit the published figure, at its start or at the kubelet's restart.
So a figure never goes below what is bound, and it falls only after `/filter` has held new pods off.
"""

import numpy as np

from sublet.model.arrays import Floats, Mask

_SMALLEST_STEP = 0.01  # of the node's capacity


def target_figures(offer: Floats, bound: Floats, closed: Mask) -> Floats:
    """A closed node gets exactly what is bound, so that the scheduler skips it without asking us."""
    return np.where(closed, bound, np.maximum(offer, bound))


def real_changes(
    published: Floats,
    offer: Floats,
    bound: Floats,
    closed: Mask,
    capacity: Floats,
    threshold: Floats | float,
) -> tuple[Mask, Mask]:
    """The drops and the rises that are more than noise. `/filter` holds pods to the offer in any case."""
    gap = target_figures(offer, bound, closed) - published
    noise = np.maximum(published * threshold, capacity * _SMALLEST_STEP)
    drops = (gap < -noise) | (closed & (gap < 0))
    # On a nearly full ledger a small rise is most of the room that there is, as when a node reopens.
    room_noise = np.maximum((published - bound) * threshold, capacity * _SMALLEST_STEP)
    return drops, (gap > room_noise) | (published < bound)


def next_figures(
    published: Floats,
    offer: Floats,
    bound: Floats,
    closed: Mask,
    capacity: Floats,
    threshold: Floats | float,
    *,
    settled: Mask | bool = True,
    rested: Mask | bool = True,
) -> Floats:
    """The figures to publish now.

    `settled`: binds in flight have had time to land since `/filter` began to refuse. Drops wait for no more.
    `rested`: the figure has not changed lately. Rises wait for that, unless the ledger has no room left.
    """
    target = target_figures(offer, bound, closed)
    drops, rises = real_changes(published, offer, bound, closed, capacity, threshold)
    urgent = (published <= bound) | (target > 2 * published)
    return np.where((drops & settled) | (rises & (rested | urgent)), target, published)

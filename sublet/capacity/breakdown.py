"""Each node's offers term by term, in a form for people and for `-o json`."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from sublet.capacity.inputs import Inputs
from sublet.capacity.offers import LIMITING_TERMS, LimitingTerm, limiting_terms
from sublet.capacity.standing import STANDINGS, Standing
from sublet.capacity.survey import BATCH, MID, published_and_bound, survey
from sublet.model.arrays import Floats, Rows
from sublet.model.nodes import Node
from sublet.model.policy.colocation import Method


class TierTerms(Struct, frozen=True, rename="camel"):
    offer: int  # while the node is open
    limited_by: LimitingTerm
    cap: int
    published: int
    bound: int


class Terms(Struct, frozen=True, rename="camel"):
    """Of one resource, in millicores or bytes.

    mid.offer = min(mid_wanted, mid.cap, mid_room); batch.offer = min(idle - mid_claim, batch.cap)
    """

    capacity: int
    system: int
    requested: int  # by production
    unknown_requests: int  # the part whose workloads are younger than the profile period
    production: int  # its recent usage
    forecast: int
    reclaimable: int
    unallocated: int
    mid_wanted: int
    mid_room: int
    idle: int
    mid_claim: int
    load: int  # what cannot yield
    ceiling: int  # the node is hot when its load is above this
    mid: TierTerms
    batch: TierTerms


class Breakdown(Struct, frozen=True, rename="camel"):
    node: str
    standing: Standing
    reported_at: datetime | None
    method: Method
    problem: str  # with the node's own annotations or labels
    cpu: Terms
    memory: Terms


def break_down(inputs: Inputs, nodes: Sequence[Node], now: float) -> list[Breakdown]:
    if not nodes:
        return []
    found = survey(inputs, nodes, now)
    loads, offers = found.loads, found.offers
    published, bound = published_and_bound(inputs.state, found.rows)
    mid_limit, batch_limit = limiting_terms(offers, found.rules)
    mid = _tier_terms(offers.mid, mid_limit, offers.mid_cap, published[:, MID], bound[:, MID])
    batch = _tier_terms(offers.batch, batch_limit, offers.batch_cap, published[:, BATCH], bound[:, BATCH])
    columns = {
        "capacity": loads.capacity,
        "system": loads.system,
        "requested": loads.requested,
        "unknown_requests": found.occupants.sums.unknown_requests,
        "production": loads.production,
        "forecast": loads.forecast,
        "reclaimable": offers.reclaimable,
        "unallocated": offers.unallocated,
        "mid_wanted": offers.mid_wanted,
        "mid_room": offers.mid_room,
        "idle": offers.idle,
        "mid_claim": offers.mid_claim,
        "load": found.measured,
        "ceiling": loads.capacity * found.rules.mid_ceiling,
    }
    terms = [
        Terms(**dict(zip(columns, values, strict=True)), mid=mid[at], batch=batch[at])
        for at, values in enumerate(_cells(*columns.values()))
    ]
    return [
        Breakdown(
            node.name,
            STANDINGS[found.standing[at]],
            report.status.sampled_at if report else None,
            found.policies[at].over_subscription_method,
            found.problems[at],
            cpu=terms[2 * at],
            memory=terms[2 * at + 1],
        )
        for at, (node, report) in enumerate(zip(nodes, found.reports, strict=True))
    ]


def _tier_terms(offer: Floats, limit: Rows, cap: Floats, published: Floats, bound: Floats) -> list[TierTerms]:
    cells = _cells(offer, limit, cap, published, bound)
    return [TierTerms(amount, LIMITING_TERMS[term], *rest) for amount, term, *rest in cells]


def _cells(*columns: Floats | Rows) -> list[list[int]]:
    """The columns' values for each node's CPU, then its memory."""
    cells: list[list[int]] = np.stack(columns, axis=-1).astype(int).reshape(-1, len(columns)).tolist()
    return cells

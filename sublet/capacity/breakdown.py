"""Each node's offers term by term, in a form for people and for `-o json`."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from sublet.capacity.inputs import Inputs
from sublet.capacity.offers import LIMITS, Limit, limiting_terms
from sublet.capacity.standing import STANDINGS, Standing
from sublet.capacity.survey import BATCH, MID, ledgers, survey
from sublet.model.nodes import Node
from sublet.model.policy.colocation import Method


class TierTerms(Struct, frozen=True, rename="camel"):
    offer: int  # while the node is open
    limited_by: Limit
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
    published, bound = ledgers(inputs.state, found.rows)
    mid_limit, batch_limit = limiting_terms(offers, found.rules)
    shared, mid, batch = (
        [column.astype(int).ravel().tolist() for column in columns]
        for columns in (
            (
                *(loads.capacity, loads.system, loads.requested, found.occupants.sums.unknown_requests),
                *(loads.production, loads.forecast, offers.reclaimable, offers.unallocated),
                *(offers.mid_wanted, offers.mid_room, offers.idle, offers.mid_claim),
                *(found.measured, loads.capacity * found.rules.mid_ceiling),
            ),
            (offers.mid, mid_limit, offers.mid_cap, published[:, MID], bound[:, MID]),
            (offers.batch, batch_limit, offers.batch_cap, published[:, BATCH], bound[:, BATCH]),
        )
    )
    mid_terms, batch_terms = (
        [TierTerms(offer, LIMITS[limit], *rest) for offer, limit, *rest in zip(*tier, strict=True)]
        for tier in (mid, batch)
    )
    terms = [Terms(*each) for each in zip(*shared, mid_terms, batch_terms, strict=True)]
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

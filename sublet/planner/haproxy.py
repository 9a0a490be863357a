"""HAProxy configuration that serves request types in a plan's order at one shared microservice."""

import re
import zlib
from collections.abc import Mapping

from sublet.planner.plans.plan import MicroservicePlan
from sublet.planner.plans.priority import PROMOTION

BAGGAGE_KEY = "sublet.request-type"
_LONGEST_OFFSET_MS = 524_287  # HAProxy's limit
_FEWEST_SLOTS = 16

_TEMPLATE = """\
# Priority for {name}, written by `sublet plan`. Set these in HAProxy's environment:
#   LISTEN    where callers connect, like :8080
#   UPSTREAM  a headless Service of its pods, like {name}-pods.shop.svc.cluster.local:8080
#   DNS       the cluster's name server, like 10.96.0.10:53
#   WORKERS   requests that one replica serves at a time; the rest must wait here, where they can be ordered

defaults
    mode http
    timeout connect 5s
    timeout client 5m
    timeout server 5m
    timeout queue 5m

resolvers cluster
    nameserver dns "$DNS"
    accepted_payload_size 8192

frontend callers
    bind "$LISTEN"
    # A lower rank queues as if it had come later by the objectives of the ranks above, so it cannot starve.
    # A request that names no ranked type comes last.
    http-request set-priority-offset int({last_offset})
{ranks}
    # One request in {one_in} is served with the first rank, whatever its own.
    http-request set-priority-offset int(0) if {{ rand({one_in}) eq 0 }}
    default_backend replicas

backend replicas
    balance leastconn
    default-server resolvers cluster resolve-prefer ipv4 init-addr none maxconn "$WORKERS"
    server-template replica {slots} "$UPSTREAM"
"""


def token(name: str) -> str:
    """A name that is safe in a header, a configuration or a file name: `GET /a` is `get-a-` and a hash."""
    if re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", name):
        return name
    words = re.findall(r"[a-z0-9]+", name.lower()[:50])
    return "-".join([*words, f"{zlib.crc32(name.encode(errors='replace')):08x}"])


def priority_config(plan: MicroservicePlan, objectives_ms: Mapping[str, float]) -> str:
    """The entry service sets `baggage: sublet.request-type=TOKEN`, which tracers pass on."""
    ranks, offset = [], 0
    for name in plan.priority:
        ranks.append(
            f"    http-request set-priority-offset int({offset}) "
            f"if {{ req.hdr(baggage) -m str {BAGGAGE_KEY}={token(name)} }}"
        )
        offset = min(offset + max(round(objectives_ms[name]), 1), _LONGEST_OFFSET_MS)
    return _TEMPLATE.format(
        name=token(plan.name),
        ranks="\n".join(ranks),
        last_offset=offset,
        one_in=round(1 / PROMOTION),
        slots=max(4 * plan.replicas, _FEWEST_SLOTS),
    )

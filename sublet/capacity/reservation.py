"""What a node sets aside for its system: the kubelet's reservation, or Koordinator's annotation if larger."""

from functools import lru_cache

import msgspec

from sublet.model.cpu_lists import parse_cpus
from sublet.model.documents import parse_document
from sublet.model.errors import SubletError
from sublet.model.nodes import Node
from sublet.model.objects import ResourceList
from sublet.model.resources import amounts
from sublet.model.tiers import CPU, MEMORY

RESERVATION_ANNOTATION = "node.koordinator.sh/reservation"


class _Reservation(msgspec.Struct):
    resources: ResourceList | None = None
    cpus: str = msgspec.field(default="", name="reservedCPUs")


def reserved_on(node: Node) -> tuple[int, int, str]:
    """Millicores, bytes, and what is wrong with the annotation, which is then passed over."""
    cpu, memory, problem = _annotated(node.annotations.get(RESERVATION_ANNOTATION, "{}"))
    return (
        max(cpu, node.capacity.get(CPU, 0) - node.allocatable.get(CPU, 0)),
        max(memory, node.capacity.get(MEMORY, 0) - node.allocatable.get(MEMORY, 0)),
        problem,
    )


@lru_cache(maxsize=256)
def _annotated(text: str) -> tuple[int, int, str]:
    try:
        reservation = msgspec.convert(parse_document(text, "its value"), _Reservation)
        reserved = amounts(reservation.resources)
        cpu = 1000 * len(parse_cpus(reservation.cpus)) if reservation.cpus else reserved.get(CPU, 0)
    except (SubletError, msgspec.ValidationError) as error:
        return 0, 0, f'{RESERVATION_ANNOTATION}: {error}; write it like {{"resources": {{"cpu": "2"}}}}'
    return max(cpu, 0), max(reserved.get(MEMORY, 0), 0), ""

"""What a pod needs. Alike pods share one `Shape`, so whatever follows from it is worked out once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from sublet.model.constraints import Constraints
from sublet.model.resources import Amounts
from sublet.model.state import PODS
from sublet.model.tiers import CPU, MEMORY, RESOURCES, Tier
from sublet.queues.units import VCORE, add, charge_of


class Family(NamedTuple):
    """Pods that compete for the same room on the nodes."""

    resources: frozenset[str]
    constraints_id: int


class Shape:
    __slots__ = ("__weakref__", "charge", "constraints", "family", "requests", "row_hint", "size")

    def __init__(self, requests: Amounts, constraints: Constraints) -> None:
        self.constraints = constraints
        self.requests: Amounts = {**requests, PODS: 1}  # as a node counts it
        self.charge: Amounts = charge_of(requests)  # as a queue counts it
        self.family = Family(frozenset(requests), id(constraints))
        self.size = (self.family, *magnitude(self.charge))
        self.row_hint = 0  # the last node that had room for it


class Want(NamedTuple):
    """Room for `copies` pods of one shape."""

    shape: Shape
    copies: int = 1
    part: str = ""  # of a gang


_shapes: WeakValueDictionary[object, Shape] = WeakValueDictionary()


def shape_of(requests: Amounts, constraints: Constraints) -> Shape:
    key = (tuple(requests.items()), id(constraints))  # the shape keeps `constraints`, and so its id, alive
    if (shape := _shapes.get(key)) is None:
        shape = _shapes[key] = Shape(requests, constraints)
    return shape


def in_tier(requests: Amounts, tier: Tier) -> Amounts:
    """Requests as admission will have translated them."""
    names = dict(zip((CPU, MEMORY), RESOURCES[tier], strict=True))
    return {names.get(name, name): value for name, value in requests.items() if value}


def magnitude(charge: Amounts) -> tuple[int, int]:
    """Pods within about a factor of two wait in one line; a much smaller one can pass that line's head."""
    return charge.get(VCORE, 0).bit_length(), charge.get(MEMORY, 0).bit_length() // 2


def total_of(
    wants: Sequence[Want], measure: Callable[[Shape], Amounts] = lambda shape: shape.charge
) -> Amounts:
    if len(wants) == 1 and wants[0].copies == 1:
        return measure(wants[0].shape)
    total: dict[str, int] = {}
    for want in wants:
        add(total, measure(want.shape), want.copies)
    return total

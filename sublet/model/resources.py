"""Amounts of resources, and Kubernetes' rule for what a pod's containers add up to."""

from collections.abc import Iterable, Mapping
from enum import Enum

from msgspec import Struct

from sublet.model.objects import ResourceList
from sublet.model.quantity import Quantity, milli, whole
from sublet.model.tiers import CPU

# By resource name: `cpu` in millicores, everything else in whole units. Absent is not zero.
Amounts = Mapping[str, int]


class Role(Enum):
    INIT = "init"
    SIDECAR = "sidecar"
    MAIN = "main"


class Container(Struct, frozen=True, gc=False):
    name: str
    role: Role
    requests: Amounts
    limits: Amounts  # a zero limit means none to Kubernetes, and is left out


def amount(name: str, quantity: Quantity) -> int:
    return milli(quantity) if name == CPU else whole(quantity)


def amounts(resources: ResourceList | None) -> dict[str, int]:
    return {name: amount(name, quantity) for name, quantity in resources.items()} if resources else {}


def effective(steps: Iterable[tuple[Role, Amounts]]) -> dict[str, int]:
    """Per resource, the most that runs at once. Give init containers and sidecars first, in their order."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for role, values in steps:
        for name, value in values.items():
            together = running.get(name, 0) + value
            if role is not Role.INIT:
                running[name] = together
            if together >= peak.get(name, 0):
                peak[name] = together
    return peak

"""The resources that queues count, and the little arithmetic they need."""

from collections.abc import Mapping
from typing import TypeVar

from sublet.model.quantity import approximate_bytes, format_cpu
from sublet.model.resources import Amounts
from sublet.model.state import PODS
from sublet.model.tiers import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY

Key = TypeVar("Key")

VCORE = "vcore"  # in millicores

_COUNTS_AS = {CPU: VCORE, MID_CPU: VCORE, BATCH_CPU: VCORE, MID_MEMORY: MEMORY, BATCH_MEMORY: MEMORY}


def charge_of(requests: Amounts) -> dict[str, int]:
    """What a queue is charged: `vcore` and `memory` whatever the tier, and the tier's resources by name."""
    charge = {name: value for name, value in requests.items() if name != CPU} | {PODS: 1}
    for name, value in requests.items():
        if total := _COUNTS_AS.get(name):
            charge[total] = charge.get(total, 0) + value
    return charge


def add(total: dict[Key, int], amounts: Mapping[Key, int], times: int = 1) -> None:
    """Add in place. Zeros are dropped, so an account with nothing in it is an empty dict."""
    for name, value in amounts.items():
        if result := total.get(name, 0) + value * times:
            total[name] = result
        else:
            total.pop(name, None)


def plus(first: Amounts, second: Amounts, times: int = 1) -> dict[str, int]:
    total = dict(first)
    add(total, second, times)
    return total


def dominant_share(used: Amounts, scale: Amounts) -> float:
    """The largest fraction used of any resource in `scale`. Any use of a zero counts as all of it."""
    share = 0.0
    for name, whole in scale.items():
        if name in used:
            share = max(share, used[name] / whole if whole else 1.0)
    return share


def format_amount(name: str, value: int) -> str:
    if name in (VCORE, CPU):
        return format_cpu(value)
    return approximate_bytes(value) if name.endswith((MEMORY, "storage")) else str(value)


def format_amounts(amounts: Amounts) -> str:
    """`vcore 4, memory 8Gi`."""
    names = sorted(amounts, key=lambda name: (name != VCORE, name != MEMORY, name))
    return ", ".join(f"{name} {format_amount(name, amounts[name])}" for name in names)

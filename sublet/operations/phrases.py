"""Amounts, times and lists, as people read them."""

from collections.abc import Iterable

from sublet.model.durations import format_duration
from sublet.model.quantity import approximate_bytes
from sublet.model.tiers import Tier

TIER_NAMES = {tier: tier.name.capitalize() for tier in Tier}

_NAMED = 5


def cores(cpu_milli: float) -> str:
    """`0.25`, `12.5` or `1,280`."""
    decimals = 2 if abs(cpu_milli) < 1000 else 1 if abs(cpu_milli) < 100_000 else 0
    text = f"{cpu_milli / 1000:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def cpu_and_memory(cpu_milli: float, memory_bytes: float) -> str:
    return f"{cores(cpu_milli)} CPU and {approximate_bytes(memory_bytes) if memory_bytes else 'no memory'}"


def elapsed(start: float, end: float) -> str:
    """To the second, and never negative, since the two may be from different clocks."""
    return format_duration(max(round(end - start), 0))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name_some(names: Iterable[str]) -> str:
    """`a, b, c, d, e and 4,995 more`."""
    ordered = sorted(names)
    rest = len(ordered) - _NAMED
    return ", ".join(ordered[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")

"""Kubernetes quantities, read exactly and rounded up as the API server does."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from sublet.model.errors import SubletError, quoted

Quantity = str | int | float | None

LARGEST = 2**63 - 1
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_GRAMMAR = re.compile(
    r"(?P<number>[+-]?(?:\d{1,64}(?:\.\d{0,64})?|\.\d{1,64}))"
    r"(?:[eE](?P<exponent>[+-]?\d{1,3})|(?P<suffix>[KMGTPE]i|[numkMGTPE]?))",
    re.ASCII,
)


class QuantityError(SubletError):
    """A value that is not a quantity, or not one that a resource can have."""


def parse(quantity: Quantity) -> Fraction:
    """The exact value. As in Kubernetes, null is zero."""
    match = _GRAMMAR.fullmatch("0" if quantity is None else str(quantity).strip())
    if match is None:
        raise QuantityError(f"{quoted(quantity)} is not a quantity; write it like 500m, 2, 1.5Gi or 128M")
    suffix = match["suffix"] or ""
    scale = _BINARY.get(suffix) or Fraction(10) ** int(match["exponent"] or _EXPONENTS[suffix])
    value = Fraction(match["number"]) * scale
    if value < 0:
        raise QuantityError(f"{quoted(quantity)} is negative; use zero or more")
    return value


@lru_cache(maxsize=4096, typed=True)
def milli(quantity: Quantity) -> int:
    """Thousandths: `milli("0.5") == 500`."""
    return _rounded_up(parse(quantity) * 1000, quantity)


@lru_cache(maxsize=4096, typed=True)
def whole(quantity: Quantity) -> int:
    """Whole units: `whole("1Ki") == 1024`, and `whole("200m") == 1`."""
    return _rounded_up(parse(quantity), quantity)


def _rounded_up(value: Fraction, quantity: Quantity) -> int:
    if value > LARGEST:
        raise QuantityError(f"{quoted(quantity)} is too large for Kubernetes to count; check the unit")
    return math.ceil(value)


def format_cpu(cpu_milli: int) -> str:
    """An exact quantity: `2` or `1500m`."""
    return f"{cpu_milli}m" if cpu_milli % 1000 else str(cpu_milli // 1000)


@lru_cache(maxsize=1024)
def format_bytes(size_bytes: int) -> str:
    """An exact quantity, with the largest binary suffix that fits: `1536Mi`."""
    for suffix, unit in reversed(_BINARY.items()):
        if size_bytes and size_bytes % unit == 0:
            return f"{size_bytes // unit}{suffix}"
    return str(size_bytes)


def approximate_bytes(size_bytes: float) -> str:
    """A rounded figure for people: `1.5Gi`."""
    for suffix, unit in reversed(_BINARY.items()):
        if abs(size_bytes) >= unit:
            return f"{size_bytes / unit:.1f}".removesuffix(".0") + suffix
    return f"{size_bytes:.0f}"

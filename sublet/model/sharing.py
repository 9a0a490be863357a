"""Replicas are nearly identical; holding each distinct value once is what fits 150,000 pods in memory."""

import sys
from collections.abc import Mapping
from functools import lru_cache


def shared(mapping: Mapping[str, str] | None) -> Mapping[str, str]:
    """An equal mapping that other holders may have too. Never change it."""
    return _from_items(tuple(mapping.items()) if mapping else ())


@lru_cache(maxsize=4096)
def _from_items(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): value for key, value in items}


@lru_cache(maxsize=16384)
def shared_text(text: str) -> str:
    """Like `sys.intern`, which in Python 3.12 never frees what it has seen."""
    return text

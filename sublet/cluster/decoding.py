"""Decoding the API server's answers, which one user's odd object must not make unreadable."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from sublet.cluster.errors import Unreadable

T = TypeVar("T")

_DEEPEST = 200  # the API server stores 10,000 levels, and Python's stack holds about 1,000
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')


def decode_answer(decode: Callable[[bytes], T], body: bytes) -> T:
    try:
        try:
            return decode(body)
        except RecursionError:
            return decode(_pruned(body))
    except msgspec.DecodeError as error:
        raise Unreadable(
            f"the answer was not understood ({error}); check that the server is a Kubernetes API server"
        ) from error


def _pruned(body: bytes) -> bytes:
    """With null in place of whatever is nested too deeply."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in b"[{":
            if (depth := depth + 1) == _DEEPEST:
                kept.append(body[start : token.start()])
        elif token[0] in b"]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, body[start:]])

"""Typed reading of a YAML mapping, with errors that name the place."""

import difflib
from collections.abc import Collection
from typing import Any

from sublet.model.errors import quoted
from sublet.queues.config import ConfigError


class Fields:
    """A key that is absent or null has its default."""

    def __init__(self, value: object, place: str, known: Collection[str] | None = None) -> None:
        if not isinstance(value, dict | None):
            raise ConfigError(place, f"found {quoted(value)}; write `key: value` pairs here")
        self.place = place
        self.values: dict[str, Any] = {str(k): v for k, v in (value or {}).items() if v is not None}
        for key in map(str, value or ()):
            if known is not None and key not in known:
                close = difflib.get_close_matches(key[:64].lower(), known, n=1)
                remedy = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
                raise ConfigError(place, f"unknown key {quoted(key)}; {remedy}")

    def at(self, key: str) -> str:
        return f"{self.place}, {key}"

    def section(self, key: str, known: Collection[str] | None = None) -> "Fields":
        return Fields(self.values.get(key), self.at(key), known)

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key, [])
        if not isinstance(value, list):
            raise ConfigError(self.at(key), f"found {quoted(value)}; write a list, each item after a `-`")
        return value

    def text(self, key: str, default: str = "") -> str:
        return _text(self.values.get(key, default), self.at(key))

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(_text(item, self.at(key)) for item in self.items(key))

    def choice(self, key: str, *choices: str) -> str:
        """The first choice is the default."""
        value = self.text(key).lower() or choices[0]
        if value not in choices:
            raise ConfigError(self.at(key), f"found {quoted(value)}; use {' or '.join(choices)}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = str(self.values.get(key, default)).lower()
        if value not in ("true", "false"):
            raise ConfigError(self.at(key), f"found {quoted(self.values[key])}; use true or false")
        return value == "true"

    def count(self, key: str) -> int:
        value = str(self.values.get(key, 0))
        if not value.isdecimal() or len(value) > 18:
            raise ConfigError(self.at(key), f"found {quoted(value)}; use a whole number, zero or more")
        return int(value)


def _text(value: object, place: str) -> str:
    if isinstance(value, bool):
        raise ConfigError(place, "YAML reads this word as true or false; put it in quotes")
    if not isinstance(value, str | int | float):
        raise ConfigError(place, f"found {quoted(value)}; write a single value here")
    return str(value)

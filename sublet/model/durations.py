"""Durations as Go writes them, plus days."""

import re

from sublet.model.errors import SubletError, quoted

HOUR = 3600
DAY = 24 * HOUR

_SECONDS = {"d": DAY, "h": HOUR, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_TERM = r"(\d{1,12}(?:\.\d{1,12})?|\.\d{1,12}) ?(ms|us|µs|ns|[dhms])"


def parse_duration(text: str) -> float:
    """Seconds in `500ms`, `1h30m` or `7d`. A bare number other than 0 has no unit and is refused."""
    spelling = text.strip().lower()
    if spelling != "0" and not re.fullmatch(f"(?:{_TERM} ?){{1,8}}", spelling):
        raise SubletError(f"{quoted(text)} is not a duration; give a unit, like 500ms, 30s, 6h or 7d")
    return sum((float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, spelling)), 0.0)


def format_duration(seconds: float) -> str:
    """A rounded figure for people: `45s`, `1.5h`."""
    unit = next((unit for unit in ("d", "h", "m", "s") if abs(seconds) >= _SECONDS[unit]), "ms")
    return f"{seconds / _SECONDS[unit]:.1f}".removesuffix(".0") + unit if seconds else "0s"

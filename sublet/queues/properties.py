"""A queue's `properties`: how it orders and preempts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError, quoted


@dataclass(frozen=True, slots=True)
class Properties:
    sort_policy: str = "fifo"
    sort_priority: str = "enabled"
    priority_policy: str = "default"
    priority_offset: int = 0
    preemption_policy: str = "default"
    preemption_delay: float = 30.0
    stall_timeout: float = 20.0
    stuck_timeout: float = 900.0

    def for_child(self, written: Mapping[str, str]) -> "Properties":
        """Fences and offsets belong to one queue; the rest is inherited. `written` has been checked."""
        inherited = replace(self, priority_policy="default", priority_offset=0, preemption_policy="default")
        own = replace(inherited, **dict(read_property(name, value) for name, value in written.items()))
        return replace(own, preemption_policy="disabled") if self.preemption_policy == "disabled" else own


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(value: str) -> str:
        if value.lower() not in choices:
            raise SubletError(f"{quoted(value)} is not one of {', '.join(choices)}")
        return value.lower()

    return read


def _offset(value: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,10}", value, re.ASCII):
        raise SubletError(f"{quoted(value)} is not a whole number")
    return int(value)


_READERS: Mapping[str, tuple[str, Callable[[str], Any]]] = {
    "application.sort.policy": ("sort_policy", _one_of("fifo", "fair", "stateaware")),
    "application.sort.priority": ("sort_priority", _one_of("enabled", "disabled")),
    "priority.policy": ("priority_policy", _one_of("default", "fence")),
    "priority.offset": ("priority_offset", _offset),
    "preemption.policy": ("preemption_policy", _one_of("default", "fence", "disabled")),
    "preemption.delay": ("preemption_delay", parse_duration),
    "sublet.stall.timeout": ("stall_timeout", parse_duration),
    "sublet.stuck.timeout": ("stuck_timeout", parse_duration),
}


def read_property(name: str, value: str) -> tuple[str, Any]:
    """The field of `Properties` that it sets, and its value."""
    if name not in _READERS:
        raise SubletError(f"Sublet knows only {', '.join(_READERS)}")
    field, read = _READERS[name]
    return field, read(value)

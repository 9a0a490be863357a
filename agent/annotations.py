"""What pods ask of the agent. Anyone can write these, so each is read here and bounded where it is used."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.pods import Pod
from sublet.model.policy.burst import BurstMode, BurstPolicy
from sublet.model.policy.thresholds import SuppressPolicy

PREFIX = "scheduling.koordinator.sh/"
BURST_ANNOTATION = "koordinator.sh/cpuBurst"
_LONGEST_VALUE = 512


@dataclass(frozen=True, slots=True)
class Annotations:
    threshold_percent: float | None = None
    policy: SuppressPolicy | None = None
    smooth_factor: float | None = None
    protect_seconds: float | None = None
    idle_percent: float | None = None
    burst: BurstMode | None = None
    mistakes: tuple[str, ...] = ()


class _Burst(msgspec.Struct):
    policy: BurstMode | None = None


def _number(text: str, lowest: float, highest: float) -> float:
    if not lowest <= (number := float(text)) <= highest:
        raise ValueError(text)
    return number


def _percent(text: str) -> float:
    # A bare 0.7 could be 70% or 0.7%.
    return _number(text[:-1], 0, 100) if text.endswith("%") else _number(text, 1, 100)


def _policy(text: str) -> SuppressPolicy:
    return {policy.lower(): policy for policy in SuppressPolicy}[text.lower()]


# Annotation: its field, its reader, and an example for the message.
_READERS: dict[str, tuple[str, Callable[[str], object], str]] = {
    f"{PREFIX}cpuSuppressThreshold": ("threshold_percent", _percent, "70%"),
    f"{PREFIX}cpuSuppressPolicy": ("policy", _policy, "cfsQuota, cpuset or adaptive"),
    f"{PREFIX}cpuSmoothFactor": ("smooth_factor", lambda text: _number(text, math.ulp(0), 1), "0.3"),
    f"{PREFIX}cpuProtectThreshold": ("protect_seconds", parse_duration, "500ms"),
    f"{PREFIX}cpuIdle": ("idle_percent", _percent, "20%"),
    BURST_ANNOTATION: (
        "burst",
        lambda text: msgspec.json.decode(text, type=_Burst).policy,
        '{"policy":"auto"}',
    ),
}
_NOTHING = Annotations()


def annotations_of(pod: Pod) -> Annotations:
    if _READERS.keys().isdisjoint(pod.annotations):
        return _NOTHING
    return _read(
        tuple((key, pod.annotations[key][:_LONGEST_VALUE]) for key in _READERS if key in pod.annotations)
    )


def burst_mode(pod: Pod, policy: BurstPolicy) -> BurstMode:
    """A tier pod has no say: its limit is what it was let in on."""
    return (
        annotations_of(pod).burst if policy.pod_annotations and pod.is_production else None
    ) or policy.policy


@lru_cache(maxsize=512)
def _read(annotations: tuple[tuple[str, str], ...]) -> Annotations:
    fields: dict[str, Any] = {}
    mistakes = []
    for key, text in annotations:
        field, read, example = _READERS[key]
        try:
            fields[field] = read(text.strip())
        except (ValueError, KeyError, SubletError, msgspec.DecodeError):
            mistakes.append(f"{key} is {quoted(text)} and is ignored; write it like {example}")
    return Annotations(**fields, mistakes=tuple(mistakes))

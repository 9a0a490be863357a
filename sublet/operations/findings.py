"""One thing that `explain` or `doctor` has to say."""

from enum import StrEnum

from msgspec import Struct


class Level(StrEnum):
    OK = "ok"
    WARMING_UP = "warming up"  # it will pass by itself
    WARNING = "warning"
    BROKEN = "broken"


class Finding(Struct, frozen=True):
    topic: str
    level: Level
    message: str
    remedy: str = ""
    reason: str = ""  # as in the decision's event, metric and log line

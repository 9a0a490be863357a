"""What is remembered of usage: an agent's summary of its node, and the resources that the leader keeps."""

from msgspec import Struct

from sublet.model.objects import Object
from sublet.model.outlook import Calibration, Outlook


class Window(Struct, frozen=True, rename="camel", gc=False):
    """What the node's workloads used over a few minutes. Packed, since every report carries one."""

    ended_at: float
    workloads: str  # one a line
    usage: bytes  # for each, a `sublet.capacity.workloads.WINDOW_USAGE`


class Summary(Struct, frozen=True, rename="camel", gc=False):
    """The `history` of a NodeReport. Pairs are millicores and bytes."""

    outlook: Outlook
    recent_system: tuple[int, int]  # the highest of the last `metricAggregateDurationSeconds`
    recent_production: tuple[int, int]
    window: Window | None = None  # the last one that has ended


class ProfileSet(Object):
    """The profiles of the workloads whose names hash to this set."""

    workloads: list[str] = []
    profiles: bytes = b""  # for each, a `sublet.capacity.profiles.PROFILE`


class CalibrationObject(Object, kw_only=True):
    calibration: Calibration

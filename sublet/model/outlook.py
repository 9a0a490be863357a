"""What the forecaster sends over the wire: each agent's outlook, and the service's calibration."""

from typing import Final

import msgspec

FORECAST_VERSION: Final = 1
"""Names the features and their order. An outlook or a calibration of another version is not used."""


class Outlook(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A node's production history, boiled down to the forecaster's features (millicores and bytes)."""

    version: int
    horizon_seconds: int
    cpu: tuple[int, ...]
    memory: tuple[int, ...]


class ResourceCalibration(msgspec.Struct, frozen=True, rename="camel"):
    """What has been learnt about one resource."""

    weights: list[float]
    correction: float
    windows: float
    violations: float


class Calibration(msgspec.Struct, frozen=True, rename="camel"):
    """All that a forecaster keeps across restarts. It holds only for the risk and horizon it names."""

    version: int
    risk: float
    horizon_seconds: int
    cpu: ResourceCalibration
    memory: ResourceCalibration

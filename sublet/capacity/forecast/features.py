"""What an agent tells the service about its node's past."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from sublet.model.arrays import Floats, Mask
from sublet.model.outlook import FORECAST_VERSION, Outlook


class Feature(IntEnum):
    """Each describes the production pods that are on the node now. A change needs a new FORECAST_VERSION."""

    REQUESTS = 0
    PEAK_HOUR = 1
    PEAK_SIX_HOURS = 2
    PEAK_DAY = 3
    PEAK_WEEK = 4
    MEAN_DAY = 5
    DEVIATION_DAY = 6
    # Roots of sums of squares over pods: how far the node moves if its pods move independently.
    POD_DEVIATION = 7
    POD_ROOM_DAY = 8
    POD_ROOM_WEEK = 9
    POD_ROOM_REQUEST = 10
    # The peak in the hours of the day that the horizon is about to cover.
    SEASON_YESTERDAY = 11
    SEASON_LAST_WEEK = 12
    SEASON_HIGHEST = 13
    SEASON_MEAN = 14
    # Shows how earlier forecasts fared. It is too restless to be one of the model's inputs.
    USAGE = 15


@dataclass(frozen=True, slots=True)
class Outlooks:
    """The outlooks of all nodes, a row each."""

    features: Floats  # [node, resource, Feature]
    reported: Mask  # [node]

    @classmethod
    def of(cls, outlooks: Sequence[Outlook | None]) -> Self:
        """Stack the agents' outlooks. One that is absent, malformed or of another version is unreported."""
        features = np.zeros((len(outlooks), 2, len(Feature)))
        reported = np.zeros(len(outlooks), dtype=bool)
        for row, outlook in enumerate(outlooks):
            if outlook is not None and _is_readable(outlook):
                features[row] = outlook.cpu, outlook.memory
                reported[row] = True
        return cls(features, reported & (features >= 0).all(axis=(1, 2)))

    def __getitem__(self, feature: Feature) -> Floats:
        return self.features[:, :, feature]


def _is_readable(outlook: Outlook) -> bool:
    return outlook.version == FORECAST_VERSION and len(outlook.cpu) == len(outlook.memory) == len(Feature)

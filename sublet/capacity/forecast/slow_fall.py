"""Features rise at once and fall slowly. A forecast made from them does too, and needs no state for it."""

import numpy as np

from sublet.capacity.forecast.arrays import share
from sublet.capacity.forecast.features import Feature
from sublet.model.arrays import Floats
from sublet.model.durations import HOUR

FALL_PER_HOUR = 0.01  # of the node's requests

_HELD = slice(Feature.PEAK_HOUR, Feature.USAGE)


class SlowFall:
    """The features that were last reported, and when."""

    def __init__(self, nodes: int) -> None:
        self.features: Floats = np.zeros((nodes, 2, len(Feature)))
        self.at = 0.0

    def apply(self, now: float, features: Floats) -> Floats:
        """Lift `features` in place to what is left of earlier ones. Pods that left took their share along."""
        requests, before = features[..., Feature.REQUESTS], self.features[..., Feature.REQUESTS]
        stayed = np.minimum(share(requests + 1, before + 1), 1)
        hours = max(now - self.at, 0) / HOUR
        fall = FALL_PER_HOUR * hours * np.maximum(requests, features[..., Feature.PEAK_WEEK])
        remainder = self.features[..., _HELD] * stayed[..., None] - fall[..., None]
        np.maximum(features[..., _HELD], remainder, out=features[..., _HELD])
        self.features, self.at = features, now
        return features

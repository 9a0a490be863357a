"""The two forecasts that learn nothing: `podProfile` and `nodeResource`."""

from statistics import NormalDist

import numpy as np

from sublet.capacity.forecast.sums import ProfileSums
from sublet.model.arrays import Floats


def pod_profile_peak(sums: ProfileSums, confidence: float) -> Floats:
    """The level that independent, normally distributed pods stay under for `confidence` of the time."""
    return sums.unknown_requests + sums.mean + NormalDist().inv_cdf(confidence) * sums.deviation


def node_resource_peak(usage: Floats, sums: ProfileSums) -> Floats:
    """What production uses now, and no less than the known pods' mean beside the others' full requests."""
    floor = np.where(sums.unknown_requests > 0, sums.unknown_requests + sums.mean, 0.0)
    return np.maximum(usage, floor)

"""What the workloads' profiles say about each node."""

from dataclasses import dataclass

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import DAY, HOUR

MATURE_SECONDS = 3 * DAY
FIRST_DAY_DOUBT = 0.6  # a quiet night says little about the morning


@dataclass(frozen=True, slots=True)
class ProfileSums:
    """Sums over each node's production pods, as [node, resource]."""

    requests: Floats
    unknown_requests: Floats  # of pods whose workload has been watched for less than the profile period
    mean: Floats  # this and the next two: of the other pods
    deviation: Floats
    room: Floats  # root sum of squares of the distances from mean to peak
    unexplored: Floats  # requests that young workloads have not used yet, and still may


def sum_profiles(
    node_rows: Rows,
    requests: Floats,
    mean: Floats,
    deviation: Floats,
    peak: Floats,
    observed_s: Floats,
    profile_period_s: float | Floats,
    *,
    nodes: int,
) -> ProfileSums:
    """Add up the pods by node. Each pod brings its own requests and its workload's profile."""
    known = (observed_s >= profile_period_s)[:, None]
    doubt = np.where(known, _doubt(observed_s, profile_period_s)[:, None], 1.0)

    def total(amounts: Floats) -> Floats:
        return sum_by_node(node_rows, amounts, nodes)

    return ProfileSums(
        requests=total(requests),
        unknown_requests=total(requests * ~known),
        mean=total(mean * known),
        deviation=np.sqrt(total(deviation**2 * known)),
        room=np.sqrt(total((peak - mean) ** 2 * known)),
        unexplored=total(doubt * np.maximum(requests - np.where(known, peak, mean), 0)),
    )


def _doubt(observed_s: Floats, profile_period_s: float | Floats) -> Floats:
    """The part of its unused request that a workload keeps: all when newly known, none when mature."""
    fading = np.maximum(1 - observed_s / MATURE_SECONDS, 0)
    newness = np.sqrt(profile_period_s / np.maximum(observed_s, profile_period_s))
    # A profile period of minutes asks for trust within minutes, so it lowers the first day's doubt too.
    return np.maximum(newness, FIRST_DAY_DOUBT * np.minimum(profile_period_s / HOUR, 1)) * fading

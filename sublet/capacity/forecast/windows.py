"""Forecasts that are waiting for their outcome."""

import numpy as np

from sublet.capacity.forecast.arrays import share
from sublet.model.arrays import Floats, Rows


def comparable_usage(usage: Floats, requests: Floats, requests_then: Floats) -> Floats:
    """The usage that an earlier forecast answers for.

    Requests that came later were taken from the node's unallocated part, not from what that forecast lent,
    so their share of the usage is left out. A pod that replaces another counts in full.
    """
    return usage * np.minimum(share(requests_then + 1, requests + 1), 1)


class Windows:
    """A fixed number of moments' forecasts for all nodes. Arrays are [window, node, resource]."""

    def __init__(self, windows: int) -> None:
        self.peak: Floats = np.zeros((windows, 0, 2))  # NaN where the node was not followed throughout
        self._requests: Floats = np.zeros((windows, 0, 2))
        self._limit: Floats = np.zeros((windows, 0, 2))  # the forecast; NaN once it is outgrown or over

    def grow(self, nodes: int) -> None:
        """Add that many rows."""
        self.peak, self._requests, self._limit = (
            np.pad(column, [(0, 0), (0, nodes), (0, 0)], constant_values=np.nan)
            for column in (self.peak, self._requests, self._limit)
        )

    def open(self, window: int, requests: Floats, forecast: Floats) -> None:
        """Start following a forecast. One that lends nothing cannot be violated."""
        self.peak[window] = 0
        self._requests[window] = requests
        self._limit[window] = np.where(forecast < requests, forecast, np.nan)

    def close(self, window: int) -> None:
        self._limit[window] = np.nan

    def follow(self, rows: Rows, usage: Floats, requests: Floats) -> Floats:
        """Take in a sample. For each resource, how many forecasts it is the first to outgrow."""
        usage = comparable_usage(usage, requests, self._requests[:, rows])
        self.peak[:, rows] = np.maximum(self.peak[:, rows], usage)
        limit = self._limit[:, rows]
        outgrown = usage > limit
        if not outgrown.any():
            return np.zeros(2)
        self._limit[:, rows] = np.where(outgrown, np.nan, limit)
        counts: Floats = outgrown.sum(axis=(0, 1), dtype=float)
        return counts

    def forget(self, rows: Rows) -> None:
        self.peak[:, rows] = self._limit[:, rows] = np.nan

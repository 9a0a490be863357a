"""A day of each node's usage, forecast and offers, kept in memory for the status page's charts."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sublet.model.arrays import Floats
from sublet.model.durations import DAY

Shares = NDArray[np.float32]

_MOMENTS = 144
_SHORTEST_STEP_SECONDS = 10.0


class Track(IntEnum):
    """The first four are usage, in the order of `Tier`."""

    PROD_USED = 0
    MID_USED = 1
    BATCH_USED = 2
    FREE_USED = 3
    FORECAST = 4
    MID_OFFER = 5
    BATCH_OFFER = 6


class Timeline:
    """It starts with fine steps, so that a new replica soon has a chart, and widens them up to a day's span.

    A moment is (rows, Track, 2) in shares of each node's capacity: 20 MB in all for 5,000 nodes.
    """

    def __init__(self) -> None:
        self._moments: list[tuple[float, NDArray[np.float16]]] = []
        self._step_seconds = _SHORTEST_STEP_SECONDS

    @property
    def latest(self) -> float:
        return self._moments[-1][0] if self._moments else -np.inf

    def is_due(self, now: float) -> bool:
        return now - self.latest >= self._step_seconds

    def record(self, now: float, shares: Shares) -> None:
        self._moments = [moment for moment in self._moments if moment[0] >= now - DAY]
        if len(self._moments) >= _MOMENTS:
            self._step_seconds = min(2 * self._step_seconds, DAY / _MOMENTS)
            self._moments = list(
                {moment[0] // self._step_seconds: moment for moment in self._moments}.values()
            )
        self._moments.append((now, shares.astype(np.float16)))

    def of(self, row: int, after: float) -> tuple[Floats, Floats]:
        """Times, and shares as (moments, Track, 2). Until `after`, the row may have been another node's."""
        own = [(at, shares[row]) for at, shares in self._moments if at > after and row < len(shares)]
        values = np.array([shares for _, shares in own], float).reshape(-1, len(Track), 2)
        return np.array([at for at, _ in own], float), values

"""How forecasts compare with what then happened. Arrays are [step, node, resource]."""

from typing import NamedTuple

import numpy as np

from sublet.capacity.forecast.arrays import share
from sublet.capacity.forecast.windows import comparable_usage
from sublet.model.arrays import Floats, Mask
from sublet.model.durations import DAY, HOUR

WARM_UP_SECONDS = 3 * DAY


class Score(NamedTuple):
    """Shares from 0 to 1, for CPU and memory."""

    reclaimed: Floats
    violations: Floats  # NaN if no whole horizon is left after the warm-up
    churn: Floats  # an hour


class Outcomes:
    """What production did. The first three days, or quarter of a shorter recording, are not scored."""

    def __init__(self, times: Floats, usage: Floats, requests: Floats, horizon_s: float) -> None:
        self.times, self.usage, self.requests = times, usage, requests
        self.warm_up_s = min(WARM_UP_SECONDS, float(times[-1] - times[0]) / 4)
        self.scored = slice(int(np.searchsorted(times, times[0] + self.warm_up_s)), None)
        self.next_peak = np.zeros_like(usage)  # within the horizon after each step
        for ahead in range(1, len(times)):
            within = times[ahead:] - times[:-ahead] <= horizon_s
            if not within.any():
                break
            later = comparable_usage(usage[ahead:], requests[ahead:], requests[:-ahead])
            later[~within] = 0
            np.maximum(self.next_peak[:-ahead], later, out=self.next_peak[:-ahead])
        self.judged: Mask = (requests > 0) & (times + horizon_s <= times[-1])[:, None, None]

    def reclaimed(self, forecast: Floats) -> Floats:
        return np.maximum(self.requests - forecast, 0)

    def violated(self, forecast: Floats) -> Mask:
        """Where production outgrew, within the horizon, a forecast that left something to reclaim."""
        return self.judged & (forecast < self.requests) & (self.next_peak > forecast)

    def score(self, forecast: Floats) -> Score:
        scored, everywhere = self.scored, (0, 1)
        requests, reclaimed = self.requests[scored], self.reclaimed(forecast)[scored]
        judged = self.judged[scored].sum(axis=everywhere)
        violated = self.violated(forecast)[scored].sum(axis=everywhere)
        occupied = (requests[1:] > 0) & (requests[:-1] > 0)
        moved = np.abs(np.diff(share(reclaimed, requests), axis=0)) * occupied
        node_hours = np.diff(self.times[scored]) @ occupied.sum(axis=1) / HOUR
        return Score(
            reclaimed=share(reclaimed.sum(everywhere, float), requests.sum(everywhere, float)),
            violations=violated / np.where(judged, judged, np.nan),
            churn=moved.sum(everywhere, float) / np.maximum(node_hours, 1e-9),
        )

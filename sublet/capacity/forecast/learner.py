"""The leader's part of the forecaster: compare forecasts with what happened, and recalibrate."""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sublet.capacity.forecast.calibrated import CORRECTION_RANGE, INPUTS, model_inputs, usable_calibration
from sublet.capacity.forecast.examples import Examples
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.sums import ProfileSums
from sublet.capacity.forecast.windows import Windows
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import DAY, HOUR
from sublet.model.outlook import Calibration, ResourceCalibration

WINDOWS_PER_HORIZON = 12
REFIT_SECONDS = 12 * HOUR
CORRECTION_PER_HOUR = 0.05  # if every forecast were outgrown
AIM = 0.75  # of the risk: the promise is "at most", and a month's rate scatters around what is aimed at
RISK_MEMORY_SECONDS = 7 * DAY
SILENT_SECONDS = HOUR  # after which a node's peak is unknown


class _Opened(NamedTuple):
    at: float
    window: int
    rows: Rows  # the nodes that will become examples
    inputs: Floats


class Learner:
    """`calibration` is replaced at most once in a twelfth of the horizon."""

    def __init__(self, risk: float, horizon_s: float, saved: Calibration | None = None) -> None:
        self.calibration = usable_calibration(saved, risk, horizon_s)
        resources = self.calibration.cpu, self.calibration.memory
        self._weights: Floats = np.array([each.weights for each in resources], float)
        self._correction: Floats = np.array([each.correction for each in resources], float)
        self._windows_seen: Floats = np.array([each.windows for each in resources], float)
        self._violations_seen: Floats = np.array([each.violations for each in resources], float)
        self._prior = self._weights  # after a restart, what was learnt stands in for the examples
        self._aim = AIM * risk
        self._horizon_s = horizon_s
        self._stride_s = horizon_s / WINDOWS_PER_HORIZON
        self._examples = Examples(horizon_s, self._stride_s)
        self._windows = Windows(WINDOWS_PER_HORIZON + 1)
        self._opened: deque[_Opened] = deque()
        self._violations: Floats = np.zeros(2)  # since the last window opened
        self._fitted_at = -np.inf
        # Each node's latest report and forecast.
        self._heard_at: Floats = np.zeros(0)
        self._inputs: Floats = np.zeros((0, 2, INPUTS))
        self._requests: Floats = np.zeros((0, 2))
        self._forecast: Floats = np.zeros((0, 2))  # NaN where no pod is known yet

    def observe(
        self, now: float, rows: Rows, outlooks: Outlooks, sums: ProfileSums, forecast: Floats
    ) -> None:
        """Take in the reports of the nodes at `rows`, and the forecasts that were made from them."""
        self._grow(int(rows.max(initial=-1)) + 1 - len(self._heard_at))
        self._close_windows(now)
        heard = outlooks.reported
        rows = rows[heard]
        self._heard_at[rows] = now
        self._inputs[rows] = model_inputs(outlooks, sums)[heard]
        self._requests[rows] = sums.requests[heard]
        self._forecast[rows] = np.where(sums.requests > sums.unknown_requests, forecast, np.nan)[heard]
        usage, requests = outlooks[Feature.USAGE][heard], outlooks[Feature.REQUESTS][heard]
        self._violations += self._windows.follow(rows, usage, requests)
        if not self._opened or now - self._opened[-1].at >= self._stride_s:
            self._recalibrate(self._open_window(now))

    def forget(self, row: int) -> None:
        """Drop what is held for a row, before another node takes it."""
        if row < len(self._heard_at):
            self._drop(np.array([row]))

    def _drop(self, rows: Rows) -> None:
        self._forecast[rows] = np.nan
        self._windows.forget(rows)

    def _grow(self, nodes: int) -> None:
        if nodes > 0:
            nodes = max(nodes, len(self._heard_at) // 4)
            self._windows.grow(nodes)
            self._heard_at, self._inputs, self._requests, self._forecast = (
                np.concatenate([column, np.full((nodes, *column.shape[1:]), np.nan)])
                for column in (self._heard_at, self._inputs, self._requests, self._forecast)
            )

    def _close_windows(self, now: float) -> None:
        while self._opened and now - self._opened[0].at > self._horizon_s:
            opened = self._opened.popleft()
            self._windows.close(opened.window)
            peaks = self._windows.peak[opened.window, opened.rows]
            followed = self._heard_at[opened.rows] >= opened.at + self._horizon_s / 2
            whole = followed & ~np.isnan(peaks).any(axis=1)
            self._examples.add(opened.inputs[whole], peaks[whole])
            if now - self._fitted_at >= REFIT_SECONDS:
                self._weights = self._examples.fit(1 - self._aim, self._prior)
                self._fitted_at = now

    def _open_window(self, now: float) -> Floats:
        """Follow every node's latest forecast. Returns how many those are, for each resource."""
        self._drop(np.flatnonzero(now - self._heard_at > SILENT_SECONDS))
        window = (self._opened[-1].window + 1) % len(self._windows.peak) if self._opened else 0
        self._windows.open(window, self._requests, self._forecast)
        judged = ~np.isnan(self._forecast)
        rows = self._examples.choose(np.flatnonzero(judged.any(axis=1)))
        self._opened.append(_Opened(now, window, rows, self._inputs[rows]))
        counts: Floats = judged.sum(axis=0, dtype=float)
        return counts

    def _recalibrate(self, windows: Floats) -> None:
        """Raise the correction if there were more violations than aimed at, and lower it if fewer.

        A window counts as it opens, and a violation as it happens, so the correction need not wait a horizon.
        """
        excess = (self._violations - self._aim * windows) / np.maximum(windows, 1)
        step = CORRECTION_PER_HOUR * self._stride_s / HOUR * np.minimum(excess, WINDOWS_PER_HORIZON)
        self._correction = np.clip(self._correction + step, *CORRECTION_RANGE)
        fading = np.exp(-self._stride_s / RISK_MEMORY_SECONDS)
        self._windows_seen = self._windows_seen * fading + windows
        self._violations_seen = self._violations_seen * fading + self._violations
        self._violations = np.zeros(2)
        columns = self._weights, self._correction, self._windows_seen, self._violations_seen
        cpu, memory = (ResourceCalibration(*(column[at].tolist() for column in columns)) for at in range(2))
        self.calibration = replace(self.calibration, cpu=cpu, memory=memory)

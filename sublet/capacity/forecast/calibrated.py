"""The service's half of the default forecaster: one model for all nodes, held to the operator's risk."""

from collections import deque

import numpy as np

from sublet.capacity.forecast.arrays import DAY, HOUR, Floats, Mask, share
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.model import INPUTS, PeakModel, model_inputs
from sublet.capacity.forecast.sums import ProfileSums
from sublet.capacity.forecast.windows import Window
from sublet.model.outlook import FORECAST_VERSION, Calibration, ResourceCalibration

FALL_PER_HOUR = 0.005  # of the node's requests
WINDOWS_PER_HORIZON = 12
CORRECTION_RANGE = (-0.3, 1.0)
CORRECTION_PER_HOUR = 0.05
AIM = 0.85  # of the risk: the promise is "at most", and a month's rate scatters around what is aimed at
RISK_MEMORY_SECONDS = 7 * DAY


class CalibratedForecaster:
    """Forecasts a level that production outgrows in at most `risk` of the windows of `horizon_s`."""

    def __init__(self, risk: float, horizon_s: float, calibration: Calibration | None = None) -> None:
        self.risk = risk
        self.horizon_s = horizon_s
        self._stride_s = horizon_s / WINDOWS_PER_HORIZON
        self._correction: Floats = np.zeros(2)
        self._windows_seen: Floats = np.zeros(2)
        self._violations_seen: Floats = np.zeros(2)
        weights = None
        if calibration is not None and self._can_resume(calibration):
            saved = calibration.cpu, calibration.memory
            weights = np.array([resource.weights for resource in saved])
            self._correction = np.array([resource.correction for resource in saved])
            self._windows_seen = np.array([resource.windows for resource in saved])
            self._violations_seen = np.array([resource.violations for resource in saved])
        self._model = PeakModel(risk * AIM, horizon_s, self._stride_s, weights)
        self._open: deque[Window] = deque()
        self._step_per_window: Floats = np.zeros(2)
        self._updated_at = -np.inf
        self._held: Floats = np.zeros((0, 2))
        self._held_requests: Floats = np.zeros((0, 2))

    @property
    def risk_seen(self) -> Floats:
        """For CPU and memory, the share of about the last week's forecasts that production outgrew."""
        return share(self._violations_seen, self._windows_seen)

    def update(self, now: float, outlooks: Outlooks, sums: ProfileSums) -> Floats:
        """Learn from the latest reports, and forecast each node's peak as [node, resource]."""
        now = max(now, self._updated_at)
        self._follow_windows(now, outlooks)
        inputs, scale = model_inputs(outlooks, sums)
        expected = self._model.predict(inputs) * scale * np.exp(self._correction)
        expected = self._hold(now, np.maximum(expected, outlooks[Feature.USAGE]), outlooks)

        # Caution about pods that are young, or placed since the report, stops at the node's requests.
        unreported = np.maximum(sums.requests - outlooks[Feature.REQUESTS], 0)
        cautious = np.maximum(expected + sums.unexplored + unreported, sums.unknown_requests)
        peak = np.maximum(expected, np.minimum(cautious, sums.requests))
        peak = np.where(outlooks.reported[:, None], peak, sums.requests)

        if not self._open or now - self._open[-1].opened_at >= self._stride_s:
            self._open_window(now, peak, outlooks, sums, inputs, scale)
        self._updated_at = now
        return peak

    def forget(self, row: int) -> None:
        """Drop what is held for a row, before another node takes it."""
        self._held[row : row + 1] = 0
        for window in self._open:
            window.forget(row)

    def calibration(self) -> Calibration:
        """What a successor needs to go on from here."""
        columns = self._model.weights, self._correction, self._windows_seen, self._violations_seen
        cpu, memory = (ResourceCalibration(*(column[at].tolist() for column in columns)) for at in range(2))
        return Calibration(FORECAST_VERSION, self.risk, round(self.horizon_s), cpu, memory)

    def _can_resume(self, saved: Calibration) -> bool:
        promise = saved.version, saved.risk, saved.horizon_seconds
        return (
            promise == (FORECAST_VERSION, self.risk, round(self.horizon_s))
            and len(saved.cpu.weights) == len(saved.memory.weights) == INPUTS
        )

    def _hold(self, now: float, expected: Floats, outlooks: Outlooks) -> Floats:
        """Rise at once and fall slowly, except that pods which leave take their share with them."""
        if (added := len(expected) - len(self._held)) > 0:
            self._held = np.pad(self._held, [(0, added), (0, 0)])
            self._held_requests = np.pad(self._held_requests, [(0, added), (0, 0)])
        held, before = self._held[: len(expected)], self._held_requests[: len(expected)]
        requests = np.where(outlooks.reported[:, None], outlooks[Feature.REQUESTS], before)
        fall = min(FALL_PER_HOUR * (now - self._updated_at) / HOUR, 1)
        expected = np.maximum(expected, held * np.minimum(share(requests, before), 1) - fall * requests)
        held[:], before[:] = np.minimum(expected, requests), requests
        return expected

    def _follow_windows(self, now: float, outlooks: Outlooks) -> None:
        while self._open and now - self._open[0].opened_at > self.horizon_s:
            window = self._open.popleft()
            if self._updated_at - window.opened_at >= self.horizon_s / 2:  # not cut short by an outage
                self._model.learn(now, *window.examples())
        usage, requests = outlooks[Feature.USAGE], outlooks[Feature.REQUESTS]
        violations = sum(window.follow(usage, requests, outlooks.reported) for window in self._open)
        self._tally(violations=violations + np.zeros(2), windows=np.zeros(2))

    def _open_window(
        self, now: float, peak: Floats, outlooks: Outlooks, sums: ProfileSums, inputs: Floats, scale: Floats
    ) -> None:
        judged: Mask = outlooks.reported[:, None] & (sums.requests > sums.unknown_requests)
        sampled = self._model.choose_examples(np.flatnonzero(judged.any(axis=1)))
        limit = np.where(judged & (peak < sums.requests), peak, np.inf)
        self._open.append(
            Window(
                opened_at=now,
                requests=sums.requests.copy(),
                limit=limit,
                peak=np.zeros_like(peak),
                sampled=sampled,
                inputs=inputs[sampled].astype(np.float32),
                scale=scale[sampled],
                watched=outlooks.reported.copy(),
            )
        )
        windows = judged.sum(axis=0, dtype=float)
        self._step_per_window = CORRECTION_PER_HOUR * self._stride_s / HOUR / np.maximum(windows, 1)
        fading = np.exp(-self._stride_s / RISK_MEMORY_SECONDS)
        self._windows_seen *= fading
        self._violations_seen *= fading
        self._tally(violations=np.zeros(2), windows=windows)

    def _tally(self, *, violations: Floats, windows: Floats) -> None:
        """A window is credited its allowance when it opens and charged when outgrown, so neither waits."""
        self._windows_seen += windows
        self._violations_seen += violations
        excess = violations - AIM * self.risk * windows
        self._correction = np.clip(self._correction + self._step_per_window * excess, *CORRECTION_RANGE)

"""The regression of a node's next peak on its features, refitted as outcomes come in."""

from collections import deque

import numpy as np

from sublet.capacity.forecast.arrays import DAY, HOUR, Floats, Rows, share
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.quantile import fit_quantile
from sublet.capacity.forecast.sums import ProfileSums

INPUTS = len(Feature) + 2
TRAINING_SECONDS = 14 * DAY
MAX_EXAMPLES = 24_000
REFIT_SECONDS = 12 * HOUR
STIFFNESS = 1.0  # the prior's pull, against a loss summed over independent windows


def model_inputs(outlooks: Outlooks, sums: ProfileSums) -> tuple[Floats, Floats]:
    """The inputs, [node, resource, input], and the amount that they are shares of, [node, resource]."""
    scale = np.maximum(outlooks[Feature.REQUESTS], outlooks[Feature.PEAK_WEEK])
    # The profiles bring in what a workload did on other nodes.
    amounts = np.concatenate([outlooks.features, sums.mean[..., None], sums.room[..., None]], axis=-1)
    return share(amounts, scale[..., None]), scale


def prior_weights() -> Floats:
    """Before any outcome is known: the week's peak, and a margin for pods that outdo theirs."""
    weights = np.zeros(INPUTS)
    weights[Feature.PEAK_WEEK] = 1.0
    weights[Feature.POD_ROOM_WEEK] = 0.25
    weights[Feature.POD_ROOM_REQUEST] = 0.1
    return weights


class PeakModel:
    """A linear model of the 1 - `risk` quantile of the peak, one for CPU and one for memory."""

    def __init__(self, risk: float, horizon_s: float, stride_s: float, weights: Floats | None) -> None:
        self._prior = np.tile(prior_weights(), (2, 1)) if weights is None else weights
        self.weights = self._prior.copy()
        self._quantile = 1 - risk
        self._batches_per_horizon = horizon_s / stride_s
        self._batch_size = max(int(MAX_EXAMPLES * stride_s / TRAINING_SECONDS), 1)
        batches = min(int(TRAINING_SECONDS / stride_s), MAX_EXAMPLES)
        self._batches: deque[tuple[Floats, Floats]] = deque(maxlen=max(batches, 1))
        self._next_node = 0
        self._overlap = 1.0
        self._fitted_at = -np.inf

    def predict(self, inputs: Floats) -> Floats:
        predicted: Floats = np.einsum("nri,ri->nr", inputs, self.weights)
        return predicted

    def choose_examples(self, rows: Rows) -> Rows:
        """The nodes to learn from this time. They take turns, so memory does not grow with the cluster."""
        count = min(self._batch_size, len(rows))
        if count == 0:
            return rows
        self._overlap = max(self._batches_per_horizon * count / len(rows), 1)
        self._next_node = (self._next_node + count) % len(rows)
        return np.roll(rows, -self._next_node)[:count].copy()

    def learn(self, now: float, inputs: Floats, peaks: Floats) -> None:
        """Add examples whose windows have ended, and refit when that is due."""
        self._batches.append((inputs, peaks))
        if now - self._fitted_at < REFIT_SECONDS:
            return
        self._fitted_at = now
        inputs, peaks = (np.concatenate(column) for column in zip(*self._batches, strict=True))
        # Overlapping windows of one node tell the same story, so together they count as one.
        stiffness = STIFFNESS * self._overlap
        for resource, prior in enumerate(self._prior):
            self.weights[resource] = fit_quantile(
                inputs[:, resource].astype(float), peaks[:, resource], self._quantile, prior, stiffness
            )

"""A bounded store of forecasts whose outcome is known, and the weights that fit it."""

from collections import deque

import numpy as np

from sublet.capacity.forecast.arrays import share
from sublet.capacity.forecast.features import Feature
from sublet.capacity.forecast.quantile import fit_quantile
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import DAY

TRAINING_SECONDS = 14 * DAY
MAX_EXAMPLES = 24_000
STIFFNESS = 2.0  # the prior's pull, against a loss summed over independent windows
INDEPENDENT_NODES = 64  # in a larger cluster, nodes share their workloads and so their surprises


class Examples:
    """Examples come in batches, one every `stride_s`, and the oldest batch makes way."""

    def __init__(self, horizon_s: float, stride_s: float) -> None:
        batches = int(np.clip(TRAINING_SECONDS / stride_s, 1, MAX_EXAMPLES // 4))
        self._batches: deque[tuple[Floats, Floats]] = deque(maxlen=batches)
        self._batch_size = MAX_EXAMPLES // batches
        self._batches_per_horizon = horizon_s / stride_s
        self._turn = 0
        self._overlap = 1.0

    def choose(self, rows: Rows) -> Rows:
        """The nodes of the next batch. They take turns, so memory does not grow with the cluster."""
        if len(rows) == 0:
            return rows
        count = min(self._batch_size, len(rows))
        self._overlap = max(self._batches_per_horizon * count / min(len(rows), INDEPENDENT_NODES), 1)
        self._turn += count
        return rows[(self._turn + np.arange(count)) % len(rows)]

    def add(self, inputs: Floats, peaks: Floats) -> None:
        """Keep them as shares of each node's size, so that large and small nodes teach alike."""
        size = np.maximum(inputs[..., Feature.REQUESTS], inputs[..., Feature.PEAK_WEEK])
        self._batches.append((share(inputs, size[..., None]).astype(np.float32), share(peaks, size)))

    def fit(self, quantile: float, prior: Floats) -> Floats:
        """The weights, [resource, input], that forecast this quantile of the peak."""
        inputs, peaks = (np.concatenate(column) for column in zip(*self._batches, strict=True))
        # Overlapping windows of one node hold the same peak, so together they count as one.
        stiffness = STIFFNESS * self._overlap
        return np.array(
            [
                fit_quantile(inputs[:, at].astype(float), peaks[:, at], quantile, prior[at], stiffness)
                for at in range(2)
            ]
        )

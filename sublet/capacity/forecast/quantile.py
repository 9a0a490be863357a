"""Linear quantile regression that stays near a prior until the data says otherwise.

No weight is negative, so more usage never lowers a forecast, and it falls no faster than its features.
"""

import numpy as np

from sublet.model.arrays import Floats

SMOOTHING = 0.004  # the pinball loss is rounded over this width, so that Newton's method applies
MAX_STEPS = 40


def fit_quantile(
    inputs: Floats, outcomes: Floats, quantile: float, prior: Floats, stiffness: float
) -> Floats:
    """Minimise the summed pinball loss plus `stiffness / 2` times the squared distance to `prior`."""

    def cost(weights: Floats) -> float:
        error = outcomes - inputs @ weights
        pinball = quantile * error + SMOOTHING * np.logaddexp(0, -error / SMOOTHING)
        return float(pinball.sum() + stiffness / 2 * np.sum((weights - prior) ** 2))

    weights, lowest = prior, cost(prior)
    for _ in range(MAX_STEPS):
        covered = 0.5 + 0.5 * np.tanh((inputs @ weights - outcomes) / (2 * SMOOTHING))
        slope = inputs.T @ (covered - quantile) + stiffness * (weights - prior)
        curvature = (inputs.T * (covered * (1 - covered) / SMOOTHING)) @ inputs
        free = (weights > 0) | (slope < 0)  # the others are held at zero
        step = np.zeros_like(weights)
        step[free] = np.linalg.solve(curvature[free][:, free] + stiffness * np.eye(free.sum()), slope[free])
        while (reached := cost(tried := np.maximum(weights - step, 0))) > lowest and abs(step).max() > 1e-7:
            step /= 4
        weights, gain, lowest = tried, lowest - reached, reached
        if gain <= 1e-7 * lowest:
            break
    return weights

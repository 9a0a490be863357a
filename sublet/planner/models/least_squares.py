"""Least squares with no negative coefficient, which is what keeps a latency curve rising and convex."""

import numpy as np

from sublet.planner.arrays import Floats


def nonnegative_least_squares(features: Floats, targets: Floats) -> Floats:
    """Lawson and Hanson's active-set method, on the normal equations."""
    scale = np.linalg.norm(features, axis=0)
    scale[scale == 0] = 1
    size = len(scale)
    gram = features.T @ features / np.outer(scale, scale) + 1e-9 * np.eye(size)
    moments = features.T @ targets / scale
    solution, free = np.zeros(size), np.zeros(size, bool)
    for _ in range(3 * size):
        gradient = np.where(free, 0, moments - gram @ solution)
        if gradient.max() <= 1e-7 * abs(moments).max():
            break
        free[gradient.argmax()] = True
        while True:
            trial = np.zeros(size)
            trial[free] = np.linalg.solve(gram[free][:, free], moments[free])
            negative = np.flatnonzero(trial < 0)
            if not len(negative):
                break
            shares = solution[negative] / (solution[negative] - trial[negative])
            solution += shares.min() * (trial - solution)
            free[negative[shares.argmin()]] = False
        solution = trial
    return np.asarray(solution / scale)

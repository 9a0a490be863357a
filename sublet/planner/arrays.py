"""Names for the arrays that the planner passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]


def split_by(labels: Ints, order: Ints) -> list[Ints]:
    """The indices with each label from 0 up, given an `order` that sorts the labels."""
    return np.split(order, np.cumsum(np.bincount(labels))[:-1])

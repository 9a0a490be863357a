"""The array types of the forecasts, and the two operations that they all use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


def sum_by_node(node_rows: Rows, amounts: Floats, nodes: int) -> Floats:
    """Add up the pods' amounts, [pod, resource], into [node, resource]."""
    totals = np.empty((nodes, 2))
    for resource in range(2):
        totals[:, resource] = np.bincount(node_rows, amounts[:, resource], nodes)
    return totals


def share(part: Floats, whole: Floats) -> Floats:
    """`part / whole`, where less than one millicore or byte counts as one."""
    return part / np.maximum(whole, 1.0)

"""The two array operations that all the forecasts use."""

import numpy as np

from sublet.model.arrays import Floats, Rows


def sum_by_node(node_rows: Rows, amounts: Floats, nodes: int) -> Floats:
    """Add up the pods' amounts, [pod, resource], into [node, resource]."""
    totals = np.empty((nodes, 2))
    for resource in range(2):
        totals[:, resource] = np.bincount(node_rows, amounts[:, resource], nodes)
    return totals


def share(part: Floats, whole: Floats) -> Floats:
    """`part / whole`, where less than one millicore or byte counts as one."""
    return part / np.maximum(whole, 1.0)

"""Places pods on nodes by their requests, for samples that name no node."""

import heapq
import zlib
from typing import NamedTuple

import numpy as np

from sublet.model.arrays import Floats, Rows

PODS_PER_NODE = 110


class Lives(NamedTuple):
    """A row for each pod."""

    workload: Rows
    first: Rows  # the step at which it arrives
    last: Rows
    requests: Floats  # on arrival


def pack(lives: Lives, workloads: list[str], size: Floats) -> Rows:
    """Each pod's node: the one its workload left if there is room, else the first with room, or a new one."""
    # Names that sort together are often alike. Their hashes mix them, the same way in every run.
    shuffled = np.array([zlib.crc32(name.encode()) for name in workloads])[lives.workload]
    whole = np.append(size, PODS_PER_NODE)
    needs = np.minimum(np.column_stack([lives.requests, np.ones(len(shuffled))]), whole)
    free = np.zeros((0, 3))
    node_of_pod = np.zeros(len(shuffled), np.intp)
    vacated: dict[int, int] = {}
    running: list[tuple[int, int]] = []
    for pod in np.lexsort([shuffled, lives.first]).tolist():
        while running and running[0][0] < lives.first[pod]:
            _, gone = heapq.heappop(running)
            free[node_of_pod[gone]] += needs[gone]
            vacated[lives.workload[gone]] = node_of_pod[gone]
        fits = np.append((free >= needs[pod]).all(axis=1), True)
        node = vacated.pop(lives.workload[pod], None)
        if node is None or not fits[node]:
            node = int(fits.argmax())
        if node == len(free):
            free = np.vstack([free, whole])
        free[node] -= needs[pod]
        node_of_pod[pod] = node
        heapq.heappush(running, (int(lives.last[pod]), pod))
    return node_of_pod

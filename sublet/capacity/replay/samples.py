"""Recorded usage as it is read, whatever its source."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sublet.model.arrays import Floats, Mask

MAX_SAMPLES = 100_000_000
MILLI = np.array([1000, 1], np.float32)  # turns (cores, bytes) into the units used inside

Codes = NDArray[np.int32]
Given = tuple[float | None, float | None]  # millicores and bytes, where the user gave them


@dataclass(frozen=True, slots=True)
class Names:
    """A column of text: each row is a place in `names`, which is sorted."""

    names: list[str]
    codes: Codes

    @classmethod
    def of(cls, names: list[str], codes: NDArray[np.integer]) -> "Names":
        """From names in any order, perhaps repeated."""
        ordered = sorted(set(names))
        place = {name: at for at, name in enumerate(ordered)}
        return cls(ordered, np.array([place[name] for name in names], np.int32)[codes])

    def __getitem__(self, row: int) -> str:
        return self.names[int(self.codes[row])]


@dataclass(frozen=True, slots=True)
class Samples:
    """A row for each pod and moment, in any order. Amounts are [row, resource]; NaN is a missing value."""

    time_s: Floats
    workload: Names
    usage: Floats
    requests: Floats
    pod: Names | None = None  # without it, a workload has one pod on each of its nodes
    node: Names | None = None
    node_sizes: Mapping[str, tuple[float, float]] = field(default_factory=dict)


def is_measured(usage: Floats) -> Mask:
    """A row counts only with both a CPU and a memory usage. Each reader refuses an input with no such row."""
    measured: Mask = ~np.isnan(usage[:, 0] + usage[:, 1])
    return measured

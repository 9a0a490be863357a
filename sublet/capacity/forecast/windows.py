"""Forecasts that are waiting for their outcome, and the examples that they leave behind."""

from dataclasses import dataclass

import numpy as np

from sublet.capacity.forecast.arrays import Floats, Mask, Rows, share


@dataclass(slots=True)
class Window:
    """One moment's forecasts for all nodes, followed for one horizon. Arrays are [node, resource]."""

    opened_at: float
    requests: Floats
    limit: Floats  # the forecast; infinite where it lent nothing, and once it has been outgrown
    peak: Floats
    sampled: Rows  # the nodes that become examples, with their inputs and the unit that those are in
    inputs: Floats
    scale: Floats
    watched: Mask  # [node]: reporting ever since

    def follow(self, usage: Floats, requests: Floats, reported: Mask) -> Floats:
        """Take in a sample; for each resource, how many forecasts it is the first to outgrow."""
        nodes = len(self.peak)
        # Requests that came later were taken from the unallocated part, not from what this forecast lent.
        usage = usage[:nodes] * np.minimum(share(self.requests + 1, requests[:nodes]), 1)
        self.watched &= reported[:nodes]
        np.maximum(self.peak, usage, out=self.peak)
        outgrown = usage > self.limit
        self.limit[outgrown] = np.inf
        counts: Floats = outgrown.sum(axis=0, dtype=float)
        return counts

    def examples(self) -> tuple[Floats, Floats]:
        """The inputs and the peak, in the inputs' unit, of each sampled node that was watched to the end."""
        whole = self.watched[self.sampled]
        return self.inputs[whole], share(self.peak[self.sampled], self.scale)[whole]

    def forget(self, row: int) -> None:
        if row < len(self.watched):
            self.watched[row] = False
            self.limit[row] = np.inf

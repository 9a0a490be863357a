"""Steers a planned microservice away from the nodes where its model predicts the most interference."""

from collections.abc import Callable

import numpy as np

from extender.advisor import Advisor
from sublet.model.arrays import Floats, Rows
from sublet.model.objective import LatencyObjective
from sublet.model.pods import Pod
from sublet.model.store import Store
from sublet.planner.online.utilisation import NodeUtilisation

_NOTICEABLE = 0.05  # of a microservice's latency, between an idle node and a full one


class InterferenceAdvisor(Advisor):
    """The models come from the objectives' status, so every replica advises alike."""

    weight = 4.0  # a model of this very workload says more than any general rule

    def __init__(
        self, objectives: Store[LatencyObjective], utilisation: NodeUtilisation, clock: Callable[[], float]
    ) -> None:
        self._utilisation, self._clock = utilisation, clock
        self._weights: dict[str, dict[str, Floats]] = {}  # by workload, then by objective
        objectives.listen(self._objective_changed)

    def scores(self, pod: Pod, rows: Rows) -> Floats | None:
        if (by_objective := self._weights.get(pod.workload)) is None:
            return None
        # Of two objectives that name one Deployment, every replica must pick the same.
        slowdown = by_objective[min(by_objective)] @ self._utilisation.of_rows(rows, self._clock())
        known = ~np.isnan(slowdown)
        if not known.any():
            return None
        return np.asarray(1 - np.where(known, slowdown, slowdown[known].mean()).clip(0, 1))

    def _objective_changed(self, old: LatencyObjective | None, new: LatencyObjective | None) -> None:
        if old is not None:
            for workload in _weights_by_workload(old):
                del self._weights[workload][old.metadata.name]
                if not self._weights[workload]:
                    del self._weights[workload]
        if new is not None:
            for workload, weights in _weights_by_workload(new).items():
                self._weights.setdefault(workload, {})[new.metadata.name] = weights


def _weights_by_workload(objective: LatencyObjective) -> dict[str, Floats]:
    """CPU's and memory's shares of the latency that a full node would add."""
    weights = {}
    for each in objective.status.microservices:
        if each.deployment and each.sensitivity:
            added = np.array([each.sensitivity.cpu_ms, each.sensitivity.memory_ms])
            if added.sum() > _NOTICEABLE * each.predicted_ms:
                weights[f"{objective.metadata.namespace}/Deployment/{each.deployment}"] = added / added.sum()
    return weights

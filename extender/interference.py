"""Steers a planned microservice away from the nodes where its model predicts the most interference."""

from collections.abc import Callable

import numpy as np

from extender.advice import Advisor, Scores
from sublet.model.objective import LatencyObjective
from sublet.model.pods import Pod
from sublet.model.state import Rows
from sublet.model.store import Store
from sublet.planner.online.hosts import Hosts

_NOTICEABLE = 0.05  # of a microservice's latency, between an idle node and a full one


class InterferenceAdvisor(Advisor):
    """The models come from the objectives' status, so every replica advises alike."""

    weight = 4.0  # a model of this very workload says more than any general rule

    def __init__(self, objectives: Store[LatencyObjective], hosts: Hosts, clock: Callable[[], float]) -> None:
        self._hosts, self._clock = hosts, clock
        self._blame: dict[str, dict[str, Scores]] = {}  # by workload and objective: CPU's and memory's share
        objectives.listen(self._objective_changed)

    def scores(self, pod: Pod, rows: Rows) -> Scores | None:
        if (blames := self._blame.get(pod.workload)) is None:
            return None
        slowdown = blames[min(blames)] @ self._hosts.utilisation(rows, self._clock())
        known = ~np.isnan(slowdown)
        if not known.any():
            return None
        return np.asarray(1 - np.where(known, slowdown, slowdown[known].mean()).clip(0, 1))

    def _objective_changed(self, old: LatencyObjective | None, new: LatencyObjective | None) -> None:
        if old is not None:
            for workload in _blame_by_workload(old):
                del self._blame[workload][old.metadata.name]
                if not self._blame[workload]:
                    del self._blame[workload]
        if new is not None:
            for workload, blame in _blame_by_workload(new).items():
                self._blame.setdefault(workload, {})[new.metadata.name] = blame


def _blame_by_workload(objective: LatencyObjective) -> dict[str, Scores]:
    blames = {}
    for each in objective.status.microservices:
        if each.deployment and each.sensitivity:
            added = np.array([each.sensitivity.cpu_ms, each.sensitivity.memory_ms])
            if added.sum() > _NOTICEABLE * each.predicted_ms:
                blames[f"{objective.metadata.namespace}/Deployment/{each.deployment}"] = added / added.sum()
    return blames

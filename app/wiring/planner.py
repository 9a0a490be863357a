"""LatencyObjectives: their loop on the leader, and their placement advice on every replica."""

import time

from app.service import Service
from extender.interference import InterferenceAdvisor
from sublet.capacity.book import Book
from sublet.cluster.objectives import watch_objectives
from sublet.model.objective import LatencyObjective
from sublet.model.policy.sections import LivePolicy
from sublet.model.store import Store
from sublet.planner.online.loop import ObjectiveLoop
from sublet.planner.online.utilisation import NodeUtilisation
from sublet.planner.settings import PLANNER


def wire(service: Service) -> None:
    if service.api is None:
        return
    inputs = service.part(Book).inputs
    objectives, utilisation, policy = (
        Store[LatencyObjective](),
        NodeUtilisation(service.state),
        LivePolicy(PLANNER),
    )

    def refresh(node: str) -> None:
        report = inputs.reports.get(node)
        utilisation.record(node, report.status if report else None)

    inputs.reports.listen(lambda old, new: refresh(report.node) if (report := new or old) else None)
    service.state.nodes.listen(lambda _, new: refresh(new.name) if new else None)
    inputs.policy.listen(lambda _, new: policy.update(new.data if new else {}))

    service.watch(watch_objectives(service.api, objectives))
    service.extender.advisors.append(InterferenceAdvisor(objectives, utilisation, time.time))
    service.leader_loops.add(
        "plan", ObjectiveLoop(service.api, objectives, policy, utilisation, service.events).run
    )

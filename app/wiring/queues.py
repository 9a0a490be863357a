"""The queues: their watches, admission steps, release loop and REST routes."""

from app.queue_routes import yunikorn_routes
from app.service import Service
from sublet.queues.in_memory import InMemory
from sublet.queues.releaser import Releaser
from sublet.queues.snapshot import source_watches
from sublet.queues.sources import Sources
from sublet.queues.tracker import Tracker
from webhook.queueing import Queueing


def wire(service: Service) -> None:
    api, chain = service.api, service.admission
    sources = Sources(service.state, chain.rules.priority_classes)
    tracker = service.part(Tracker, lambda: Tracker(sources))
    queueing = Queueing(tracker)
    chain.mutations.append(queueing.mutate)
    chain.template_mutations.append(queueing.mutate_template)
    chain.validations.append(queueing.validate)
    service.after_sync("queues", tracker.run)
    # Admission asks where a pod's application runs, and an empty engine would say nowhere.
    service.conditions["has counted the queued pods"] = lambda: tracker.is_built
    service.routes.include_router(yunikorn_routes(tracker))
    if api is None:
        tracker.outlet = InMemory(service.state.pods, service.events)
    else:
        service.watch(*source_watches(api, sources))
        service.leader_loops.add("queue releases", lambda: Releaser(api, tracker, service.events).run())

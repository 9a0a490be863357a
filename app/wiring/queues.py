"""The queues: their watches, admission steps, release loop and REST routes."""

from app.queue_routes import yunikorn_routes
from app.service import Service
from sublet.cluster.loops import every
from sublet.cluster.queues import watch_seal_secret
from sublet.queues.in_memory import InMemory
from sublet.queues.releaser import Releaser
from sublet.queues.snapshot import source_watches
from sublet.queues.sources import Sources
from sublet.queues.tracker import Tracker
from webhook.queueing import Queueing
from webhook.seals import Seals
from webhook.submitters import Submitters


def wire(service: Service) -> None:
    api, chain = service.api, service.admission
    sources = Sources(service.state, chain.rules.priority_classes)
    tracker = service.part(Tracker, lambda: Tracker(sources))
    seals = Seals()
    submitters = Submitters(tracker, seals)
    queueing = Queueing(tracker, submitters)
    chain.mutations.append(queueing.mutate)
    chain.template_mutations.append(submitters.stamp_template)
    chain.validations.append(queueing.validate)
    service.after_sync("queues", tracker.run)
    # Admission asks where a pod's application runs, and an empty engine would say nowhere.
    service.conditions["has counted the queued pods"] = lambda: tracker.is_built
    service.routes.include_router(yunikorn_routes(tracker))
    if api is None:
        tracker.outlet = InMemory(service.state.pods, service.events)
    else:
        service.watch(*source_watches(api, sources), watch_seal_secret(api, seals.store))
        service.after_sync("share the key of the seals", every(1, lambda: seals.share(api)))
        service.conditions["has the key of the seals"] = lambda: seals.is_shared
        service.leader_loops.add("queue releases", lambda: Releaser(api, tracker, service.events).run())

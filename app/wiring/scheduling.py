"""The extender's own loop."""

from functools import partial

from app.service import Service
from extender.waking import Waker
from sublet.cluster.loops import every
from sublet.cluster.pods import wake


def wire(service: Service) -> None:
    if service.api is not None:
        waker = Waker(service.state, service.extender, partial(wake, service.api))
        service.after_sync("wake pending pods", every(1, waker.wake_those_that_fit))

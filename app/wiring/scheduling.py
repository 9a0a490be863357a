"""The extender's own loop."""

from functools import partial

from app.service import Service
from extender.second_chance import SecondChances
from sublet.cluster.loops import every
from sublet.cluster.pods import wake


def wire(service: Service) -> None:
    if service.api is not None:
        chances = SecondChances(service.state, service.extender, partial(wake, service.api))
        service.after_sync("second chances", every(1, chances.give))

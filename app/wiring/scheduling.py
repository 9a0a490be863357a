"""The extender's own loop."""

from functools import partial

from app.service import Service
from extender.second_chance import wake_those_that_fit
from sublet.cluster.loops import every


def wire(service: Service) -> None:
    if service.api is not None:
        wake = partial(wake_those_that_fit, service.api, service.state, service.extender)
        service.after_sync("second chances", every(1, wake))

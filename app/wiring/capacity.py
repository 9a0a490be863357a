"""Forecasts, offers, placement and rebalancing.

`service.part(Book)` is the latest survey, and its `inputs` hold the reports, profiles and policy.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from app.service import Service
from extender.lag import LagAdvisor
from extender.load import LoadAdvisor
from sublet.capacity import metrics
from sublet.capacity.book import Book
from sublet.capacity.calibration_keeper import CalibrationKeeper, SaveCalibration
from sublet.capacity.inputs import Inputs
from sublet.capacity.mover import Mover
from sublet.capacity.policy_status import review_policy
from sublet.capacity.profile_keeper import ProfileKeeper, SaveProfiles
from sublet.capacity.publisher import Publisher
from sublet.cluster.api import Api
from sublet.cluster.capacity import publish_figures, save_calibration, save_profile_set
from sublet.cluster.loops import Loop, every
from sublet.operations.sample.writes import InMemoryWrites

Clock = Callable[[], float]


def wire(service: Service, clock: Clock = time.time) -> None:
    book = service.part(Book, lambda: Book(Inputs(service.state)))
    service.extender.advisors.append(LoadAdvisor(book, clock))

    async def export() -> None:
        metrics.export(book)

    service.after_sync("survey", _ticking(0.25, book.refresh, clock))
    service.after_sync("capacity metrics", every(2, export))
    if service.api is None:
        _wire_in_memory(service, book, clock)
    else:
        _wire_to_cluster(service, service.api, book, clock)


def _wire_to_cluster(service: Service, api: Api, book: Book, clock: Clock) -> None:
    service.watch(*book.inputs.watches(api))
    service.extender.advisors.append(LagAdvisor(book, clock))
    service.conditions["has surveyed every node"] = lambda: book.ready

    def is_current() -> bool:
        """While a watch is cut off, what we take to be bound may not be."""
        return all(watch.current for watch in service.watches if watch.resource in ("pods", "nodes"))

    # Each is made anew when this replica becomes leader, since another has led in between.
    async def publish() -> None:
        publisher = Publisher(book, partial(publish_figures, api), service.events)

        async def step() -> None:
            if is_current():
                await publisher.publish(clock())
            else:
                publisher.restart_timers()

        await every(0.5, step)()

    async def rebalance() -> None:
        mover = Mover(book, api, service.events)

        async def step() -> None:
            if is_current():
                await mover.rebalance(clock())

        await every(1, step)()

    service.leader_loops.add("publish offers", publish)
    service.leader_loops.add("rebalance", rebalance)
    service.leader_loops.add("review policy", every(2, partial(review_policy, book, api, service.events)))
    for name, loop in _keepers(book, partial(save_profile_set, api), partial(save_calibration, api), clock):
        service.leader_loops.add(name, loop)


def _wire_in_memory(service: Service, book: Book, clock: Clock) -> None:
    writes = InMemoryWrites(book.inputs)
    publisher = Publisher(book, writes.publish_figures, service.events)
    service.after_sync("publish offers", _ticking(0.5, publisher.publish, clock))
    for name, loop in _keepers(book, writes.save_profile_set, writes.save_calibration, clock):
        service.after_sync(name, loop)


def _keepers(
    book: Book, profiles: SaveProfiles, calibration: SaveCalibration, clock: Clock
) -> list[tuple[str, Loop]]:
    async def run(seconds: float, create: Callable[[], ProfileKeeper | CalibrationKeeper]) -> None:
        keeper = create()
        with keeper.following():
            await _ticking(seconds, keeper.keep, clock)()

    return [
        ("keep profiles", partial(run, 0.25, partial(ProfileKeeper, book.inputs, profiles))),
        ("keep calibration", partial(run, 1, partial(CalibrationKeeper, book, calibration))),
    ]


def _ticking(seconds: float, step: Callable[[float], Awaitable[None]], clock: Clock) -> Loop:
    return every(seconds, lambda: step(clock()))

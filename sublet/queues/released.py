"""The pods past the gate, which hold quota until they end."""

from functools import lru_cache

from sublet.queues.applications import Ask, set_member
from sublet.queues.bookkeeper import Bookkeeper
from sublet.queues.shapes import Want
from sublet.queues.sources import Sources
from sublet.queues.tree import VictimClass
from sublet.queues.units import add

_shared_victim_class = lru_cache(maxsize=1024)(VictimClass)


class ReleasedPods:
    def __init__(self, sources: Sources, bookkeeper: Bookkeeper) -> None:
        self.unstarted: dict[Ask, None] = {}  # those that are not running yet
        self.departing: dict[Ask, None] = {}  # those on their way out
        self._sources, self._bookkeeper, self._cluster = sources, bookkeeper, bookkeeper.cluster

    def count(self, ask: Ask, sign: int) -> None:
        """Enter the pod, or with -1 strike it out."""
        application, spark = ask.application, ask.application.spark
        self._bookkeeper.enter(ask.lane.accounts, "used", ask.shape, sign)
        add(application.used, ask.shape.charge, sign)
        add(application.released_in, {ask.lane: 1}, sign)
        set_member(self.unstarted, ask, sign > 0 and ask.pod.phase == "Pending")
        if spark and ask.ticket.role:
            set_member(spark.drivers if ask.is_driver else spark.executors, ask, sign > 0)
        if ask.leaving:
            self._bookkeeper.enter((*ask.lane.accounts, self._cluster), "leaving", ask.shape, sign)
            set_member(self.departing, ask, sign > 0)
        else:
            self._count_staying(ask, sign)
        if sign < 0 and ask.in_flight is not None:
            self._bookkeeper.cancel(ask.in_flight)
            ask.in_flight = None

    def seat(self, ask: Ask, booked: list[int]) -> None:
        """Keep room on the nodes until it is bound: any that is free, or else what was `booked` for it."""
        want, seats, constraints = Want(ask.shape), self._cluster.seats, ask.shape.constraints
        rows = seats.find([want])[0] or booked
        # A pod that waits for certain nodes, or for none that exist, takes no room from pods elsewhere.
        takes_any_node = not constraints.node_selector and not constraints.node_terms
        if rows or (takes_any_node and seats.could_hold([want])):
            ask.in_flight = self._bookkeeper.book(want, [self._cluster], "used", rows)

    def _count_staying(self, ask: Ask, sign: int) -> None:
        if ask.gang:
            set_member(ask.gang.released, ask, sign > 0)
        running = ask.lane.leaf.running
        if sign > 0:
            ask.victim_class = self._victim_class(ask)
            running.setdefault(ask.victim_class, {})[ask] = None
        elif ask.victim_class is not None:
            del running[ask.victim_class][ask]
            if not running[ask.victim_class]:
                del running[ask.victim_class]

    def _victim_class(self, ask: Ask) -> VictimClass:
        # Executors go first and drivers last, since a driver takes its whole application with it.
        cost = 0 if ask.is_executor else 3 if ask.is_driver else 2 if ask.gang else 1
        cost += 0 if self._sources.allows_preemption(ask.pod, ask.ticket) else 4
        return _shared_victim_class(cost, ask.pod.priority, ask.pod.is_production, ask.shape.family.resources)

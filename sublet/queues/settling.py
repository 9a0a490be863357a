"""What follows for an application or a gang when its pods change.

It is worked out from how things stand, never from what happened, so a new leader reaches the same state.
"""

from sublet.queues.applications import Application, Ask
from sublet.queues.bookkeeper import Bookkeeper
from sublet.queues.gangs import Gang, Phase
from sublet.queues.shapes import Want
from sublet.queues.sources import Sources
from sublet.queues.tree import Lane, Tree
from sublet.queues.verdicts import estimate_executor, kind_of

STARTING_SECONDS = 300  # how long one application may hold up a `stateaware` queue


class Settling:
    def __init__(self, sources: Sources, tree: Tree, bookkeeper: Bookkeeper) -> None:
        self.applications: dict[Application, None] = {}  # those that are unsettled
        self.gangs: dict[Gang, None] = {}
        self._sources, self._tree, self._bookkeeper = sources, tree, bookkeeper

    @property
    def is_done(self) -> bool:
        return not (self.applications or self.gangs)

    def settle_one(self, now: float) -> None:
        if self.gangs:
            self._settle_gang(self.gangs.popitem()[0], now)
        else:
            self._settle_application(self.applications.popitem()[0], now)

    def changed(self, ask: Ask) -> None:
        self.applications[ask.application] = None
        if ask.gang is not None:
            self.gangs[ask.gang] = None

    def released(self, ask: Ask) -> list[int]:
        """Count a pod in, and hand it whatever was put by for it. Returns the seat that came with that."""
        application, gang, spark = ask.application, ask.gang, ask.application.spark
        application.releases += 1
        if not application.released_in:
            application.started_at = ask.since
        seats: list[int] = []
        if ask.is_executor and spark is not None and spark.kept is not None:
            seats, spark.kept = self._bookkeeper.cancel(spark.kept), None
        if gang is not None:
            gang.parts[ask.part].came += 1
            gang.has_run = True
            if booking := gang.booking_for(ask):
                seats = self._bookkeeper.cancel(booking, 1)
                if not booking.want.copies:
                    gang.bookings[ask.part].remove(booking)
        return seats

    def finished(self, ask: Ask, now: float, *, was_seen_live: bool) -> None:
        if ask.is_driver and ask.application.spark is not None:
            ask.application.spark.finished_drivers.add(ask.pod.uid)
            ask.application.spark.orphaned_at = now
        if ask.gang is not None:
            ask.gang.succeeded += ask.pod.phase == "Succeeded"
            ask.gang.parts[ask.part].came += bool(ask.gang.released) and not was_seen_live
        self.changed(ask)

    def forgot(self, ask: Ask) -> None:
        if ask.application.spark is not None:
            ask.application.spark.finished_drivers.discard(ask.pod.uid)
        if ask.gang is not None:
            ask.gang.succeeded -= ask.pod.phase == "Succeeded"

    def start_gang(self, gang: Gang, wants: list[Want], lane: Lane, now: float) -> None:
        gang.phase, gang.timed_from, gang.is_inherited = Phase.STARTING, now, False
        for booking in self._bookkeeper.book_all(wants, lane.accounts, "used"):
            gang.bookings.setdefault(booking.want.part, []).append(booking)

    def disband(self, gang: Gang) -> None:
        """From here on its pods go one by one."""
        for bookings in gang.bookings.values():
            for booking in bookings:
                self._bookkeeper.cancel(booking)
        gang.bookings, gang.phase, gang.timed_from = {}, Phase.ORDINARY, None
        self.gangs[gang] = None

    def _settle_gang(self, gang: Gang, now: float) -> None:
        if gang.has_run and not gang.released:  # this run is over, and the next starts together again
            self.disband(gang)
            gang.phase, gang.has_run = Phase.FORMING, False
            for part in gang.parts.values():
                part.came = 0
        if gang.phase is Phase.FORMING and gang.terms.is_pod_group and gang.succeeded and not gang.released:
            gang.phase = Phase.ORDINARY  # a Job's last completions are fewer than its minimum
        if gang.phase is Phase.FORMING:
            gang.count(self._sources.pod_group)
            if gang.released:
                self._inherit(gang, now)
        self.applications.update(dict.fromkeys(gang.applications))

    def _inherit(self, gang: Gang, now: float) -> None:
        """It was started by another leader, or before a rebuild."""
        first = min(gang.released, key=lambda ask: ask.since)
        if now - first.since < gang.timeout:
            self.start_gang(gang, gang.missing, first.lane, first.since)
            gang.is_inherited = True
        else:
            gang.phase = Phase.ORDINARY

    def _settle_application(self, application: Application, now: float) -> None:
        self._count_as_running(application)
        self._keep_room_for_executor(application)
        leaf = application.leaf
        if leaf.properties.sort_policy == "stateaware":
            is_young = now - application.started_at < STARTING_SECONDS
            if application.used and application.releases == 1 and is_young:
                leaf.starting[application] = None
            elif application in leaf.starting:
                del leaf.starting[application]
                self._bookkeeper.wake(leaf)
        for line in application.lines.values():
            head = line.head
            assert head is not None
            if (kind := kind_of(head)) == line.kind:
                line.refresh()
            else:
                line.join(None, None)
                line.join(kind and self._tree.line(head.lane, kind), kind)

    def _count_as_running(self, application: Application) -> None:
        """Once in every account where it has a released pod."""
        accounts = tuple({account: None for lane in application.released_in for account in lane.accounts})
        if accounts == application.running_in:
            return
        for account in application.running_in:
            account.applications_running -= 1
            self._bookkeeper.wake(account)
        for account in accounts:
            account.applications_running += 1
        application.running_in = accounts

    def _keep_room_for_executor(self, application: Application) -> None:
        """A driver without executors, at its start or under dynamic allocation, keeps room for one."""
        if (spark := application.spark) is None:
            return
        driver = None if spark.executors else spark.driver
        is_booked = driver is not None and driver.gang is not None and any(driver.gang.bookings.values())
        shape = estimate_executor(driver, self._bookkeeper.cluster) if driver and not is_booked else None
        if spark.kept is not None and spark.kept.want.shape is not shape:
            self._bookkeeper.cancel(spark.kept)
            spark.kept = None
        if driver is not None and shape is not None and spark.kept is None:
            (spark.kept,) = self._bookkeeper.book_all([Want(shape)], driver.lane.accounts, "kept")

"""Which application, gang and accounts each pod belongs to."""

from collections.abc import Hashable
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from sublet.model.pods import Pod
from sublet.queues.accounts import Account, Group
from sublet.queues.applications import Application, Ask, Spark
from sublet.queues.bookkeeper import Bookkeeper
from sublet.queues.gangs import Gang, gang_key
from sublet.queues.namespaces import QuotaEntry
from sublet.queues.placement import place_existing
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import shape_of
from sublet.queues.sources import Sources
from sublet.queues.tickets import SparkRole, Ticket, application_id, follows_application, ticket_of
from sublet.queues.tree import Tree
from sublet.queues.units import VCORE

# An application that has been idle for longer starts again from the back of the line.
IDLE_SECONDS = 30


class Registry:
    def __init__(self, sources: Sources, tree: Tree, bookkeeper: Bookkeeper) -> None:
        self.asks: dict[str, Ask] = {}  # by UID
        self.applications: dict[tuple[str, str], tuple[Application, ...]] = {}  # by namespace and ID
        self.gangs: dict[Hashable, Gang] = {}
        self.sparks: dict[Application, Spark] = {}
        self.quotas: WeakValueDictionary[tuple[str, str], Account] = WeakValueDictionary()
        self._groups: WeakValueDictionary[tuple[str, str], Group] = WeakValueDictionary()
        self._sources, self._tree, self._bookkeeper = sources, tree, bookkeeper
        self._place = lru_cache(maxsize=4096)(partial(place_existing, tree.config))

    def add(self, pod: Pod) -> Ask:
        ticket = ticket_of(pod)
        application = self._join_application(pod, ticket)
        quotas = tuple(map(self._quota, self._sources.quota_entries(pod)))
        lane = self._tree.lane(application.leaf, ticket.user, self._group(pod, ticket), quotas)
        shape = shape_of(pod.requests, pod.constraints)
        ask = self.asks[pod.uid] = Ask(pod, ticket, shape, application, lane, None, pod.created_at)
        application.asks[ask] = None
        if ticket.role is not None and application.spark is None:
            application.spark = self.sparks[application] = Spark()
        if ask.is_executor and application.spark is not None:
            application.spark.executor = application.leaf.executor = shape
        if ticket.gang is not None:
            key = gang_key(pod, ticket.gang, application.id)
            ask.gang = self.gangs[key] = self.gangs.get(key) or Gang(key, ticket.gang, pod.created_at)
            ask.gang.applications[application] += 1
            ask.gang.learn(ask)
        return ask

    def unlink(self, ask: Ask) -> None:
        """From its application and its gang, which end with their last pod."""
        application, gang = ask.application, ask.gang
        del application.asks[ask]
        if gang is not None:
            gang.applications[application] -= 1
            if not gang.applications[application]:
                del gang.applications[application]
            if not gang.applications:
                del self.gangs[gang.key]
        if not application.asks:
            self._remove_application(application)

    def application_for(self, pod: Pod, ticket: Ticket) -> Application | None:
        """The one that a new pod would join. It may have finished."""
        namesakes = self.applications.get((pod.namespace, application_id(pod, ticket)))
        if namesakes is None:
            return None
        if follows_application(pod, ticket):
            if live := next((application for application in namesakes if application.live), None):
                return live
            if ticket.role is SparkRole.EXECUTOR:
                return namesakes[-1]
        for application in namesakes:
            is_alike = application.user == ticket.user and application.named_queue == ticket.queue
            if is_alike or application.leaf.path == self._path_for(pod, ticket):
                return application
        return None

    def _join_application(self, pod: Pod, ticket: Ticket) -> Application:
        if (application := self.application_for(pod, ticket)) is None:
            return self._add_application(pod, ticket)
        is_reused = not application.live and ticket.role is not SparkRole.EXECUTOR
        if is_reused or not follows_application(pod, ticket):
            application.user, application.named_queue = ticket.user, ticket.queue
        if is_reused and pod.created_at - application.ended_at > IDLE_SECONDS:
            application.submitted_at, application.releases = pod.created_at, 0
        return application

    def _add_application(self, pod: Pod, ticket: Ticket) -> Application:
        key, terms = (
            (pod.namespace, application_id(pod, ticket)),
            self._sources.namespace(pod.namespace).terms,
        )
        leaf = self._tree.leaf(self._path_for(pod, ticket), pod.namespace, terms)
        application = Application(*key, leaf, ticket.user, ticket.queue, pod.created_at)
        self.applications[key] = (*self.applications.get(key, ()), application)
        leaf.applications[application] = None
        return application

    def _remove_application(self, application: Application) -> None:
        key, leaf = (application.namespace, application.id), application.leaf
        self.applications[key] = tuple(other for other in self.applications[key] if other is not application)
        if not self.applications[key]:
            del self.applications[key]
        self.sparks.pop(application, None)
        del leaf.applications[application]
        leaf.starting.pop(application, None)
        self._bookkeeper.wake(leaf)
        self._tree.prune(leaf)

    def _path_for(self, pod: Pod, ticket: Ticket) -> str:
        return self._place(self._sources.submission(pod.namespace, ticket.queue, ticket.user))

    def _quota(self, entry: QuotaEntry) -> Account:
        if (account := self.quotas.get((entry.quota, entry.key))) is None:
            name = f"ResourceQuota {entry.quota} ({entry.key})"
            account = Account(name, QueueReason.RESOURCE_QUOTA, {entry.resource: entry.hard})
            account.outside = {entry.resource: entry.native_use}
            self.quotas[entry.quota, entry.key] = account
        return account

    def _group(self, pod: Pod, ticket: Ticket) -> Group | None:
        if not ticket.is_grouped:
            return None
        key = (pod.namespace, ticket.group)
        if (group := self._groups.get(key)) is None:
            name = f"group {pod.namespace}/{ticket.group}".rstrip("/")
            group = self._groups[key] = Group(name, pod.created_at)
        if ticket.elastic_quota_milli is not None:  # the newest pod has the last word
            group.limit = {VCORE: ticket.elastic_quota_milli}
            self._bookkeeper.wake(group)
        return group

"""Which application, gang and accounts each pod belongs to."""

from collections.abc import Hashable
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from sublet.model.pods import Pod
from sublet.queues.accounts import Account, Group
from sublet.queues.applications import Application, Ask, Spark
from sublet.queues.gangs import Gang, gang_key
from sublet.queues.ledger import Ledger
from sublet.queues.namespaces import QuotaLine, quota_lines
from sublet.queues.placement import place_admitted
from sublet.queues.reasons import QueueReason
from sublet.queues.shapes import shape_of
from sublet.queues.sources import Sources
from sublet.queues.tickets import Ticket, application_id, ticket_of
from sublet.queues.tree import Queue, Tree
from sublet.queues.units import VCORE

# An application that has been idle for longer starts again from the back of the line.
IDLE_SECONDS = 30


class Registry:
    def __init__(self, sources: Sources, tree: Tree, ledger: Ledger) -> None:
        self.asks: dict[str, Ask] = {}  # by UID
        self.applications: dict[tuple[str, str], Application] = {}  # by namespace and ID
        self.gangs: dict[Hashable, Gang] = {}
        self.sparks: dict[Application, Spark] = {}
        self.quotas: WeakValueDictionary[tuple[str, str], Account] = WeakValueDictionary()
        self._groups: WeakValueDictionary[tuple[str, str], Group] = WeakValueDictionary()
        self._sources, self._tree, self._ledger = sources, tree, ledger
        self._path_of = lru_cache(maxsize=4096)(partial(place_admitted, tree.config))

    def add(self, pod: Pod) -> Ask:
        ticket = ticket_of(pod)
        application = self._application(pod, ticket)
        quotas = tuple(map(self._quota, quota_lines(self._sources.quotas_in(pod.namespace), pod)))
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

    def remove(self, ask: Ask) -> None:
        application, gang = ask.application, ask.gang
        del self.asks[ask.pod.uid], application.asks[ask]
        if gang is not None:
            gang.applications[application] -= 1
            if not gang.applications[application]:
                del gang.applications[application]
            if not gang.applications:
                del self.gangs[gang.key]
        if not application.asks:
            del self.applications[application.namespace, application.id]
            self.sparks.pop(application, None)
            self._move(application, None)

    def _application(self, pod: Pod, ticket: Ticket) -> Application:
        key = (pod.namespace, application_id(pod, ticket))
        if (application := self.applications.get(key)) is None:
            leaf = self._place(pod, ticket)
            application = Application(*key, leaf, ticket.user, pod.created_at, ticket.queue)
            self.applications[key] = application
            leaf.applications[application] = None
        elif not application.takes_in(ticket):
            self._move(application, self._place(pod, ticket))
            application.user, application.named_queue = ticket.user, ticket.queue
            if pod.created_at - application.ended_at > IDLE_SECONDS:
                application.submitted_at, application.releases = pod.created_at, 0
        return application

    def _place(self, pod: Pod, ticket: Ticket) -> Queue:
        path = self._path_of(self._sources.submission(pod.namespace, ticket.queue, ticket.user))
        return self._tree.leaf(path, pod.namespace, self._sources.namespace(pod.namespace).terms)

    def _move(self, application: Application, leaf: Queue | None) -> None:
        former = application.leaf
        del former.applications[application]
        former.starting.pop(application, None)
        self._ledger.wake(former)
        if leaf is not None:
            application.leaf = leaf
            leaf.applications[application] = None
        self._tree.prune(former)

    def _quota(self, line: QuotaLine) -> Account:
        if (account := self.quotas.get((line.quota, line.key))) is None:
            name = f"ResourceQuota {line.quota} ({line.key})"
            account = Account(name, QueueReason.RESOURCE_QUOTA, {line.resource: line.hard})
            account.outside = {line.resource: line.native_use}
            self.quotas[line.quota, line.key] = account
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
            self._ledger.wake(group)
        return group

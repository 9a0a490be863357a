"""Everything besides pods that the queues are rebuilt from."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable

from sublet.model.errors import SubletError
from sublet.model.names import NAMESPACE
from sublet.model.objects import ConfigMap, PriorityClass
from sublet.model.pods import Pod
from sublet.model.quotas import PodGroup, PodGroupSpec, ResourceQuota
from sublet.model.state import ClusterState
from sublet.model.store import Store
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP, DEFAULT_CONFIG, Config, User
from sublet.queues.namespaces import NamespaceTerms, QuotaEntry, namespace_terms, quota_entries
from sublet.queues.parser import parse_config
from sublet.queues.placement import Submission
from sublet.queues.tickets import ALLOW_PREEMPTION, Ticket

LAST_GOOD = "sublet-last-good-queues"
_DEFAULTS = "yunikorn-defaults"
_ACCESS_CONTROL = "admissionController.accessControl."


class Sources:
    def __init__(self, state: ClusterState, priority_classes: Store[PriorityClass]) -> None:
        self.state = state
        self.config: Config = DEFAULT_CONFIG  # the last good one
        self.in_force: str | None = None  # its text
        self.problem = ""  # why the ConfigMap's own is not in force
        self.config_maps = Store[ConfigMap]()
        self.quotas = Store[ResourceQuota]()
        self.priority_classes = priority_classes
        self.pod_groups = (Store[PodGroup](), Store[PodGroup]())  # coscheduling's kind, and Koordinator's
        self._quotas: dict[str, dict[str, ResourceQuota]] = defaultdict(dict)
        self.quotas.listen(self._index_quota)

    @property
    def is_configured(self) -> bool:
        return self.config is not DEFAULT_CONFIG

    @property
    def written(self) -> str:
        return self.setting(CONFIG_KEY)

    @property
    def saved(self) -> str:
        """The last good `queues.yaml`, for a replica that starts while the written one is bad."""
        return self._data(LAST_GOOD).get(CONFIG_KEY, "")

    def setting(self, key: str) -> str:
        return self._data(CONFIG_MAP).get(key) or self._data(_DEFAULTS).get(key, "")

    def load(self) -> None:
        """Read `queues.yaml` if it has changed. A large one takes a while, so this may run in a thread."""
        written = self.written
        try:
            if written != self.in_force:
                self.config, self.in_force = _parse(written), written
            self.problem = ""
        except SubletError as error:
            self.problem = str(error)
            if not self.in_force:
                with contextlib.suppress(SubletError):
                    self.config, self.in_force = _parse(self.saved), self.saved

    def namespace(self, name: str) -> NamespaceTerms:
        return namespace_terms(self.state.namespaces.get(name))

    def submission(self, namespace: str, queue: str, user: User) -> Submission:
        return Submission(user, namespace, queue, self.namespace(namespace).parent_queue)

    def quota_entries(self, pod: Pod) -> list[QuotaEntry]:
        quotas = self._quotas.get(pod.namespace)
        return quota_entries(quotas.values(), pod) if quotas else []

    def pod_group(self, key: str) -> PodGroupSpec | None:
        return next((store[key].spec for store in self.pod_groups if key in store), None)

    def allows_preemption(self, pod: Pod, ticket: Ticket) -> bool:
        if ticket.allows_preemption is not None:
            return ticket.allows_preemption
        found = self.priority_classes.get(pod.priority_class)
        return not found or (found.metadata.annotations or {}).get(ALLOW_PREEMPTION, "").lower() != "false"

    def speaks_for_others(self, user: User) -> bool:
        """Whether the configuration lets this requester, say a workflow engine, name another user."""
        users, groups = (self.setting(f"{_ACCESS_CONTROL}external{kind}") for kind in ("Users", "Groups"))
        return _is_listed(users, [user.name]) or _is_listed(groups, user.groups)

    def _data(self, name: str) -> dict[str, str]:
        found = self.config_maps.get(f"{NAMESPACE}/{name}")
        return found.data if found else {}

    def _index_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        if new is not None:
            self._quotas[new.metadata.namespace][new.metadata.name] = new
        elif old is not None:
            del self._quotas[old.metadata.namespace][old.metadata.name]
            if not self._quotas[old.metadata.namespace]:
                del self._quotas[old.metadata.namespace]


def _parse(text: str) -> Config:
    return parse_config(text) if text.strip() else DEFAULT_CONFIG


def _is_listed(patterns: str, names: Iterable[str]) -> bool:
    listed = [pattern.strip() for pattern in patterns.split(",") if pattern.strip()]
    try:
        return any(re.fullmatch(pattern, name) for pattern in listed for name in names)
    except re.error:  # a faulty list trusts nobody
        return False

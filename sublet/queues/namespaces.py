"""What a namespace's annotations and ResourceQuotas allow its pods."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from sublet.model.errors import SubletError
from sublet.model.objects import Object, ResourceList
from sublet.model.pods import Pod
from sublet.model.quantity import LARGEST, Quantity, QuantityError, milli, whole
from sublet.model.quotas import ResourceQuota, Scope
from sublet.model.resources import amount
from sublet.model.tiers import CPU, MEMORY, RESOURCES, TRANSLATED_TIERS
from sublet.queues.config import Terms
from sublet.queues.tickets import YUNIKORN, Marks
from sublet.queues.units import VCORE


@dataclass(frozen=True, slots=True)
class NamespaceTerms:
    terms: Terms | None  # for the queue that is made for it
    parent_queue: str
    problems: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class QuotaEntry:
    """One entry of a ResourceQuota, as it applies to a tier pod."""

    quota: str  # namespace/name
    key: str  # as the quota writes it
    resource: str  # as queues count it
    hard: int
    native_use: int  # what Kubernetes itself has charged


def namespace_terms(namespace: Object | None) -> NamespaceTerms:
    annotations = (namespace.metadata.annotations if namespace else None) or {}
    return _namespace_terms(tuple(item for item in annotations.items() if item[0].startswith(YUNIKORN)))


@lru_cache(maxsize=4096)
def _namespace_terms(marks: Marks) -> NamespaceTerms:
    values = {key.removeprefix(YUNIKORN): value for key, value in marks}
    problems: list[str] = []

    @contextlib.contextmanager
    def reading(key: str, example: str) -> Iterator[None]:
        try:
            yield
        except (SubletError, ValueError, RecursionError):
            problems.append(f"the namespace's annotation {YUNIKORN}{key} is ignored; write it like {example}")

    lists: dict[str, dict[str, int]] = {"namespace.quota": {}, "namespace.guaranteed": {}}
    for key in lists.keys() & values.keys():
        with reading(key, '{"cpu": "4", "memory": "8Gi"}'):
            lists[key] = _queue_amounts(msgspec.json.decode(values[key], type=ResourceList))
    for name, example in ((CPU, "4"), (MEMORY, "8Gi")):
        if (key := f"namespace.max.{name}") in values and "namespace.quota" not in values:
            with reading(key, example):
                lists["namespace.quota"] |= _queue_amounts({name: values[key]})
    max_applications = 0
    with reading("namespace.maxApps", "10"):
        max_applications = whole(values.get("namespace.maxApps"))
    terms = Terms(lists["namespace.guaranteed"], lists["namespace.quota"], max_applications)
    return NamespaceTerms(None if terms == Terms() else terms, values.get("parentqueue", ""), tuple(problems))


def _queue_amounts(resources: Mapping[str, Quantity]) -> dict[str, int]:
    return {
        VCORE if name == CPU else name: milli(value) if name in (CPU, VCORE) else whole(value)
        for name, value in resources.items()
    }


def quota_entries(quotas: Iterable[ResourceQuota], pod: Pod) -> list[QuotaEntry]:
    """The quotas that Kubernetes would let this pod evade.

    Kubernetes ignores a quota on a tier's resource, and a translated pod requests no cpu or memory. So the
    pod counts against its tier's quota; failing that against native requests, or else native limits.
    """
    if pod.tier not in TRANSLATED_TIERS:
        return []
    matching = [quota for quota in quotas if all(_in_scope(scope, pod) for scope in quota.spec.all_scopes)]
    entries: list[QuotaEntry] = []
    for own, native, total in zip(RESOURCES[pod.tier], (CPU, MEMORY), (VCORE, MEMORY), strict=True):
        entries += (
            _entries(matching, (f"requests.{own}", f"limits.{own}", own), own)
            or _entries(matching, (f"requests.{native}", native), total)
            or _entries(matching, (f"limits.{native}",), total)
        )
    return entries


def native_use(quota: ResourceQuota, key: str) -> int:
    """What production pods take of an entry that tier pods share with them.

    An entry on limits is not shared: Kubernetes charges it for a gated Mid pod, which would block itself.
    """
    is_shared = key.removeprefix("requests.") in (CPU, MEMORY)
    return _quota_amount(key, quota.status.used.get(key)) if is_shared else 0


def _quota_amount(key: str, quantity: Quantity) -> int:
    try:
        return amount(key.removeprefix("requests.").removeprefix("limits."), quantity)
    except QuantityError:  # the API server accepts any size, and people write a huge one for "no limit"
        return LARGEST


def _entries(quotas: list[ResourceQuota], keys: tuple[str, ...], resource: str) -> list[QuotaEntry]:
    return [
        QuotaEntry(
            quota.metadata.key,
            key,
            resource,
            _quota_amount(key, quota.spec.hard[key]),
            native_use(quota, key),
        )
        for quota in quotas
        for key in keys
        if key in quota.spec.hard
    ]


def _in_scope(scope: Scope, pod: Pod) -> bool:
    match scope.scope_name:
        case "PriorityClass":
            return scope.matches(pod.priority_class)
        case "Terminating" | "NotTerminating":
            return pod.has_deadline == (scope.scope_name == "Terminating")
    # Its author asked for resources; only our translation makes it BestEffort.
    return scope.scope_name == "NotBestEffort"

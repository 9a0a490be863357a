"""What a pod's labels and annotations ask of the queues."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from sublet.model.constraints import Constraints, constraints_of
from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.names import API_GROUP, EXEMPT_NAMESPACES
from sublet.model.objects import Json, PodSpec, ResourceList, Wire
from sublet.model.pods import Pod
from sublet.model.quantity import milli
from sublet.model.resources import Amounts, amounts
from sublet.queues.config import NOBODY, User

T = TypeVar("T")

GATE = f"{API_GROUP}/queue"
QUEUED = f"{API_GROUP}/queued"  # on a production pod, whose `schedulerName` admission replaces
YUNIKORN_SCHEDULER = "yunikorn"
YUNIKORN = "yunikorn.apache.org/"
USER_INFO = f"{YUNIKORN}user.info"
QUEUE = f"{YUNIKORN}queue"
ALLOW_PREEMPTION = f"{YUNIKORN}allow-preemption"
MAX_GANG_SIZE = 100_000
MAX_GANG_PARTS = 100

_BATCH = "batch.koordinator.sh/"
_GANG = "gang.scheduling.koordinator.sh/"
_POD_GROUP = "pod-group.scheduling.sigs.k8s.io"
_APPLICATION_KEYS = (f"{YUNIKORN}app-id", "applicationId", "spark-app-selector")
_QUEUE_KEYS = (QUEUE, "queue")
_POD_GROUP_KEYS = (_POD_GROUP, f"{_POD_GROUP}/name", f"{_GANG}name", "scheduling.x-k8s.io/pod-group")
_MINIMUM_KEYS = (f"{_POD_GROUP}/min-available", f"{_GANG}min-available")
_PLAIN_KEYS = frozenset(
    {*_APPLICATION_KEYS, *_QUEUE_KEYS, *_POD_GROUP_KEYS, *_MINIMUM_KEYS, "spark-role", QUEUED}
)

Marks = tuple[tuple[str, str], ...]  # the labels and annotations that mean something to the queues


class SparkRole(StrEnum):
    DRIVER = "driver"
    EXECUTOR = "executor"


@dataclass(frozen=True, slots=True)
class TaskGroup:
    name: str
    minimum: int
    requests: Amounts  # before translation to a tier
    constraints: Constraints


@dataclass(frozen=True, slots=True)
class Membership:
    """A pod's part in a gang."""

    part: str  # its task group or pod group; empty for a pod that only describes the task groups
    timeout: float | None
    strict: bool  # whether the gang ends when it times out, or goes on as ordinary pods
    task_groups: tuple[TaskGroup, ...] = ()
    is_pod_group: bool = False
    minimum: int | None = None  # of a pod group; None leaves it to the PodGroup object
    partners: tuple[str, ...] = ()  # pod groups that start together with it


@dataclass(frozen=True, slots=True)
class Ticket:
    application: str = ""
    queue: str = ""
    user: User = NOBODY
    role: SparkRole | None = None
    allows_preemption: bool | None = None
    gang: Membership | None = None
    group: str = ""
    fair_share: bool = False
    elastic_quota_milli: int | None = None

    @property
    def is_grouped(self) -> bool:
        return bool(self.group) or self.fair_share or self.elastic_quota_milli is not None


class _UserInfo(Struct):
    user: str
    groups: list[str] | None = None


class _TaskGroup(Wire):
    name: Annotated[str, Meta(min_length=1)]
    min_member: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)]
    min_resource: ResourceList
    node_selector: dict[str, str] | None = None
    tolerations: list[Json] | None = None
    affinity: Json | None = None


def is_queued(pod: Pod) -> bool:
    """Whether the queues count this pod. Our gate always counts, so that nothing is left behind it."""
    if GATE in pod.gates or not pod.is_production:
        return True
    return (
        asks_for_queue(pod.scheduler, pod.labels, pod.annotations) and pod.namespace not in EXEMPT_NAMESPACES
    )


def asks_for_queue(scheduler: str, labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    """A bare `queue: emails` label is not asking, and nor is the user's name, which we write ourselves."""
    if scheduler == YUNIKORN_SCHEDULER or QUEUED in annotations:
        return True
    keys = (*labels, *annotations)
    # Every pod of the cluster comes through here, and one search rules out nearly all of them.
    return YUNIKORN in "".join(keys) and any(key.startswith(YUNIKORN) and key != USER_INFO for key in keys)


def has_other_gate(pod: Pod) -> bool:
    return pod.gates not in ((), (GATE,))


def marks_of(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Marks:
    """Everything that a ticket is read from. A label wins over an annotation, but cannot name the user."""
    marks = {key: value for key, value in annotations.items() if "/" in key and _is_mark(key)}
    marks |= {key: value for key, value in labels.items() if value and key != USER_INFO and _is_mark(key)}
    return tuple(marks.items())


def ticket_of(pod: Pod) -> Ticket:
    """The ticket of a pod that exists. Admission refuses bad marks; any that got past it are left out."""
    marks = marks_of(pod.labels, pod.annotations)
    try:
        return read_ticket(marks)
    except SubletError:
        return read_ticket(tuple(m for m in marks if m[0] in (USER_INFO, *_APPLICATION_KEYS, *_QUEUE_KEYS)))


def application_id(pod: Pod, ticket: Ticket) -> str:
    if ticket.application:
        return ticket.application[:63]
    if ticket.gang and ticket.gang.is_pod_group:
        return f"{pod.namespace}-podgroup-{ticket.gang.part}"
    kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
    if kind == "ReplicaSet":  # a Deployment has two during a rolling update
        _, kind, name = pod.workload.split("/", 2)
    return f"{pod.namespace}-{kind.lower()}-{name}"


def follows_application(pod: Pod, ticket: Ticket) -> bool:
    """Whether it goes wherever its application runs. Any other pod is placed by its own queue and user."""
    if ticket.role is SparkRole.EXECUTOR:
        return True
    is_made_by_a_pod = pod.owner is not None and pod.owner.kind == "Pod"
    return not ticket.queue and bool(ticket.application or ticket.gang or is_made_by_a_pod)


@lru_cache(maxsize=1024)
def read_ticket(marks: Marks) -> Ticket:
    values = dict(marks)
    role = values.get("spark-role")
    return Ticket(
        application=_first(values, _APPLICATION_KEYS),
        queue=_first(values, _QUEUE_KEYS),
        user=read_user(values.get(USER_INFO, "")) or NOBODY,
        role=SparkRole(role) if role in tuple(SparkRole) else None,
        allows_preemption=_flag(values, ALLOW_PREEMPTION),
        gang=_task_groups(values) or _pod_group(values),
        group=values.get(f"{_BATCH}group", ""),
        fair_share=bool(_flag(values, f"{_BATCH}fairshare")),
        elastic_quota_milli=_cores(values, f"{_BATCH}elasticQuota"),
    )


@lru_cache(maxsize=1024)
def read_user(text: str) -> User | None:
    try:
        info = msgspec.json.decode(text, type=_UserInfo)
    except (msgspec.DecodeError, RecursionError):
        return None
    return User(info.user, tuple(info.groups or ())) if info.user else None


def write_user(user: User) -> str:
    return msgspec.json.encode(_UserInfo(user.name, list(user.groups))).decode()


@lru_cache(maxsize=1024)
def _is_mark(key: str) -> bool:
    return key in _PLAIN_KEYS or key.startswith((YUNIKORN, _BATCH, _GANG))


def _first(values: Mapping[str, str], keys: tuple[str, ...]) -> str:
    return next((values[key] for key in keys if values.get(key)), "")


def _flag(values: Mapping[str, str], key: str) -> bool | None:
    if key in values and values[key].lower() not in ("true", "false"):
        raise SubletError(f'{key} is {quoted(values[key])}; use "true" or "false"')
    return values[key].lower() == "true" if key in values else None


def _cores(values: Mapping[str, str], key: str) -> int | None:
    try:
        return milli(values[key]) if key in values else None
    except SubletError as error:
        raise SubletError(f'{key} is {quoted(values[key])}; give a number of cores, like "4"') from error


def _count(text: str, what: str, most: int) -> int:
    if not re.fullmatch(r"\d{1,10}", text.strip(), re.ASCII) or int(text) > most:
        raise SubletError(f"{what} is {quoted(text)}; use a whole number up to {most:,}")
    return int(text)


def _json_list(values: Mapping[str, str], key: str, kind: type[list[T]]) -> list[T]:
    try:
        items = msgspec.json.decode(values.get(key) or "[]", type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SubletError(f"{key}: {error}; correct the JSON list") from error
    if len(items) > MAX_GANG_PARTS:
        raise SubletError(f"{key} lists {len(items)} groups; use at most {MAX_GANG_PARTS}")
    return items


def _task_groups(values: Mapping[str, str]) -> Membership | None:
    key, part = f"{YUNIKORN}task-groups", values.get(f"{YUNIKORN}task-group-name", "")
    groups = tuple(_task_group(group, key) for group in _json_list(values, key, list[_TaskGroup]))
    names = {group.name for group in groups}
    if len(names) < len(groups):
        raise SubletError(f"{key} names a task group twice; rename one")
    if not groups and not part:
        return None
    words = values.get(f"{YUNIKORN}schedulingPolicyParameters", "").split()
    parameters = dict(word.partition("=")[::2] for word in words)
    style = parameters.get("gangSchedulingStyle", "Soft")
    if style.lower() not in ("soft", "hard"):
        raise SubletError(f"gangSchedulingStyle is {quoted(style)}; use Soft or Hard")
    timeout = _count(parameters.get("placeholderTimeoutInSeconds", "0"), "placeholderTimeoutInSeconds", 2**31)
    return Membership(part, timeout or None, style.lower() == "hard", groups)


def _task_group(group: _TaskGroup, key: str) -> TaskGroup:
    spec = PodSpec(node_selector=group.node_selector, tolerations=group.tolerations, affinity=group.affinity)
    try:
        return TaskGroup(group.name, group.min_member, amounts(group.min_resource), constraints_of(spec))
    except (SubletError, msgspec.DecodeError) as error:
        raise SubletError(f"{key}, task group {quoted(group.name)}: {error}") from error


def _pod_group(values: Mapping[str, str]) -> Membership | None:
    if not (name := _first(values, _POD_GROUP_KEYS)):
        return None
    minimum, waiting_time = _first(values, _MINIMUM_KEYS), values.get(f"{_GANG}waiting-time")
    try:
        timeout = parse_duration(waiting_time) if waiting_time else None
    except SubletError as error:
        raise SubletError(f"{_GANG}waiting-time: {error}") from error
    return Membership(
        name,
        timeout,
        strict=values.get(f"{_GANG}mode", "").lower() != "nonstrict",
        is_pod_group=True,
        minimum=_count(minimum, "min-available", MAX_GANG_SIZE) if minimum else None,
        partners=tuple(_json_list(values, f"{_GANG}groups", list[str])),
    )

"""A `queues.yaml`, once it has been read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sublet.model.errors import SubletError
from sublet.model.resources import Amounts

CONFIG_MAP = "yunikorn-configs"
CONFIG_KEY = "queues.yaml"
ROOT = "root"
PARTITION = "default"
EVERYONE = "*"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")


class ConfigError(SubletError):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


class User(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()


NOBODY = User("nobody")


@dataclass(frozen=True, slots=True)
class Acl:
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def allows(self, user: User) -> bool:
        return (
            EVERYONE in self.users
            or EVERYONE in self.groups
            or user.name in self.users
            or not self.groups.isdisjoint(user.groups)
        )


@dataclass(frozen=True, slots=True)
class Limit:
    """Applies to each listed user or group separately."""

    users: tuple[str, ...]
    groups: tuple[str, ...]
    max: Amounts
    max_applications: int


@dataclass(frozen=True, slots=True)
class Terms:
    """What a queue, a child template or a namespace's annotations grant. A resource left out is unlimited."""

    guaranteed: Amounts = field(default_factory=dict)
    max: Amounts = field(default_factory=dict)
    max_applications: int = 0  # 0 is no limit
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class QueueConfig:
    path: str  # in lower case
    is_parent: bool = False
    children: tuple["QueueConfig", ...] = ()
    terms: Terms = Terms()
    template: Terms | None = None
    acl: Acl = Acl()  # `submitacl` and `adminacl` together: either lets a user submit
    limits: tuple[Limit, ...] = ()

    def walk(self) -> Iterator["QueueConfig"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True, slots=True)
class Filter:
    allow: bool = True
    users: tuple[re.Pattern[str], ...] = ()
    groups: tuple[re.Pattern[str], ...] = ()

    def passes(self, user: User) -> bool:
        listed = (
            not (self.users or self.groups)
            or any(pattern.search(user.name) for pattern in self.users)
            or any(pattern.search(group) for pattern in self.groups for group in user.groups)
        )
        return listed == self.allow


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    create: bool = False
    value: str = ""
    parent: "Rule | None" = None
    filter: Filter = Filter()


@dataclass(frozen=True)
class Config:
    root: QueueConfig
    rules: tuple[Rule, ...]
    preemption: bool = True
    warnings: tuple[str, ...] = ()

    @cached_property
    def queues(self) -> Mapping[str, QueueConfig]:
        return {queue.path: queue for queue in self.root.walk()}

    def lineage(self, path: str) -> list[QueueConfig]:
        """The configured queues on the way to `path`, from the root down."""
        found, names = [], path.split(".")
        for depth in range(1, len(names) + 1):
            if (queue := self.queues.get(".".join(names[:depth]))) is None:
                break
            found.append(queue)
        return found


# With no configuration, everyone may submit and each namespace gets a queue without limits.
DEFAULT_CONFIG = Config(
    QueueConfig(ROOT, is_parent=True, acl=Acl(frozenset({EVERYONE}))),
    (Rule("tag", create=True, value="namespace"),),
)

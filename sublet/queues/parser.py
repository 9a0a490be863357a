"""Reads YuniKorn's `queues.yaml`. What YuniKorn skips with a log line is a warning here."""

import re

from sublet.model.documents import parse_document
from sublet.model.errors import SubletError, quoted
from sublet.model.quantity import milli, whole
from sublet.model.tiers import BATCH_CPU, CPU, MEMORY, MID_CPU, TIER_OF_RESOURCE
from sublet.queues.checks import check_config
from sublet.queues.config import (
    CONFIG_KEY,
    EVERYONE,
    PARTITION,
    QUEUE_NAME,
    ROOT,
    Acl,
    Config,
    ConfigError,
    Filter,
    Limit,
    QueueConfig,
    Rule,
    Terms,
)
from sublet.queues.fields import Fields
from sublet.queues.placement import DEFAULT_QUEUE
from sublet.queues.properties import read_property
from sublet.queues.units import VCORE

MAX_QUEUES = 20_000

_PARTITION_KEYS = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy")
_TERMS_KEYS = ("resources", "maxapplications", "properties")
_QUEUE_KEYS = ("name", "parent", "queues", "submitacl", "adminacl", "childtemplate", "limits", *_TERMS_KEYS)
_QUANTITY = re.compile(r"\d+\s*(?P<suffix>m|[kMGTPE]|[KMGTPE]i)?", re.ASCII)
_NAMES = {
    "users": re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?"),
    "groups": re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*"),
}
_MISSPELT = {CPU: VCORE, "vcores": VCORE} | {name.partition("/")[2]: name for name in TIER_OF_RESOURCE}


def parse_config(content: str | bytes, source: str = CONFIG_KEY) -> Config:
    """Read a `queues.yaml`, or a ConfigMap that holds one. Any fault rejects the whole file."""
    document = parse_document(content, source)
    if isinstance(document, dict) and "kind" in document:
        if (kind := document["kind"]) != "ConfigMap":
            raise ConfigError(source, f"its kind is {quoted(kind)}; give a ConfigMap, or a bare {CONFIG_KEY}")
        data = Fields(document, source).section("data")
        document = parse_document(data.text(CONFIG_KEY), data.at(CONFIG_KEY))
    try:
        return _Parser().file(document)
    except ConfigError as error:
        raise ConfigError(source, str(error)) from error


class _Parser:
    def __init__(self) -> None:
        self._warnings: list[str] = []
        self._queues = 0

    def file(self, document: object) -> Config:
        configs: dict[str, Config] = {}
        for item in Fields(document, "top level", ("partitions", "checksum")).items("partitions"):
            name = Fields(item, "partitions").text("name").lower() or PARTITION
            if name in configs:
                raise ConfigError("partitions", f"two are named {quoted(name)}; merge them")
            configs[name] = self._partition(
                Fields(item, "partition", (*_PARTITION_KEYS, "usergroupresolver"))
            )
        if not configs:
            raise ConfigError("partitions", "there are none; add one named default, with a list of queues")
        used = PARTITION if PARTITION in configs else next(iter(configs))
        self._warnings += [
            f"partition {quoted(n)} is ignored: a cluster has one" for n in configs if n != used
        ]
        config = configs[used]
        return Config(config.root, config.rules, config.preemption, tuple(self._warnings))

    def _partition(self, fields: Fields) -> Config:
        top = fields.items("queues")
        if not top:
            raise ConfigError(fields.at("queues"), "there are none; add a queue named root")
        is_root = len(top) == 1 and Fields(top[0], fields.at("queues")).text("name").lower() == ROOT
        root = dict(top[0]) if is_root else {"name": ROOT, "queues": top}
        if limits := fields.items("limits"):
            if (root.get("limits") or limits) != limits:
                raise ConfigError(fields.at("limits"), "they differ from root's limits; keep one of the two")
            root["limits"] = limits
        preemption = fields.section("preemption", ("enabled", "quotapreemptionenabled"))
        if preemption.flag("quotapreemptionenabled"):
            self._warnings.append("quotapreemptionenabled is ignored: lowering a max evicts nobody")
        self._node_sorting(fields)
        fields.section("usergroupresolver", ("type",))
        rules = [
            self._rule(rule, f"placement rule {n}")
            for n, rule in enumerate(fields.items("placementrules"), 1)
        ]
        config = Config(
            self._queue(root | {"parent": True}, ""),
            tuple(rules) or (Rule("provided"),),
            preemption.flag("enabled", default=True),
        )
        check_config(config)
        if not any(queue.acl != Acl() for queue in config.queues.values()):
            self._warnings.append("no queue has a submitacl, so none takes a pod; set root's to '*'")
        if DEFAULT_QUEUE not in config.queues and all(rule.name == "provided" for rule in config.rules):
            self._warnings.append(f"no max holds a tier pod that names no queue; add {DEFAULT_QUEUE}")
        return config

    def _node_sorting(self, partition: Fields) -> None:
        if (value := partition.values.get("nodesortpolicy")) is None:
            return
        written = {"type": value} if isinstance(value, str) else value
        policy = Fields(written, partition.at("nodesortpolicy"), ("type", "resourceweights"))
        policy.choice("type", "fair", "binpacking")
        weights = policy.section("resourceweights")
        for name, weight in weights.values.items():
            if not isinstance(weight, int | float) or weight < 0:
                raise ConfigError(weights.at(name), f"found {quoted(weight)}; use a number, zero or more")
        self._warnings.append("nodesortpolicy is ignored: kube-scheduler chooses the node")

    def _queue(self, item: object, parent: str) -> QueueConfig:
        place = f"a queue under {parent}"
        name = Fields(item, place).text("name")
        if not QUEUE_NAME.fullmatch(name):
            raise ConfigError(place, f"its name is {quoted(name)}; use 1 to 64 letters, digits or _:#/@-")
        path = f"{parent}.{name}".lstrip(".").lower()
        fields = Fields(item, f"queue {path}", _QUEUE_KEYS)
        self._queues += 1
        if self._queues > MAX_QUEUES:
            raise ConfigError(fields.place, f"there are over {MAX_QUEUES:,} queues; use placement rules")
        children = tuple(self._queue(child, path) for child in fields.items("queues"))
        template = fields.section("childtemplate", _TERMS_KEYS)
        submit, admin = _acl(fields, "submitacl"), _acl(fields, "adminacl")
        limits = enumerate(fields.items("limits"), 1)
        return QueueConfig(
            path,
            is_parent=fields.flag("parent") or bool(children),
            children=children,
            terms=self._terms(fields),
            template=self._terms(template) if template.values else None,
            acl=Acl(submit.users | admin.users, submit.groups | admin.groups),
            limits=tuple(self._limit(limit, fields.at(f"limit {n}")) for n, limit in limits),
        )

    def _terms(self, fields: Fields) -> Terms:
        resources = fields.section("resources", ("guaranteed", "max"))
        return Terms(
            self._amounts(resources.section("guaranteed")),
            self._amounts(resources.section("max")),
            fields.count("maxapplications"),
            self._properties(fields.section("properties")),
        )

    def _properties(self, fields: Fields) -> dict[str, str]:
        understood = {}
        for name, value in fields.values.items():
            try:
                read_property(name, str(value))
                understood[name] = str(value)
            except SubletError as error:
                self._warnings.append(f"{fields.place}: {quoted(name)} is ignored: {error}")
        return understood

    def _amounts(self, fields: Fields) -> dict[str, int]:
        amounts = {name: _quantity(name, fields) for name in fields.values}
        for name, value in amounts.items():
            meant = _MISSPELT.get(name.lower(), name.lower())
            if meant != name and meant in (VCORE, MEMORY, *TIER_OF_RESOURCE):
                self._warnings.append(f"{fields.at(name)}: no pod is charged this; write {meant}")
            elif name == MEMORY and 0 < value < 2**20:
                self._warnings.append(f"{fields.at(name)}: this is {value} bytes; add a unit, like Mi")
            elif name in (MID_CPU, BATCH_CPU) and 0 < value < 100:
                self._warnings.append(f"{fields.at(name)}: this is {value} millicores; a core is 1000")
        return amounts

    def _limit(self, item: object, place: str) -> Limit:
        fields = Fields(item, place, ("limit", "users", "groups", "maxresources", "maxapplications"))
        for key, pattern in _NAMES.items():
            for name in fields.texts(key):
                if name != EVERYONE and not pattern.fullmatch(name):
                    raise ConfigError(
                        fields.at(key), f"{quoted(name)} is not a name; match {pattern.pattern}"
                    )
        limit = Limit(
            fields.texts("users"),
            fields.texts("groups"),
            self._amounts(fields.section("maxresources")),
            fields.count("maxapplications"),
        )
        if not limit.users and not limit.groups:
            raise ConfigError(place, "it applies to nobody; list users or groups")
        if not any(limit.max.values()) and (limit.max or not limit.max_applications):
            raise ConfigError(place, "set maxapplications, or maxresources that are not all zero")
        return limit

    def _rule(self, item: object, place: str) -> Rule:
        fields = Fields(item, place, ("name", "create", "value", "parent", "filter"))
        name, value = fields.text("name").lower(), fields.text("value").lower()
        if name not in ("provided", "user", "fixed", "tag"):
            raise ConfigError(place, f"its name is {quoted(name)}; use provided, user, fixed or tag")
        if name in ("fixed", "tag") and not value:
            raise ConfigError(place, f"a {name} rule needs a value; add one")
        if name == "tag" and value not in ("namespace", "namespace.parentqueue"):
            self._warnings.append(f"{place}: no pod has this tag; use namespace or namespace.parentqueue")
        parent = fields.values.get("parent")
        who = fields.section("filter", ("type", "users", "groups"))
        return Rule(
            name,
            fields.flag("create"),
            value,
            None if parent is None else self._rule(parent, fields.at("parent")),
            Filter(
                who.choice("type", "allow", "deny") == "allow", _listed(who, "users"), _listed(who, "groups")
            ),
        )


def _quantity(name: str, fields: Fields) -> int:
    text = fields.text(name).strip()
    match = _QUANTITY.fullmatch(text)
    if match is None or (match["suffix"] == "m" and name != VCORE):
        example = "10 or 500m" if name == VCORE else "4 or 1536Mi"
        raise ConfigError(fields.at(name), f"found {quoted(text)}; use a whole number, like {example}")
    try:
        return (milli if name == VCORE else whole)("".join(text.split()))
    except SubletError as error:
        raise ConfigError(fields.at(name), str(error)) from error


def _acl(fields: Fields, key: str) -> Acl:
    text = fields.text(key).rstrip()
    users, _, groups = re.sub(r", +", ",", text).partition(" ")
    if " " in groups.strip():
        raise ConfigError(fields.at(key), f"found {quoted(text)}; write 'user1,user2 group1,group2'")
    return Acl(frozenset(users.split(",")) - {""}, frozenset(groups.strip().split(",")) - {""})


def _listed(fields: Fields, key: str) -> tuple[re.Pattern[str], ...]:
    """A list of one may be a regular expression."""
    names = fields.texts(key)
    if len(names) != 1 or not re.search(r"[\^$*+?()\[{}|]", names[0]):
        return tuple(re.compile(rf"\A{re.escape(name)}\Z") for name in names)
    try:
        return (re.compile("" if names[0] == EVERYONE else names[0]),)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(fields.at(key), f"{quoted(names[0])}: {error}; correct the expression") from error

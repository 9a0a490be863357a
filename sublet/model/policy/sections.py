"""How any key of `slo-controller-config` is read: defaults, then the cluster's values, then a node's."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from sublet.model.documents import parse_document
from sublet.model.errors import SubletError
from sublet.model.selectors import Selector

CONFIG_MAP = "slo-controller-config"

Percent = Annotated[float, Meta(ge=0, le=100)]
PositivePercent = Annotated[float, Meta(ge=1, le=100)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]


class PolicyError(SubletError):
    """A key of the ConfigMap is malformed or contradicts itself."""


class Settings(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Give every field a default, and raise `ValueError` from `__post_init__` on a contradiction."""


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True, slots=True)
class Scoped(Generic[S]):
    """One key, parsed. Every override is already merged and validated, so looking one up cannot fail."""

    cluster: S
    overrides: tuple[tuple[Selector, S], ...] = ()
    ignored: tuple[str, ...] = ()  # fields that were given, and have no effect here

    def for_node(self, labels: Mapping[str, str]) -> S:
        return next((value for selector, value in self.overrides if selector.matches(labels)), self.cluster)


@dataclass(frozen=True, slots=True)
class Section(Generic[S]):
    key: str
    type: type[S]
    flat: bool = False  # top-level fields and `nodeConfigs`, not `clusterStrategy` and `nodeStrategies`
    ignored: frozenset[str] = frozenset()  # Koordinator's fields that are accepted, at any depth, and unused

    def parse(self, text: str) -> Scoped[S]:
        dropped: set[str] = set()
        document = _mapping(self._pruned(parse_document(text, self.key), dropped), self.key)
        overrides_field = "nodeConfigs" if self.flat else "nodeStrategies"
        entries = document.pop(overrides_field, [])
        if not isinstance(entries, list):
            raise PolicyError(f"{self.key}: {overrides_field} must be a list")
        fields = document if self.flat else document.pop("clusterStrategy", {})
        if document and not self.flat:
            raise PolicyError(
                f"{self.key}: unknown field `{next(iter(document))}`; "
                "settings go under `clusterStrategy` or `nodeStrategies`"
            )
        cluster = self.overlay(self.type(), fields, self.key)
        overrides = tuple(
            self._override(cluster, entry, f"{self.key}: {overrides_field}[{index}]")
            for index, entry in enumerate(entries)
        )
        return Scoped(cluster, overrides, tuple(sorted(dropped)))

    def overlay(self, base: S, fields: object, where: str) -> S:
        """`base` with the given fields replaced, and validated as a whole. `where` starts the error."""
        merged = _merged(msgspec.to_builtins(base), _mapping(self._pruned(fields, set()), where))
        try:
            return msgspec.convert(merged, self.type, strict=False)
        except msgspec.ValidationError as error:
            raise PolicyError(f"{where}: {error}{self._suggestion(str(error))}") from error

    def _override(self, cluster: S, entry: object, where: str) -> tuple[Selector, S]:
        fields = _mapping(entry, where)
        fields.pop("name", None)
        selector = fields.pop("nodeSelector", None)
        # A misspelt selector would be an empty one, and select every node.
        if not isinstance(selector, dict) or selector.keys() - {"matchLabels", "matchExpressions"}:
            raise PolicyError(f"{where} needs a nodeSelector with matchLabels or matchExpressions")
        try:
            return msgspec.convert(selector, Selector), self.overlay(cluster, fields, where)
        except msgspec.ValidationError as error:
            raise PolicyError(f"{where}.nodeSelector: {error}") from error

    def _pruned(self, value: object, dropped: set[str]) -> object:
        """Without ignored fields, and without nulls: as in Koordinator, null means "not set"."""
        if isinstance(value, list):
            return [self._pruned(item, dropped) for item in value]
        if not isinstance(value, dict):
            return value
        dropped.update(self.ignored & value.keys())
        return {
            key: item if key == "nodeSelector" else self._pruned(item, dropped)
            for key, item in value.items()
            if item is not None and key not in self.ignored
        }

    def _suggestion(self, message: str) -> str:
        wrong = re.search(r"(?:unknown field|Invalid enum value) [`'](.*?)[`']", message)
        if wrong is None:
            return ""
        definitions = msgspec.json.schema(self.type)["$defs"].values()
        words = {
            str(word).lower(): word
            for definition in definitions
            for word in (*definition.get("properties", ()), *definition.get("enum", ()))
        }
        close = difflib.get_close_matches(wrong[1].lower(), words, n=1)
        return f"; did you mean `{words[close[0]]}`?" if close else ""


class LivePolicy(Generic[S]):
    """The last good value of one key, and what is wrong with the present one."""

    def __init__(self, section: Section[S]) -> None:
        self.section = section
        self.scoped = Scoped(section.type())
        self.good_text = ""
        self.problem: str | None = None

    def update(self, data: Mapping[str, str]) -> None:
        """Take the ConfigMap's `data`. A missing key means the defaults."""
        text = data.get(self.section.key, "")
        try:
            self.scoped = self.section.parse(text)
        except SubletError as error:
            self.problem = f"{error} (the last good settings stay in force)"
        else:
            self.good_text, self.problem = text, None

    def for_node(self, labels: Mapping[str, str]) -> S:
        return self.scoped.for_node(labels)


def _mapping(value: object, where: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise PolicyError(f"{where} must be a mapping of fields to values, not {type(value).__name__}")
    return value


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }

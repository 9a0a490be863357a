"""The scheduler's requests. Go matches JSON keys in any letter case, so we do too."""

from functools import cache
from typing import Any, TypeVar

import msgspec
import msgspec.inspect as types
from msgspec import Raw, Struct

from sublet.model.errors import SubletError
from sublet.model.objects import NodeObject, PodObject, Wire


class NodeList(Wire):
    items: list[NodeObject] | None = None


class Candidates(Struct, rename="pascal", forbid_unknown_fields=True):
    """The body of `/filter` and `/prioritize`."""

    pod: PodObject
    nodes: NodeList | None = None
    node_names: list[str] | None = None


class Victims(Struct):
    pods: list[PodObject] | None = msgspec.field(default=None, name="Pods")
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class MetaPod(Struct):
    uid: str = msgspec.field(name="UID")


class MetaVictims(Struct):
    pods: list[MetaPod] | None = msgspec.field(default=None, name="Pods")
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class Preemption(Struct, rename="pascal", forbid_unknown_fields=True):
    """The body of `/preempt`."""

    pod: PodObject
    node_name_to_victims: dict[str, Victims | None] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims | None] | None = None


Arguments = TypeVar("Arguments", Candidates, Preemption)


def decode(body: bytes, kind: type[Arguments]) -> Arguments:
    try:
        try:
            arguments = msgspec.json.decode(body, type=kind)
            if arguments.pod.metadata.resource_version:  # a stored pod: Go wrote this, in Go's spelling
                return arguments
        except msgspec.ValidationError:
            pass
        return msgspec.convert(_respelt(msgspec.json.decode(body), _shape(kind)), kind)
    except RecursionError as error:
        raise SubletError("the request is nested too deeply; send a pod and its candidate nodes") from error
    except ValueError as error:
        fields = ", ".join(kind.__struct_encode_fields__)
        raise SubletError(f"cannot read the request: {error}; send a JSON object with {fields}") from error


def nodes_as_sent(body: bytes) -> list[Raw]:
    """The reply must hold whole nodes, with the fields that decoding skips."""
    nodes = _field(msgspec.json.decode(body, type=dict[str, Raw]), "nodes")
    return msgspec.json.decode(
        _field(msgspec.json.decode(nodes, type=dict[str, Raw]), "items"), type=list[Raw]
    )


def _field(fields: dict[str, Raw], name: str) -> Raw:
    return {key.lower(): value for key, value in fields.items()}[name]


@cache
def _shape(kind: type) -> types.Type:
    return types.type_info(kind)


def _respelt(value: Any, shape: types.Type) -> Any:
    """`value` with each field under the name that `shape` gives it. Like Go, drops nulls and unknown keys."""
    match shape, value:
        case types.UnionType(), _:
            return _respelt(value, shape.types[0])
        case types.StructType(), dict():
            given = {key.lower(): item for key, item in value.items()}
            return {
                field.encode_name: _respelt(item, field.type)
                for field in shape.fields
                if (item := given.get(field.encode_name.lower())) is not None
            }
        case types.ListType(item_type=types.StructType()), list():
            return [_respelt(item, shape.item_type) for item in value]
        case types.DictType(), dict():
            return {key: _respelt(item, shape.value_type) for key, item in value.items()}
    return value

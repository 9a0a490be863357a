"""Kubernetes' strategic merge patch, for pods."""

from typing import Any

from sublet.model.objects import Json

# The lists of a pod that merge item by item, and the field that identifies an item. Others are replaced.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "ephemeralContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ownerReferences": "uid",
}


def merge(original: Json, patch: Json) -> Json:
    """A new object that shares nothing with `patch`. A malformed patch raises KeyError or TypeError."""
    if patch.get("$patch") == "delete":
        return {}
    merged = {} if patch.get("$patch") == "replace" else dict(original)
    if "$retainKeys" in patch:
        merged = {key: value for key, value in merged.items() if key in patch["$retainKeys"]}
    for key, value in patch.items():
        directive, _, field = key.partition("/")
        if directive == "$deleteFromPrimitiveList":
            merged[field] = [item for item in merged.get(field) or () if item not in value]
        elif value is None:
            merged.pop(key, None)
        elif not key.startswith("$"):
            merged[key] = _merge_value(key, merged.get(key), value)
    for key, order in patch.items():
        directive, _, field = key.partition("/")
        if directive == "$setElementOrder" and field in _MERGE_KEYS and field in merged:
            merged[field] = _ordered(merged[field], order, _MERGE_KEYS[field])
    return merged


def _merge_value(field: str, original: Any, patch: Any) -> Any:
    if isinstance(patch, dict):
        return merge(original if isinstance(original, dict) else {}, patch)
    if not isinstance(patch, list):
        return patch
    if field in _MERGE_KEYS:
        return _merge_items(original or [], patch, _MERGE_KEYS[field])
    if field == "finalizers":
        return list(dict.fromkeys([*(original or ()), *patch]))
    return [_merge_value("", None, item) for item in patch]


def _merge_items(original: list[Json], patch: list[Json], key: str) -> list[Json]:
    replace = {"$patch": "replace"}
    items = [] if replace in patch else list(original)
    changes = [change for change in patch if change != replace]
    added: list[Json] = []
    for change in changes:
        name = change[key]
        if change.get("$patch") == "delete":
            items = [item for item in items if item.get(key) != name]
        elif any(item.get(key) == name for item in items):
            items = [merge(item, change) if item.get(key) == name else item for item in items]
        else:
            added.append(merge({}, change))
    return _ordered(added + items, changes, key)


def _ordered(items: list[Json], order: list[Json], key: str) -> list[Json]:
    """As Kubernetes does it: the named items in the patch's order, each after the others it came after."""
    rank = {item[key]: index for index, item in enumerate(order)}
    others = [index for index, item in enumerate(items) if item.get(key) not in rank]
    named = [index for index, item in enumerate(items) if item.get(key) in rank]
    places: list[int] = []
    for index in sorted(named, key=lambda index: rank[items[index][key]]):
        while others and others[0] < index:
            places.append(others.pop(0))
        places.append(index)
    return [items[index] for index in places + others]

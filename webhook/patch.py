"""The JSON Patch from one pod to another.

`jsonpatch.make_patch` hunts for moves, which is slow and can touch paths that nobody changed.
"""

from typing import Any

from sublet.model.objects import Json

# Set in one operation, not one for each amount: every operation costs the API server a walk of the pod.
_SET_WHOLE = "resources"


def diff(before: Json, after: Json, path: str = "") -> list[Json]:
    """Operations on the values that differ; none when the two are equal."""
    operations: list[Json] = []
    _compare(before, after, path, operations)
    return operations


def _compare(before: Any, after: Any, path: str, operations: list[Json]) -> None:
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in after.items():
            if key not in before or (key == _SET_WHOLE and before[key] != value):
                operations.append({"op": "add", "path": _child(path, key), "value": value})
            elif before[key] != value:
                _compare(before[key], value, _child(path, key), operations)
        operations += [{"op": "remove", "path": _child(path, key)} for key in before if key not in after]
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, value in enumerate(after):
            if index >= len(before):
                operations.append({"op": "add", "path": f"{path}/-", "value": value})
            elif before[index] != value:
                _compare(before[index], value, f"{path}/{index}", operations)
    else:
        operations.append({"op": "replace", "path": path, "value": after})


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"

"""The JSON Patch from one pod to another.

`jsonpatch.make_patch` hunts for moves, which is slow and can touch paths that nobody changed.
"""

from collections.abc import Iterator
from typing import Any

from sublet.model.objects import Json


def diff(before: Any, after: Any, path: str = "") -> Iterator[Json]:
    """Operations on exactly the values that differ; nothing when the two are equal."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in after.items():
            if key not in before:
                yield {"op": "add", "path": _child(path, key), "value": value}
            elif before[key] != value:
                yield from diff(before[key], value, _child(path, key))
        for key in before:
            if key not in after:
                yield {"op": "remove", "path": _child(path, key)}
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, value in enumerate(after):
            if index >= len(before):
                yield {"op": "add", "path": f"{path}/-", "value": value}
            elif before[index] != value:
                yield from diff(before[index], value, f"{path}/{index}")
    elif before != after:
        yield {"op": "replace", "path": path, "value": after}


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"

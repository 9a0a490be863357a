"""YAML and JSON as people save it, within limits that keep a stray file from stalling the reader."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import yaml

from sublet.model.errors import SubletError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000


class _Loader(yaml.CSafeLoader):
    """Reads keys, dates, `12:30` and a lone `=` as the text they are to Kubernetes."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        for key, _ in node.value:
            key.tag = self.DEFAULT_SCALAR_TAG


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_file(path: Path) -> bytes:
    """The content of a file, or of standard input for `-`."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SubletError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(content) > MAX_BYTES:
        raise SubletError(f"{path} is larger than {MAX_BYTES >> 20} MiB; split it")
    return content


def parse_documents(content: str | bytes, source: str) -> list[Any]:
    """Every document that is not empty. `source` names the file or key in errors."""
    # JSON is nearly a subset of YAML, but not its tabs and surrogate pairs; it is also far quicker to read.
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(content)
        if _depth(document) <= MAX_DEPTH:
            return [] if document is None else [document]
    try:
        _check_limits(content, source)
        return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "correct the YAML or JSON"
        if "cannot start any token" in (error.problem or ""):
            remedy = (
                "indent with spaces, not tabs; remove any ``` line; quote a value that starts with @ or %"
            )
        raise SubletError(f"{source}, line {line}: {error.problem}; {remedy}") from error
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise SubletError(f"{source}: {problem}; save it as YAML or JSON in UTF-8") from error


def parse_document(content: str | bytes, source: str) -> Any:
    """The only document, or None when there is none."""
    documents = parse_documents(content, source)
    if len(documents) > 1:
        raise SubletError(f"{source} holds {len(documents)} documents; keep one")
    return documents[0] if documents else None


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [child for value in level for child in (value.values() if isinstance(value, dict) else value)]
    return depth


def _check_limits(content: str | bytes, source: str) -> None:
    """Measure the nesting, and what aliases would expand to, before anything is built."""
    aliased = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for values, event in enumerate(yaml.parse(content, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + aliased))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = values + aliased - start
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
        if len(opened) > MAX_DEPTH:
            raise SubletError(f"{source} is nested more than {MAX_DEPTH} levels deep; flatten it")
        if aliased > MAX_ALIASED_VALUES:
            raise SubletError(f"{source}: aliases expand to over {MAX_ALIASED_VALUES:,} values; use fewer")

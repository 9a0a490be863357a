"""The files that `replay` and `plan` are asked to write."""

from collections.abc import Iterable
from pathlib import Path

from sublet.model.errors import SubletError


def check_outputs(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """Call this before the work, so that a slip of the hand costs neither its time nor an input."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise SubletError(f"{path} is named twice, and would be overwritten; choose another path")
        if path.is_dir() or not path.parent.is_dir():
            raise SubletError(f"cannot write {path}; name a file in a directory that exists")
        taken.add(path.resolve())

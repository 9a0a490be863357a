"""The files that the agent keeps on its node: their names, and how they are written and removed."""

import contextlib
import os
from pathlib import Path

SNAPSHOT = "snapshot.json"
JOURNAL = "claims"
HISTORY = "history.checkpoint"
DAMAGED_HISTORY = "history.damaged"
_DRAFT = ".draft"


def write_atomically(file: Path, content: bytes, *, durable: bool = False) -> None:
    """The file holds the old content or the new, through a crash of the agent or, if `durable`, the host."""
    draft = file.with_suffix(_DRAFT)
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as output:
            output.write(content)
            if durable:
                output.flush()
                os.fsync(output.fileno())
        draft.replace(file)
    except OSError:
        remove(draft)
        raise


def remove(file: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        file.unlink()


def write_problem(state_dir: Path, error: OSError) -> str:
    return f"cannot write to {state_dir}: {error.strerror}; the agent works on from memory, but make room"


def clear(state_dir: Path) -> None:
    """Only our own files: the directory may be anyone's."""
    for file in (
        *(state_dir / name for name in (SNAPSHOT, HISTORY, DAMAGED_HISTORY)),
        *state_dir.glob(f"{JOURNAL}/*"),
    ):
        remove(file)
        remove(file.with_suffix(_DRAFT))
    with contextlib.suppress(FileNotFoundError):
        (state_dir / JOURNAL).rmdir()

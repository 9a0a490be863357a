"""Files in the state directory."""

import contextlib
from pathlib import Path

JOURNAL = "claims"


def write_atomically(file: Path, content: bytes) -> None:
    """Safe against a crash of the agent. One of the host also empties the cgroups that these describe."""
    draft = file.with_suffix(".draft")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        draft.replace(file)
    except OSError:
        remove(draft)
        raise


def remove(file: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        file.unlink()


def complaint(state_dir: Path, error: OSError) -> str:
    return f"cannot write to {state_dir}: {error.strerror}; the agent works on from memory, but make room"


def clear(state_dir: Path) -> None:
    """Only our own files: the directory may be anyone's."""
    for pattern in ("snapshot.*", f"{JOURNAL}/*"):
        for file in state_dir.glob(pattern):
            remove(file)
    with contextlib.suppress(FileNotFoundError):
        (state_dir / JOURNAL).rmdir()

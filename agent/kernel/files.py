"""Kernel files, through bare system calls: thousands are read a second, and `open()` costs thrice as much."""

import os

_CHUNK_BYTES = 65536


def read(path: str) -> str:
    """The content, or nothing if the file is not there: cgroups and processes vanish at any moment."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _CHUNK_BYTES).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_ids(path: str) -> list[int]:
    """A list of processes or threads, which the kernel hands over a page at a time."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            # A process outside our PID namespace is listed as 0, which to most calls means ourselves.
            return [number for number in map(int, file.read().split()) if number > 0]
    except OSError:
        return []


def read_number(path: str) -> int | None:
    text = read(path)
    return int(text) if text else None


def write(path: str, text: str) -> None:
    # Without O_NONBLOCK, lowering a memory limit makes the writer do the reclaim (honoured from Linux 6.15).
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def field(text: str, name: str) -> int | None:
    """The number after `name` in a file such as `cpu.stat`."""
    _, found, rest = f"\n{text}".partition(f"\n{name} ")
    return int(rest.split(None, 1)[0]) if found else None


def subdirectories(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []

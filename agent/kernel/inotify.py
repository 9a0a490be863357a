"""The little of inotify(7) that the agent needs; the standard library has none of it."""

import ctypes
import os
import struct
from collections.abc import Iterator

CLOSE_WRITE = 0x8
CREATE = 0x100
DELETE = 0x200
OVERFLOW = 0x4000

_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Inotify:
    def __init__(self) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, directory: str, mask: int) -> int:
        """The number of the watch; a directory that is watched already keeps its own."""
        return _checked(_libc.inotify_add_watch(self.descriptor, os.fsencode(directory), mask))

    def remove(self, watch: int) -> None:
        _libc.inotify_rm_watch(self.descriptor, watch)

    def events(self) -> Iterator[tuple[int, int, str]]:
        """The watch, mask and file name of everything queued."""
        while True:
            try:
                queued = os.read(self.descriptor, 65536)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(queued):
                watch, mask, _, length = _HEADER.unpack_from(queued, offset)
                offset += _HEADER.size + length
                yield watch, mask, os.fsdecode(queued[offset - length : offset].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self.descriptor)

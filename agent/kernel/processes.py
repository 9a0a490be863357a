"""What the kernel keeps per process rather than per cgroup."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from agent.kernel import files
from agent.kernel.layout import Layout

_PR_SCHED_CORE = 62
GET, CREATE, SHARE_TO = 0, 1, 2
_THREAD, _THREAD_GROUP = 0, 1

SchedCore = Callable[[int, int], int]


class Rescore(NamedTuple):
    """Give the OOM score `to` to each process whose score is `among` these."""

    among: range
    to: int


class Processes:
    def __init__(self, layout: Layout, proc: Path) -> None:
        self._layout, self._proc = layout, proc

    def pids(self, cgroup: str) -> list[int]:
        return self._members(cgroup, "cgroup.procs")

    def threads(self, cgroup: str) -> list[int]:
        return self._members(cgroup, "tasks" if self._layout.version == 1 else "cgroup.threads")

    def misscored(self, cgroup: str, wanted: Rescore) -> list[str]:
        """The score files that need writing."""
        paths = (f"{self._proc}/{pid}/oom_score_adj" for pid in self.pids(cgroup))
        scores = ((path, files.read_number(path)) for path in paths)
        return [path for path, score in scores if score not in (None, wanted.to) and score in wanted.among]

    def rescore(self, cgroup: str, wanted: Rescore) -> None:
        for path in self.misscored(cgroup, wanted):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                files.write(path, str(wanted.to))

    def ran_and_waited(self, thread: int) -> tuple[float, float] | None:
        """Its seconds on a CPU, and in a run queue."""
        numbers = files.read(f"{self._proc}/{thread}/schedstat").split()
        return (int(numbers[0]) / 1e9, int(numbers[1]) / 1e9) if numbers else None

    def kill(self, cgroup: str) -> None:
        for pid in self.pids(cgroup):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _members(self, cgroup: str, file: str) -> list[int]:
        directory = f"{self._layout.mounts['cpu']}/{cgroup}"
        # crun, and a container that runs systemd, keep their processes further down.
        return files.read_ids(f"{directory}/{file}") or [
            member
            for child in files.subdirectories(directory)
            for member in self._members(f"{cgroup}/{child}", file)
        ]


def sched_core(command: int, pid: int) -> int:
    """prctl(PR_SCHED_CORE). `GET` returns the cookie; pid 0 is the calling thread."""
    cookie = ctypes.c_ulonglong()
    scope = _THREAD_GROUP if command == SHARE_TO else _THREAD
    address = ctypes.addressof(cookie) if command == GET else 0
    arguments = map(ctypes.c_ulong, (command, pid, scope, address))
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SCHED_CORE, *arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return cookie.value


class CoreScheduling:
    """Processes that hold a cookie never share a core's hyperthreads with those that hold none."""

    def __init__(self, call: SchedCore = sched_core) -> None:
        self._call = call
        self._holder: ThreadPoolExecutor | None = None

    def supported(self) -> bool:
        try:
            self._call(GET, 0)
        except OSError:
            return False
        return True

    def misplaced(self, pids: list[int], isolated: bool) -> list[int]:
        found = []
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                if bool(self._call(GET, pid)) != isolated:
                    found.append(pid)
        return found

    def place(self, pids: list[int], isolated: bool) -> None:
        """A cookie can only be handed on by a thread that has it, so one thread is kept to hold ours."""
        if isolated and self._holder is None:
            self._holder = ThreadPoolExecutor(1, "cookie")
            self._holder.submit(self._call, CREATE, 0).result()
        for pid in self.misplaced(pids, isolated):
            with contextlib.suppress(ProcessLookupError):
                if isolated and self._holder:
                    self._holder.submit(self._call, SHARE_TO, pid).result()
                else:
                    self._call(SHARE_TO, pid)

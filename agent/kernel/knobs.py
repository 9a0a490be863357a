"""Every value that the agent can set, and how cgroup v1 and v2 each spell it."""

import mmap
import os
from enum import StrEnum

from agent.kernel import files
from agent.kernel.layout import Layout
from agent.kernel.processes import CoreScheduling, Processes, Rescore
from agent.kernel.resctrl import Resctrl

_DEFAULT_PERIOD_US = 100_000
_MIN_QUOTA_US = 1000
_MAX_CPU_MILLI = 10**8  # the kernel refuses a quota of over 2**44 microseconds
_NO_LIMIT_BYTES = 2**62  # v1 shows "no limit" as the largest multiple of a page


class Knob(StrEnum):
    """A knob that is a file is named as on cgroup v2."""

    IDLE = "cpu.idle"
    WEIGHT = "cpu.weight"
    QUOTA = "cpu.max"  # millicores
    BURST = "cpu.max.burst"  # millicores
    GROUP_IDENTITY = "cpu.bvt_warp_ns"
    CPUSET = "cpuset.cpus"
    MEMORY_MAX = "memory.max"
    MEMORY_HIGH = "memory.high"
    MEMORY_LOW = "memory.low"
    MEMORY_MIN = "memory.min"
    RECLAIM_RATIO = "memory.wmark_ratio"
    RECLAIM_SCALE = "memory.wmark_scale_factor"
    RECLAIM_BIAS = "memory.wmark_min_adj"
    OOM_SCORE = "oom_score_adj"
    CORE_COOKIE = "core_sched"
    RESCTRL_GROUP = "resctrl"


# None is "no limit". ANY claims a knob, so that it is restored later, without setting it now.
Value = int | str | Rescore | None
ANY = "any"

_V1_FILES = {
    Knob.WEIGHT: "cpu.shares",
    Knob.QUOTA: "cpu.cfs_quota_us",
    Knob.BURST: "cpu.cfs_burst_us",
    Knob.MEMORY_MAX: "memory.limit_in_bytes",
}
_IN_BYTES = frozenset({Knob.MEMORY_MAX, Knob.MEMORY_HIGH, Knob.MEMORY_LOW, Knob.MEMORY_MIN})
KNOB_OF_FILE = {knob.value: knob for knob in Knob} | {file: knob for knob, file in _V1_FILES.items()}


class Knobs:
    def __init__(
        self, layout: Layout, processes: Processes, cookies: CoreScheduling, resctrl: Resctrl
    ) -> None:
        self._layout, self._processes, self._cookies, self._resctrl = layout, processes, cookies, resctrl
        self._files = {knob: knob.value for knob in Knob} | (_V1_FILES if layout.version == 1 else {})

    def obstacle(self, knob: Knob) -> str | None:
        """Why it cannot be set on this host."""
        if knob is Knob.OOM_SCORE:
            return None
        if knob is Knob.CORE_COOKIE:
            return (
                None if self._cookies.supported() else "no core scheduling in this kernel, or no hyperthreads"
            )
        if knob is Knob.RESCTRL_GROUP:
            return None if self._resctrl.supported() else "resctrl is not mounted beside the cgroup root"
        file = self._files[knob]
        path = self._layout.path(self._layout.kubepods, file)
        if not os.access(path, os.F_OK):
            return f"cgroup v{self._layout.version} has no {file} on this host"
        return None if os.access(path, os.W_OK) else f"{file} is read-only; mount the cgroups for writing"

    def is_read_back(self, knob: Knob) -> bool:
        """Whether runc and the kubelet check what they have just written there, and fail if it differs."""
        return knob is Knob.WEIGHT and self._layout.version == 1

    def read(self, cgroup: str, knob: Knob) -> str:
        return files.read(self._layout.path(cgroup, self._files[knob])).strip()

    def holds(self, cgroup: str, knob: Knob, value: Value) -> bool:
        """Annotations the kernel, never our memory of what we wrote."""
        if value == ANY:
            return True
        if isinstance(value, Rescore):
            return not self._processes.misscored(cgroup, value)
        if knob is Knob.CORE_COOKIE:
            return not self._cookies.misplaced(self._processes.pids(cgroup), bool(value))
        if knob is Knob.RESCTRL_GROUP:
            return not value or not self._resctrl.strays(str(value), self._processes.threads(cgroup))
        held = self.read(cgroup, knob)
        if knob in _IN_BYTES and value is None and held.isdecimal():
            return int(held) >= _NO_LIMIT_BYTES
        return held == self._spelled(cgroup, knob, value)

    def write(self, cgroup: str, knob: Knob, value: Value) -> None:
        if isinstance(value, Rescore):
            self._processes.rescore(cgroup, value)
        elif knob is Knob.CORE_COOKIE:
            self._cookies.place(self._processes.pids(cgroup), bool(value))
        elif knob is Knob.RESCTRL_GROUP:
            self._resctrl.assign(str(value), self._processes.threads(cgroup))
        else:
            files.write(self._layout.path(cgroup, self._files[knob]), self._spelled(cgroup, knob, value))

    def _spelled(self, cgroup: str, knob: Knob, value: Value) -> str:
        v1 = self._layout.version == 1
        if knob is Knob.QUOTA:
            period = self._period(cgroup)
            quota = "-1" if v1 else "max"
            if isinstance(value, int) and value <= _MAX_CPU_MILLI:
                quota = str(max(value * period // 1000, _MIN_QUOTA_US))
            return quota if v1 else f"{quota} {period}"
        if knob is Knob.BURST and isinstance(value, int):
            return str(value * self._period(cgroup) // 1000)
        if knob in _IN_BYTES:
            if isinstance(value, int) and value < _NO_LIMIT_BYTES:
                return str(value - value % mmap.PAGESIZE)
            return "-1" if v1 and knob is Knob.MEMORY_MAX else "max"
        return str(value)

    def _period(self, cgroup: str) -> int:
        """Left as it is: the kubelet can be configured with another."""
        file = "cpu.cfs_period_us" if self._layout.version == 1 else "cpu.max"
        last = files.read(self._layout.path(cgroup, file)).strip().rpartition(" ")[2]
        return int(last) if last.isdecimal() else _DEFAULT_PERIOD_US

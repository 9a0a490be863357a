"""What a cgroup has used. Each reading is None where the cgroup is gone or the kernel does not count it."""

from pathlib import Path

from agent.kernel.files import field, read, read_number
from agent.kernel.layout import Layout
from sublet.model.errors import SubletError

ROOT = ""


class Counters:
    def __init__(self, layout: Layout, proc: Path) -> None:
        self._path, self._v1, self._proc = layout.path, layout.version == 1, proc

    def cpu_seconds(self, cgroup: str) -> float | None:
        if self._v1:
            used, per_second = read_number(self._path(cgroup, "cpuacct.usage")), 1e9
        else:
            used, per_second = field(read(self._path(cgroup, "cpu.stat")), "usage_usec"), 1e6
        return None if used is None else used / per_second

    def throttled_periods(self, cgroup: str) -> tuple[int, int]:
        """The periods in which it hit its quota, and those in which it ran under one."""
        stat = read(self._path(cgroup, "cpu.stat"))
        return field(stat, "nr_throttled") or 0, field(stat, "nr_periods") or 0

    def working_set_bytes(self, cgroup: str) -> int | None:
        """As the kubelet counts it: everything but the inactive page cache."""
        used = read_number(self._path(cgroup, "memory.usage_in_bytes" if self._v1 else "memory.current"))
        if used is None:
            return None
        stat = read(self._path(cgroup, "memory.stat"))
        return max(used - (field(stat, "total_inactive_file" if self._v1 else "inactive_file") or 0), 0)

    def stalled_seconds(self, cgroup: str, resource: str) -> float | None:
        """Pressure stall information: how long some task has waited for `cpu` or `memory`."""
        some = read(self._path(cgroup, f"{resource}.pressure")).partition("\n")[0]
        return int(some.rpartition("=")[2]) / 1e6 if some else None

    def node_memory_bytes(self) -> tuple[int, int]:
        """What is in real use, and what there is."""
        text = read(f"{self._proc}/meminfo")
        total, available = field(text, "MemTotal:"), field(text, "MemAvailable:")
        if not total or available is None:
            raise SubletError(f"cannot read {self._proc}/meminfo; check that /proc is mounted")
        return (total - available) * 1024, total * 1024

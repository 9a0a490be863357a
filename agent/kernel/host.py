"""One host's parts, put together."""

from dataclasses import dataclass
from pathlib import Path

from agent.kernel.counters import Counters
from agent.kernel.knobs import Knobs
from agent.kernel.layout import Layout, discover
from agent.kernel.processes import CoreScheduling, Processes, SchedCore, sched_core
from agent.kernel.resctrl import Resctrl
from agent.kernel.topology import Core, Cpus, read_cores
from agent.kernel.tree import Tree


@dataclass(frozen=True, slots=True)
class Host:
    layout: Layout
    tree: Tree
    knobs: Knobs
    counters: Counters
    processes: Processes
    resctrl: Resctrl
    cores: tuple[Core, ...]
    cpus: Cpus
    memory_bytes: int

    @property
    def cpu_milli(self) -> int:
        return 1000 * len(self.cpus)


def open_host(cgroup_root: Path, root: Path, prctl: SchedCore = sched_core) -> Host:
    """`root` holds `proc`, `sys` and `var/log`. resctrl is beside the cgroups, as it is in /sys/fs."""
    layout = discover(cgroup_root)
    processes, counters = Processes(layout, root / "proc"), Counters(layout, root / "proc")
    resctrl = Resctrl(cgroup_root.parent / "resctrl")
    cores = read_cores(root / "sys/devices/system")
    return Host(
        layout=layout,
        knobs=Knobs(layout, processes, CoreScheduling(prctl), resctrl),
        counters=counters,
        processes=processes,
        resctrl=resctrl,
        cores=cores,
        cpus=frozenset(cpu for core in cores for cpu in core.threads),
        memory_bytes=counters.node_memory_bytes()[1],
        tree=Tree(layout, root / "var/log/containers"),
    )

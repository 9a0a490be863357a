"""The host's CPUs, and the kernel's notation for sets of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from agent.kernel.files import read
from sublet.model.cpu_lists import parse_cpus
from sublet.model.errors import SubletError

Cpus = frozenset[int]


@dataclass(frozen=True, slots=True)
class Core:
    numa_node: int
    threads: Cpus


def read_cores(system: Path) -> tuple[Core, ...]:
    """`system` is /sys/devices/system."""
    online = parse_cpus(read(f"{system}/cpu/online"))
    if not online:
        raise SubletError(f"cannot read {system}/cpu/online; check that /sys is mounted")
    numa_nodes = {
        cpu: int(node.name.removeprefix("node"))
        for node in system.glob("node/node[0-9]*")
        for cpu in parse_cpus(read(f"{node}/cpulist"))
    }
    siblings = {
        (parse_cpus(read(f"{system}/cpu/cpu{cpu}/topology/thread_siblings_list")) & online) | {cpu}
        for cpu in online
    }
    return tuple(Core(numa_nodes.get(min(threads), 0), threads) for threads in sorted(siblings, key=min))


def format_cpus(cpus: Iterable[int]) -> str:
    """As the kernel prints them: `0-3,8`."""
    runs = [list(run) for _, run in groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)

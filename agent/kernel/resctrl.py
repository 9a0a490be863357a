"""Cache and memory-bandwidth groups (Intel RDT, AMD QoS), through the resctrl file system."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agent.kernel import files

_PREFIX = "sublet-"


class Share(NamedTuple):
    cache_start_percent: float
    cache_end_percent: float
    bandwidth_percent: float


class Resctrl:
    def __init__(self, root: Path) -> None:
        self._root = root

    def supported(self) -> bool:
        return (self._root / "schemata").exists()

    def converge(self, shares: Mapping[str, Share]) -> None:
        """Keep exactly these groups. Removing one hands its threads back to the default group."""
        for group in self._root.glob(f"{_PREFIX}*"):
            if group.name.removeprefix(_PREFIX) not in shares:
                group.rmdir()
        for name, share in shares.items():
            group = self._root / f"{_PREFIX}{name}"
            group.mkdir(exist_ok=True)
            wanted, held = self._schemata(share), _parse(files.read(f"{group}/schemata"))
            if not wanted.items() <= held.items():
                (group / "schemata").write_text(_format(wanted))

    def strays(self, name: str, threads: list[int]) -> set[int]:
        return set(threads).difference(files.read_ids(f"{self._root}/{_PREFIX}{name}/tasks"))

    def assign(self, name: str, threads: list[int]) -> None:
        """Threads that they start later inherit the group."""
        with (self._root / f"{_PREFIX}{name}" / "tasks").open("ab", buffering=0) as tasks:
            for thread in sorted(self.strays(name, threads)):
                with contextlib.suppress(ProcessLookupError):
                    tasks.write(b"%d\n" % thread)

    def _schemata(self, share: Share) -> dict[tuple[str, str], int]:
        schemata = {}
        # The default group shows the domains, and full bandwidth: 100 on Intel, 2048 on AMD.
        for (resource, domain), whole in _parse(files.read(f"{self._root}/schemata")).items():
            info = f"{self._root}/info/{resource}"
            if resource == "MB":
                step = files.read_number(f"{info}/bandwidth_gran") or 1
                wanted = math.ceil(whole * share.bandwidth_percent / 100 / step) * step
                schemata[resource, domain] = max(wanted, files.read_number(f"{info}/min_bandwidth") or 0)
            else:
                ways = int(files.read(f"{info}/cbm_mask"), 16).bit_length()
                fewest = files.read_number(f"{info}/min_cbm_bits") or 1
                end = max(math.ceil(ways * share.cache_end_percent / 100), fewest)
                start = min(math.ceil(ways * share.cache_start_percent / 100), end - fewest)
                schemata[resource, domain] = (1 << end) - (1 << start)
        return schemata


def _parse(text: str) -> dict[tuple[str, str], int]:
    lines = (line.strip().partition(":") for line in text.splitlines())
    return {
        (resource, entry.partition("=")[0]): int(entry.partition("=")[2], 10 if resource == "MB" else 16)
        for resource, _, entries in lines
        if resource == "MB" or resource.startswith("L3")
        for entry in entries.split(";")
    }


def _format(schemata: Mapping[tuple[str, str], int]) -> str:
    lines: dict[str, list[str]] = {}
    for (resource, domain), value in schemata.items():
        lines.setdefault(resource, []).append(f"{domain}={value:{'d' if resource == 'MB' else 'x'}}")
    return "".join(f"{resource}:{';'.join(entries)}\n" for resource, entries in lines.items())

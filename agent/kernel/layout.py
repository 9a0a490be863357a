"""Where the kubelet keeps its cgroups on this host, found by looking rather than by asking."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from agent.kernel.files import subdirectories
from sublet.model.errors import SubletError

_CONTROLLERS = ("cpu", "cpuacct", "memory", "cpuset")
_SEARCH_DEPTH = 4
_KUBEPODS = re.compile(r"kubepods|(.+-)?kubepods\.slice")
_POD = re.compile(r"pod(?P<plain>[\w-]+)|.+-pod(?P<escaped>\w+)\.slice")
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-zA-Z]+)(?:\.scope)?")


class KubeQoS(StrEnum):
    GUARANTEED = "guaranteed"
    BURSTABLE = "burstable"
    BEST_EFFORT = "besteffort"


@dataclass(frozen=True, slots=True)
class Layout:
    """A cgroup is named by its path below the root, which on v1 is the same under every controller."""

    version: int
    mounts: Mapping[str, str]  # by controller; on v2 they are all one
    kubepods: str

    @property
    def driver(self) -> str:
        return "systemd" if self.kubepods.endswith(".slice") else "cgroupfs"

    def group(self, kube_qos: KubeQoS) -> str:
        if kube_qos is KubeQoS.GUARANTEED:
            return self.kubepods
        if self.driver == "cgroupfs":
            return f"{self.kubepods}/{kube_qos}"
        return f"{self.kubepods}/{Path(self.kubepods).stem}-{kube_qos}.slice"

    def path(self, cgroup: str, file: str, controller: str = "") -> str:
        """A file's controller is the first word of its name, unless one is given."""
        return f"{self.mounts[controller or file.partition('.')[0]]}/{cgroup}/{file}"


def discover(root: Path) -> Layout:
    if (root / "cgroup.controllers").exists():
        version, mounts = 2, dict.fromkeys(_CONTROLLERS, str(root))
    else:
        mounted = {name: entry for entry in sorted(subdirectories(str(root))) for name in entry.split(",")}
        if "cpu" not in mounted:
            raise SubletError(f"{root} holds no cgroups; point --cgroup-root at the host's /sys/fs/cgroup")
        version, mounts = 1, {name: str(root / mounted.get(name, name)) for name in _CONTROLLERS}
    return Layout(version, mounts, _find_kubepods(mounts["cpu"]))


def _find_kubepods(mount: str) -> str:
    """The shallowest one: a kubelet's `cgroupRoot` moves it down, and a nested cluster's is deeper still."""
    level = [""]
    for _ in range(_SEARCH_DEPTH):
        level = [f"{parent}/{name}" for parent in level for name in subdirectories(mount + parent)]
        if found := [path for path in level if _KUBEPODS.fullmatch(Path(path).name)]:
            # A change of driver leaves an empty tree behind.
            return max(found, key=lambda path: len(list(Path(mount + path).glob("*/*/"))))[1:]
    raise SubletError(
        f"there is no kubepods cgroup under {mount}; run the agent where a kubelet runs, "
        "with --cgroup-root at the host's /sys/fs/cgroup"
    )


def pod_uid(directory: str) -> str | None:
    match = _POD.fullmatch(directory)
    return (match["plain"] or match["escaped"].replace("_", "-")) if match else None


def container_id(directory: str) -> str | None:
    """None for the monitor that CRI-O keeps beside each container."""
    match = _CONTAINER.fullmatch(directory)
    return match[1] if match else None

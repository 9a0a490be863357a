"""The pods' cgroups as they are now, and word of every change to them, whoever makes it."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from agent.kernel import inotify
from agent.kernel.files import subdirectories
from agent.kernel.layout import KubeQoS, Layout, container_id, pod_uid
from sublet.model.errors import SubletError

# Not MODIFY: the kernel raises that by itself, up to a hundred times a second, on files like memory.events.
_MASK = inotify.CREATE | inotify.DELETE | inotify.CLOSE_WRITE


@dataclass(slots=True)
class PodGroup:
    path: str
    kube_qos: KubeQoS
    containers: dict[str, str] = field(default_factory=dict)  # cgroups by id, the sandbox's among them
    announced: dict[str, str] = field(default_factory=dict)  # container names by id, from the log links


@dataclass(slots=True)
class Changes:
    pods: set[str] = field(default_factory=set)  # those whose cgroups appeared, vanished or got a name
    written: set[tuple[str, str]] = field(default_factory=set)  # cgroup and file


class Tree:
    def __init__(self, layout: Layout, log_links: Path) -> None:
        self.pods: dict[str, PodGroup] = {}
        self.problem: str | None = None
        self._layout = layout
        self._groups = {layout.group(kube_qos): kube_qos for kube_qos in KubeQoS}
        self._mounts = {layout.mounts[controller] for controller in ("cpu", "memory", "cpuset")}
        self._watches: dict[str, set[int]] = {}
        self._watched: dict[int, tuple[str, str]] = {}  # the cgroup, and the UID of its pod if it has one
        try:
            self.inotify = inotify.Inotify()
        except OSError as error:
            raise SubletError(
                f"cannot watch cgroups: {error}; raise fs.inotify.max_user_instances"
            ) from error
        self._links_watch = None
        with contextlib.suppress(OSError):  # without the links, names come a little later, from the status
            self._links_watch = self.inotify.add(str(log_links), inotify.CREATE)

    def rescan(self) -> set[str]:
        """List the pods again, and return those that appeared or vanished unannounced."""
        self.problem = None
        before = set(self.pods)
        present = set()
        for group in self._groups:
            self._watch(group, "")
            present |= {self._notice(group, name) for name in self._list(group)}
        return before ^ (present - {""})

    def refresh(self, uid: str) -> PodGroup | None:
        """List one pod's containers again. Each watch comes before its listing, so nothing falls between."""
        pod = self.pods.get(uid)
        if pod is None:
            return None
        self._watch(pod.path, uid)
        found = {id_: f"{pod.path}/{name}" for name in self._list(pod.path) if (id_ := container_id(name))}
        for id_ in pod.containers.keys() - found.keys():
            self._unwatch(pod.containers[id_])
            pod.announced.pop(id_, None)
        for path in found.values():
            self._watch(path, uid)
        pod.containers = found
        if found or Path(self._layout.mounts["cpu"], pod.path).exists():
            return pod
        self._unwatch(self.pods.pop(uid).path)
        return None

    def drain(self) -> Changes:
        changes = Changes()
        for watch, mask, name in self.inotify.events():
            if mask & inotify.OVERFLOW:
                changes.pods |= self.rescan() | self.pods.keys()
            elif watch == self._links_watch:
                changes.pods.add(self._announce(name, changes))
            elif watch in self._watched:
                cgroup, uid = self._watched[watch]
                if mask & inotify.CLOSE_WRITE:
                    changes.written.add((cgroup, name))
                else:
                    changes.pods.add(uid or self._notice(cgroup, name))
        changes.pods.discard("")
        return changes

    def _notice(self, group: str, directory: str) -> str:
        uid = pod_uid(directory)
        if uid is not None and uid not in self.pods:
            self.pods[uid] = PodGroup(f"{group}/{directory}", self._groups[group])
        return uid or ""

    def _announce(self, link: str, changes: Changes) -> str:
        """The kubelet links `POD_NAMESPACE_CONTAINER-ID.log` as it starts one, well ahead of the status."""
        name, _, id_ = link.removesuffix(".log").rpartition("_")[2].rpartition("-")
        for uid in changes.pods:
            self.refresh(uid)
        for uid, pod in self.pods.items():
            if id_ in pod.containers:
                pod.announced[id_] = name
                return uid
        return ""

    def _list(self, cgroup: str) -> list[str]:
        return subdirectories(f"{self._layout.mounts['cpu']}/{cgroup}")

    def _watch(self, cgroup: str, uid: str) -> None:
        for mount in self._mounts:
            try:
                watch = self.inotify.add(f"{mount}/{cgroup}", _MASK)
            except FileNotFoundError:  # v1 makes the directory under one controller after another
                continue
            except OSError as error:
                self.problem = (
                    f"cannot watch every cgroup ({error.strerror}), so limits can come a minute late; "
                    "raise fs.inotify.max_user_watches"
                )
                continue
            self._watches.setdefault(cgroup, set()).add(watch)
            self._watched[watch] = (cgroup, uid)

    def _unwatch(self, cgroup: str) -> None:
        # Unlike other file systems, cgroupfs does not end a watch when its directory is removed.
        for watch in self._watches.pop(cgroup, ()):
            self.inotify.remove(watch)
            del self._watched[watch]

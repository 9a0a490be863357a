"""Reading the guest's cgroups, with none of the agent's code."""

import re

from tests.node.harness.guest import PATIENCE_SECONDS
from tests.support.waiting import wait_until

_V1_FILES = {
    "cpu.weight": "cpu.shares",
    "cpu.max": "cpu.cfs_quota_us",
    "cpu.max.burst": "cpu.cfs_burst_us",
    "memory.max": "memory.limit_in_bytes",
    "cpuset.cpus.effective": "cpuset.effective_cpus",
}
_UNLIMITED = {"max", "-1", str(2**63 - 4096)}
# Files that can be written, but hold counters or members rather than settings. systemd resets
# memory.oom.group at each reload, with or without Sublet.
_NOT_SETTINGS = re.compile(r"pressure|failcnt|usage|cgroup\.procs|cgroup\.threads|tasks|devices\.|oom\.group")


class Cgroup:
    """Files go by their v2 names on both versions."""

    def __init__(self, guest, path):
        self.guest, self.path = guest, path
        self._v1 = guest.setup.cgroup_version == 1

    @classmethod
    def of_kubelet(cls, guest, *names):
        """`kubepods`, or the group that these names lead to below it."""
        names = ["kubepods", *names]
        if guest.setup.driver == "systemd":
            escaped = [name.replace("-", "_") for name in names]
            names = ["-".join(escaped[: depth + 1]) + ".slice" for depth in range(len(names))]
        return cls(guest, "/".join(names))

    @classmethod
    def of_pod(cls, guest, pod):
        qos = pod["status"]["qosClass"].lower()
        return cls.of_kubelet(guest, *([] if qos == "guaranteed" else [qos]), f"pod{pod['metadata']['uid']}")

    @classmethod
    def of_container(cls, guest, pod):
        name = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        if guest.setup.driver == "systemd":
            name = f"cri-containerd-{name}.scope"
        return cls(guest, f"{cls.of_pod(guest, pod).path}/{name}")

    def file(self, name):
        if self._v1:
            name = _V1_FILES.get(name, name)
            return f"/sys/fs/cgroup/{name.partition('.')[0]}/{self.path}/{name}"
        return f"/sys/fs/cgroup/{self.path}/{name}"

    def read(self, *names):
        """The first word of each file: a number where it is one, and None for "no limit"."""
        script = "".join(f"read -r word _ < {self.file(name)}; echo $word\n" for name in names)
        words = self.guest.run(script).splitlines()
        return {name: _value(word) for name, word in zip(names, words, strict=True)}

    def wait_for(self, wanted):
        def holds():
            found = self.read(*wanted)
            assert found == wanted, found
            return True

        wait_until(holds, f"{wanted} in {self.path}", PATIENCE_SECONDS, interval=0.5)

    def write(self, name, value):
        self.guest.run(f"echo {value} > {self.file(name)}")

    def signal(self, name):
        self.guest.run(f"kill -{name} {self._pids}")

    def oom_score(self):
        [score] = set(
            self.guest.run(f"for pid in {self._pids}; do cat /proc/$pid/oom_score_adj; done").split()
        )
        return int(score)

    def settings(self):
        """Every writable file of every controller, whether or not the agent knows of it."""
        folders = f"/sys/fs/cgroup/{'*/' if self._v1 else ''}{self.path}"
        lines = self.guest.run(f"grep -H ^ $(find {folders} -maxdepth 1 -type f -perm -u=rw)").splitlines()
        settings = {}
        for path, _, line in (each.partition(":") for each in lines):
            if not _NOT_SETTINGS.search(name := path.rpartition("/")[2]):
                settings.setdefault(name, set()).add(line)
        # A cpuset that was once written cannot be emptied again while it has processes; all CPUs is the same.
        return settings | {"cpuset.cpus": self.read("cpuset.cpus.effective")["cpuset.cpus.effective"]}

    @property
    def _pids(self):
        return f"$(cat $(dirname {self.file('memory.max')})/cgroup.procs)"


def _value(word):
    if word in _UNLIMITED:
        return None
    return int(word) if word.isdecimal() else word

"""Hosts for an agent to work on, laid out as a kubelet and a runtime would. The real host is never one."""

import contextlib
import hashlib
import itertools
import os
import secrets
import shutil
import subprocess
from pathlib import Path

from sublet.model.quantity import milli, whole
from sublet.model.tiers import RESOURCES, TIER_LABEL, TRANSLATED_TIERS, Tier
from tests.support.builders import admitted_manifest, container

GIB = 2**30
_NO_LIMIT_V1 = 9223372036854771712
_PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total=0\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0"
_FILES = {
    1: {
        "cpu.shares": 1024, "cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000, "cpu.cfs_burst_us": 0,
        "cpu.idle": 0, "cpu.stat": "nr_periods 0\nnr_throttled 0", "cpuacct.usage": 0,
        "memory.limit_in_bytes": _NO_LIMIT_V1, "memory.usage_in_bytes": 0,
        "memory.stat": "total_inactive_file 0", "cgroup.procs": "", "tasks": "",
    },
    2: {
        "cpu.weight": 100, "cpu.max": "max 100000", "cpu.max.burst": 0, "cpu.idle": 0,
        "cpu.stat": "usage_usec 0\nnr_periods 0\nnr_throttled 0", "cpu.pressure": _PRESSURE,
        "memory.max": "max", "memory.high": "max", "memory.low": 0, "memory.min": 0, "memory.current": 0,
        "memory.stat": "inactive_file 0", "memory.pressure": _PRESSURE, "cpuset.cpus": "",
        "cgroup.procs": "", "cgroup.threads": "", "cgroup.controllers": "cpuset cpu memory",
    },
}  # fmt: skip


def app(name="app", tier=Tier.PROD, cpu="1", memory="1Gi", cpu_limit=None, memory_limit=None, native=None):
    """A container after admission. `native` are the limits that Mid+LS keeps under their own names."""

    def amounts(cores, size):
        cores = cores and str(milli(cores)) if tier in TRANSLATED_TIERS else cores
        return {key: value for key, value in zip(RESOURCES[tier], (cores, size), strict=True) if value}

    zeros = dict.fromkeys(native or (), "0")
    return container(name, amounts(cpu, memory) | zeros, amounts(cpu_limit, memory_limit) | (native or {}))


def resident(name, tier=Tier.PROD, *, qos=None, containers=None, spec=None, annotations=None, **resources):
    """A pod after admission, bound to `node`."""
    if tier is Tier.MID and qos != "BE":
        resources.setdefault("native", {"cpu": resources.get("cpu_limit") or "64"})
    containers = containers or [app(tier=tier, **resources)]
    fields = {"qos": qos, "annotations": annotations, "node": "node", "containers": containers}
    pod = admitted_manifest(name, tier=tier, **fields, **(spec or {}))
    assert tier is Tier.PROD or TIER_LABEL in pod["metadata"]["labels"]
    return pod


def _native(spec, kind, name):
    value = spec["resources"].get(kind, {}).get(name, 0)
    return milli(value) if name == "cpu" else whole(value)


def kube_qos(pod):
    pairs = [
        (_native(spec, "requests", name), _native(spec, "limits", name))
        for spec in pod["spec"]["containers"]
        for name in ("cpu", "memory")
    ]
    if all(request == limit > 0 for request, limit in pairs):
        return ""
    return "burstable" if any(map(any, pairs)) else "besteffort"


def container_id(pod, name):
    return hashlib.sha256(f"{pod['metadata']['uid']}/{name}".encode()).hexdigest()


def with_status(pod):
    """As the kubelet reports it once its containers run."""
    statuses = [
        {"name": spec["name"], "containerID": f"runtime://{container_id(pod, spec['name'])}"}
        | {"image": "app", "imageID": "app", "ready": True, "restartCount": 0}
        for spec in pod["spec"]["containers"]
    ]
    ready = [{"type": "Ready", "status": "True"}]
    return pod | {"status": {"phase": "Running", "conditions": ready, "containerStatuses": statuses}}


class StandInHost:
    """Plain files in place of the cgroups, /proc and /sys. It has 16 GiB, and 8 CPUs on 4 cores."""

    def __init__(self, root, version=2, driver="cgroupfs", runtime="", parent="", files=None, cpus=8):
        self.root, self.cgroups, self.version = root, root / "sys/fs/cgroup", version
        self._systemd, self._runtime, self._parent = driver == "systemd", runtime, parent
        self._files = (
            _FILES[version] | ({"cpuset.cpus": f"0-{cpus - 1}"} if version == 1 else {}) | (files or {})
        )
        self._burstable_milli = 0
        self._pids = itertools.count(2**23)  # above any real one, so that no signal can reach a process
        system = root / "sys/devices/system"
        self._put(system / "cpu/online", f"0-{cpus - 1}")
        for cpu in range(cpus):
            siblings = f"{cpu % (cpus // 2)},{cpu % (cpus // 2) + cpus // 2}"
            self._put(system / f"cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
        (root / "var/log/containers").mkdir(parents=True)
        self.use_memory(1 * GIB)
        for cgroup in ("", self._join(), *map(self.group, ("", "burstable", "besteffort"))):
            self.make(cgroup)
        for kube_qos in ("burstable", "besteffort"):
            self._set_native(self.group(kube_qos), 0)

    @property
    def flags(self):
        return ["--cgroup-root", self.cgroups, "--host-root", self.root, "--state-dir", self.root / "state"]

    def group(self, kube_qos=""):
        return self._join("kubepods", kube_qos)

    def cgroup(self, pod, name=None):
        """Of a pod, or of one of its containers; `sandbox` is one too."""
        uid = pod["metadata"]["uid"]
        path = self._join("kubepods", kube_qos(pod), f"pod{uid.replace('-', '_') if self._systemd else uid}")
        return f"{path}/{self._runtime}{container_id(pod, name)}{'.scope' * self._systemd}" if name else path

    def file(self, cgroup, name):
        controller = name.partition(".")[0] if name.startswith(("cpu", "memory")) else "cpu"
        return self.cgroups / (controller if self.version == 1 else "") / cgroup / name

    def read(self, cgroup, name):
        return self.file(cgroup, name).read_text().strip()

    def write(self, cgroup, name, value):
        self.file(cgroup, name).write_text(f"{value}\n")

    def make(self, cgroup):
        for name, value in self._files.items():
            self._put(self.file(cgroup, name), value)

    def start(self, pod):
        self.start_sandbox(pod)
        for spec in pod["spec"]["containers"]:
            self.start_container(pod, spec)
        return with_status(pod)

    def start_sandbox(self, pod):
        specs = pod["spec"]["containers"]
        limits = ([_native(spec, "limits", name) for spec in specs] for name in ("cpu", "memory"))
        request = sum(_native(spec, "requests", "cpu") for spec in specs)
        if kube_qos(pod) == "burstable":
            self._burstable_milli += request
            self._set_native(self.group("burstable"), self._burstable_milli)
        self.make(self.cgroup(pod))
        self._set_native(self.cgroup(pod), request, *(sum(each) if all(each) else 0 for each in limits))
        self.make(self.cgroup(pod, "sandbox"))
        self._set_native(self.cgroup(pod, "sandbox"), 0)

    def start_container(self, pod, spec):
        cgroup = self.cgroup(pod, spec["name"])
        self.make(cgroup)
        limits = (_native(spec, "limits", name) for name in ("cpu", "memory"))
        self._set_native(cgroup, _native(spec, "requests", "cpu"), *limits)
        burstable = min(1000 - 1000 * _native(spec, "requests", "memory") // (16 * GIB), 999)
        self._add_process(cgroup, {"": -997, "burstable": burstable, "besteffort": 1000}[kube_qos(pod)])

    def link_log(self, pod, name):
        metadata = pod["metadata"]
        link = f"{metadata['name']}_{metadata['namespace']}_{name}-{container_id(pod, name)}.log"
        (self.root / "var/log/containers" / link).symlink_to("nowhere")

    def stop(self, pod):
        for spec in pod["spec"]["containers"]:
            shutil.rmtree(self.root / f"proc/{self.read(self.cgroup(pod, spec['name']), 'cgroup.procs')}")
        if kube_qos(pod) == "burstable":
            self._burstable_milli -= sum(
                _native(spec, "requests", "cpu") for spec in pod["spec"]["containers"]
            )
            self._set_native(self.group("burstable"), self._burstable_milli)
        for directory in {self.file(self.cgroup(pod), name).parent for name in self._files}:
            shutil.rmtree(directory)

    def oom_score(self, pod, name="app"):
        pid = self.read(self.cgroup(pod, name), "cgroup.procs")
        return int((self.root / f"proc/{pid}/oom_score_adj").read_text() or -1)

    def use_memory(self, used_bytes):
        draft = self.root / "proc/draft"
        self._put(
            draft,
            f"MemTotal:       {16 * GIB // 1024} kB\nMemAvailable:   {int(16 * GIB - used_bytes) // 1024} kB",
        )
        draft.replace(self.root / "proc/meminfo")

    def contents(self):
        files = (*self.cgroups.rglob("*"), *self.root.glob("proc/*/oom_score_adj"))
        values = {file: file.read_text().strip() for file in files if file.is_file()}
        return {file: "-1" if value == str(_NO_LIMIT_V1) else value for file, value in values.items()}

    def _join(self, *names):
        names = [name for name in (self._parent, *names) if name]
        if self._systemd:
            names = [f"{'-'.join(names[: depth + 1])}.slice" for depth in range(len(names))]
        return "/".join(names)

    def _set_native(self, cgroup, request_milli, limit_milli=0, limit_bytes=0):
        shares = max(request_milli * 1024 // 1000, 2)
        if self.version == 1:
            values = {"cpu.shares": shares, "cpu.cfs_quota_us": limit_milli * 100 or -1}
            values["memory.limit_in_bytes"] = limit_bytes or _NO_LIMIT_V1
        else:
            values = {"cpu.weight": 1 + (shares - 2) * 9999 // 262142, "memory.max": limit_bytes or "max"}
            values["cpu.max"] = f"{limit_milli * 100 or 'max'} 100000"
        for name, value in values.items():
            self.write(cgroup, name, value)

    def _add_process(self, cgroup, oom_score):
        pid = next(self._pids)
        self._put(self.root / f"proc/{pid}/oom_score_adj", oom_score)
        self.write(cgroup, "cgroup.procs", pid)
        self.write(cgroup, "tasks" if self.version == 1 else "cgroup.threads", pid)

    def _put(self, file, value):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")


class RealCpuHost(StandInHost):
    """Real v1 `cpu` and `cpuacct` cgroups, in a subtree that holds only the children that `run` starts.

    Memory is still plain files: no process leaves the memory cgroup that it started in.
    """

    MOUNTS = Path("/sys/fs/cgroup")
    REAL = ("cpu", "cpuacct")

    @classmethod
    def possible(cls):
        return all(os.access(cls.MOUNTS / name / "tasks", os.W_OK) for name in cls.REAL)

    def __init__(self, root):
        self._children = []
        name = f"sublet-test-{secrets.token_hex(4)}"
        (root / "sys/fs/cgroup").mkdir(parents=True)
        for controller in self.REAL:
            (self.MOUNTS / controller / name).mkdir(exist_ok=True)
            (root / "sys/fs/cgroup" / controller).symlink_to(self.MOUNTS / controller / name)
        super().__init__(root, version=1, cpus=os.cpu_count())

    def run(self, cgroup, *command, **options):
        child = subprocess.Popen(command, **options)
        self._children.append(child)
        self.adopt(cgroup, child.pid)
        return child

    def adopt(self, cgroup, child_pid):
        for controller in self.REAL:
            (self.cgroups / controller / cgroup / "cgroup.procs").write_text(str(child_pid))
        # Only its run-queue delay is shown to the agent; its real OOM score is none of a test's business.
        (self.root / f"proc/{child_pid}").mkdir()
        (self.root / f"proc/{child_pid}/schedstat").symlink_to(f"/proc/{child_pid}/schedstat")

    def kill_children(self):
        while self._children:
            with self._children.pop() as child:
                child.kill()

    def make(self, cgroup):
        for name, value in self._files.items():
            file = self.file(cgroup, name)
            if file.relative_to(self.cgroups).parts[0] in self.REAL:
                file.parent.mkdir(exist_ok=True)
            elif name.startswith("memory"):
                self._put(file, value)

    def stop(self, pod):
        self._remove(self.cgroup(pod))

    def _remove(self, cgroup):
        for controller in (*self.REAL, "memory"):
            top = (self.cgroups / controller / cgroup).resolve()
            if controller in self.REAL:
                for directory, _, _ in os.walk(top, topdown=False):
                    Path(directory).rmdir()
            else:
                shutil.rmtree(top)

    def _add_process(self, cgroup, oom_score):
        """Only `run` adds processes here."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_children()
        with contextlib.suppress(FileNotFoundError):
            self._remove("")

"""A real agent and API server over real CPU cgroups, which hold only the benchmark's own children."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import node_loads
from sublet.model.names import EXCLUDE_LABEL
from tests.support.agents import AgentProcess, install_agent
from tests.support.builders import node_manifest
from tests.support.control_plane import ControlPlane
from tests.support.hosts import RealCpuHost, resident
from tests.support.waiting import wait_until

CPUS = os.cpu_count()


class Rig(contextlib.ExitStack):
    def __enter__(self):
        if not RealCpuHost.possible():
            sys.exit("this benchmark needs root, and the cpu and cpuacct controllers of cgroup v1")
        super().__enter__()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.chunks = node_loads.chunks_per_request()
            self.plane = self.enter_context(ControlPlane())
            install_agent(self.plane)
            directory = self.enter_context(tempfile.TemporaryDirectory(dir=self.plane.directory))
            self.host = self.enter_context(RealCpuHost(Path(directory)))
            # The subtree stands for a whole node, so other work on this machine should disturb it little.
            self.host.write("", "cpu.shares", 262_144)
            self.agent = AgentProcess(self.plane, self.host, "node")
            own = self.agent.place(resident("agent", cpu="100m", memory="128Mi"))  # as the DaemonSet asks
            self.agent_cgroup = self.host.cgroup(own, "app")
            self.enter_context(self.agent).wait_ready()
            self.host.adopt(self.agent_cgroup, self.agent.pid)
            on_failure.pop_all()
        return self

    def start(self, pod, program, count):
        """Its processes, one to a CPU. Busy loops start paused; see `running`."""
        command = [sys.executable, "-S", node_loads.__file__, program]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children = [self.host.run(self.host.cgroup(pod, "app"), *command, **pipes) for _ in range(count)]
        # Some virtual machines' kernels pack processes onto one CPU, which would swamp what is measured.
        for child, cpu in zip(children, itertools.cycle(range(CPUS))):
            os.sched_setaffinity(child.pid, {cpu})
        if program != "serve":
            _signal(children, signal.SIGSTOP)
        return children

    def enforce(self, wanted):
        """Or leave the node to the kubelet alone."""
        label = {EXCLUDE_LABEL: None if wanted else "true"}
        self.plane.kube.patch(node_manifest("node"), {"metadata": {"labels": label}})
        phase = "Enforcing" if wanted else "Restored"
        wait_until(lambda: self.agent.metric("sublet_agent_phase", phase=phase), phase, interval=0.02)

    def order(self, servers, *, seed, load, seconds, bursty=False, polls=False):
        for number, server in enumerate(servers):
            order = {"seed": f"{seed}/{number}", "load": load, "bursty": bursty, "seconds": seconds}
            print(json.dumps(order | {"chunks": self.chunks, "polls": polls}), file=server.stdin, flush=True)

    def cpu_seconds(self, cgroup):
        return int(self.host.read(cgroup, "cpuacct.usage")) / 1e9

    def foreign_cpu_seconds(self):
        """Of everything else on this machine."""
        return int((self.host.MOUNTS / "cpuacct/cpuacct.usage").read_text()) / 1e9 - self.cpu_seconds("")


def latencies(servers):
    return [latency for server in servers for latency in json.loads(server.stdout.readline())]


@contextlib.contextmanager
def running(children):
    _signal(children, signal.SIGCONT)
    try:
        yield
    finally:
        _signal(children, signal.SIGSTOP)


def _signal(children, number):
    for child in children:
        child.send_signal(number)

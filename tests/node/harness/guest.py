"""A QEMU guest with systemd, containerd and a kubelet, and a shell into it."""

import json
import shlex
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tests.node.harness import debian
from tests.node.harness.disk import WORKLOAD_IMAGE
from tests.support.programs import program

NODE = "guest"
CORES = 4
MEMORY_MIB = 2048
# QEMU's user-mode network shows the host's loopback to the guest at this address.
HOST_ADDRESS = "10.0.2.2"
API_SERVICE_ADDRESS = "10.0.0.1"
SHELL_PORT = 7000
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    cgroup_version: int
    driver: str

    def __str__(self):
        return f"v{self.cgroup_version}-{self.driver}"


SETUPS = (Setup(2, "systemd"), Setup(2, "cgroupfs"), Setup(1, "cgroupfs"))


class Guest:
    def __init__(self, setup):
        self.setup = setup

    def run(self, script, timeout=PATIENCE_SECONDS):
        """Runs a shell script as root and returns its output."""
        with socket.create_connection(("127.0.0.1", SHELL_PORT), timeout) as shell:
            shell.sendall(f"(set -e; eval {shlex.quote(script)}) </dev/null 2>&1; echo @$?; exit\n".encode())
            with shell.makefile(errors="replace") as answer:
                output, _, status = answer.read().rpartition("@")
        if status != "0\n":
            raise RuntimeError(f"in the guest, `{script}` failed:\n{output}")
        return output

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}")

    def is_up(self):
        with suppress(OSError, RuntimeError):
            return self.run("echo up", timeout=3) == "up\n"
        return False

    def join(self, plane):
        """Starts the kubelet. The firewall stands in for kube-proxy, so pods reach the API as they would."""
        to_api = f"ip daddr {API_SERVICE_ADDRESS} tcp dport 443 dnat to {HOST_ADDRESS}:{plane.port}"
        self.write(
            "/etc/nftables.conf",
            f"""table ip nat {{
                chain from_pods {{ type nat hook prerouting priority -100; {to_api}; }}
                chain from_node {{ type nat hook output priority -100; {to_api}; }}
                chain leaving {{ type nat hook postrouting priority 100; oifname eth0 masquerade; }}
            }}\n""",
        )
        self.write(plane.ca_file, plane.ca_file.read_text())
        kubeconfig = plane.kubeconfig_for(plane.token, f"https://{API_SERVICE_ADDRESS}")
        self.write("/etc/kubeconfig.json", kubeconfig.read_text())
        self.write("/etc/kubelet.json", json.dumps(_kubelet_config(self.setup)))
        self.write("/etc/containerd/config.toml", _containerd_config(self.setup))
        self.run("nft --file /etc/nftables.conf; systemctl start containerd kubelet")


@contextmanager
def boot(disk, setup, console_log):
    """Powers a guest on; what it writes to the disk is thrown away when it stops."""
    kernel_arguments = (
        "root=/dev/nvme0n1 rw init=/lib/systemd/systemd systemd.unit=node.target console=ttyS0 quiet "
        f"systemd.unified_cgroup_hierarchy={int(setup.cgroup_version == 2)} "
        # On a busy host the guest loses whole seconds, which it must not take for broken hardware.
        "no_timer_check tsc=reliable nowatchdog nvme_core.io_timeout=300 mitigations=off init_on_alloc=0"
    )
    options = {
        "-accel": "tcg,thread=multi",
        "-cpu": "Westmere",  # the oldest that numpy accepts; emulated AVX is slower than none
        "-smp": f"cores={CORES}",
        "-m": MEMORY_MIB,
        "-kernel": debian.system() / "vmlinuz",
        "-append": kernel_arguments,
        "-drive": f"file={disk},format=raw,if=none,id=root,snapshot=on",
        "-device": "nvme,drive=root,serial=root",
        "-nic": f"user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{SHELL_PORT}-:{SHELL_PORT}",
        "-serial": f"file:{console_log}",
        "-display": "none",
    }
    command = ["nice", "-n", "5", program("qemu-system-x86_64"), "-nodefaults", "-no-reboot"]
    command += [str(word) for option in options.items() for word in option]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as qemu:
        try:
            yield Guest(setup)
        finally:
            qemu.kill()


def _kubelet_config(setup):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": setup.driver,
        "failCgroupV1": False,
        "enableServer": False,
        "makeIPTablesUtilChains": False,
        "clusterDNS": ["10.0.0.10"],  # nothing answers, but without one every pod draws a warning
        "runtimeRequestTimeout": "5m",
    }


def _containerd_config(setup):
    return f"""
        version = 2
        [timeouts]  # after a restart, containerd gives up a pod whose shim is slow to answer
        "io.containerd.timeout.shim.load" = "2m"
        "io.containerd.timeout.task.state" = "2m"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{WORKLOAD_IMAGE}"
        cni.bin_dir = "/usr/lib/cni"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.SystemdCgroup = {json.dumps(setup.driver == "systemd")}
    """

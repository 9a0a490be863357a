"""How long each command and page takes, on a usual input and on one ten times the size."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.large_cluster import LargeCluster, configure_queues
from benchmarks.realistic import written_pod
from tests.support.builders import deployment_manifest
from tests.support.control_plane import ControlPlane
from tests.support.programs import ROOT, SUBLET

NODES = 100


def seconds(action, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run(*arguments):
    done = subprocess.run([*SUBLET, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode in (0, 1) and done.stdout, done.stderr


def without_a_cluster(directory, size):
    manifests, queues = directory / "manifests.yaml", directory / "queues.yaml"
    manifests.write_text(
        yaml.dump_all(deployment_manifest(written_pod(f"web-{n}")) for n in range(10 * size))
    )
    leaves = [{"name": f"team-{n}", "resources": {"max": {"vcore": 10}}} for n in range(100 * size)]
    queues.write_text(
        yaml.dump({"partitions": [{"name": "default", "queues": [{"name": "root", "queues": leaves}]}]})
    )
    return {
        "preview, 10 Deployments": seconds(lambda: run("preview", manifests)),
        "queues --check, 100 queues": seconds(lambda: run("queues", "--check", queues)),
    }


def on_a_cluster(size):
    commands = [
        "nodes",
        "nodes node-0001",
        "explain node/node-0001",
        "explain pod/service-4-40 -n team-4",
        "queues",
        "doctor",
    ]
    with ControlPlane() as plane:
        plane.install()
        configure_queues(plane)
        cluster = LargeCluster(plane, NODES * size, pods_per_node=30)
        with cluster.reporting():
            service = plane.start_sublet()
            times = {
                command: seconds(lambda c=command: run(*c.split(), "--kubeconfig", plane.kubeconfig), 1)
                for command in (*commands, "uninstall --dry-run")
            }
            for page in ("/", "/metrics", "/ws/v1/partition/default/queues"):
                times[f"GET {page}"] = seconds(lambda page=page: service.get(page).raise_for_status())
    return times


def main():
    example = ROOT / "manifests/examples/mid-service.yaml"
    print(f"--help: {seconds(lambda: run('--help'), 9):.3f} s (target 0.2)")
    print(f"preview, one Deployment: {seconds(lambda: run('preview', example), 9):.3f} s (target 0.5)")
    with tempfile.TemporaryDirectory() as directory:
        usual, large = (without_a_cluster(Path(directory), size) | on_a_cluster(size) for size in (1, 10))
    print(f"{f'seconds; {NODES} nodes of 30 pods':44}  usual   x 10  ratio")
    for name in usual:
        print(f"{name:44}{usual[name]:7.2f}{large[name]:7.2f}{large[name] / usual[name]:7.1f}")


if __name__ == "__main__":
    main()

"""The service with 5,000 nodes and 150,000 pods: start, memory, API writes, and latency at its busiest."""

import argparse
import itertools
import os
import time

import numpy as np

from benchmarks.large_cluster import (
    LargeCluster,
    configure_queues,
    cpu_seconds,
    in_background,
    memory_mib,
    metric,
    seed,
)
from benchmarks.probe import Probe, candidates, review
from benchmarks.realistic import stored_pod
from sublet.model.tiers import Tier
from sublet.queues.tickets import GATE
from tests.support.control_plane import ControlPlane
from tests.support.waiting import wait_until


def requests(plane, *labels):
    return metric(plane.kube.http.get("/metrics").text, "apiserver_request_total", *labels)


def writes(plane, *labels):
    return requests(plane, 'verb="(POST|PUT|PATCH|APPLY|DELETE)"', *labels)


def keep_changing(plane):
    """A production pod a second. Where no pod ever changes, the API server's cache cannot serve pages."""
    for second in itertools.count():
        seed(plane, [stored_pod(f"recent-{second}", Tier.PROD)])
        time.sleep(1)


def keep_busy(plane, service):
    """Every second, ten gated pods for the queues to release, and a load of the status page."""
    for second in itertools.count():
        pods = [stored_pod(f"queued-{second}-{n}", Tier.BATCH, namespace=f"team-{n}") for n in range(10)]
        for pod in pods:
            pod["spec"]["schedulingGates"] = [{"name": GATE}]
        seed(plane, pods)
        service.get("/").raise_for_status()
        time.sleep(1)


def report_latency(title, service, names, is_over):
    probe, taken = Probe(service.url), {"/filter": [], "/mutate": []}
    bodies = [{"/filter": candidates(n, names), "/mutate": review(n)} for n in range(50)]
    os.setpriority(os.PRIO_PROCESS, 0, -20)  # only while probing, or a restarted API server would inherit it
    while not is_over():
        for route, body in (call for each in bodies for call in each.items()):
            taken[route].append(probe.time(route, body))
            time.sleep(0.005)
    os.setpriority(os.PRIO_PROCESS, 0, 0)
    print(f"{title}: peak memory so far {memory_mib(service.pid, 'VmHWM'):.0f} MiB (target 600)")
    for route, times in taken.items():
        median, p99, worst = np.percentile(times, (50, 99, 100))
        print(f"{title}, {route}: median {median:.2f} ms, p99 {p99:.2f} ms (target 5), worst {worst:.0f} ms")


def after(seconds):
    until = time.monotonic() + seconds
    return lambda: time.monotonic() > until


def force_relist(plane, service):
    """A restarted API server remembers no history, so a watch that missed a change has to list again.

    Returns once the relist has begun, with a function that says whether it has ended.
    """

    def lists():
        return metric(service.get("/metrics").text, "sublet_watch_lists_total", 'resource="pods"')

    def pages():
        return requests(plane, 'verb="LIST"', 'resource="pods"', 'code="200"')

    before = lists()
    plane.api_server.kill()
    seed(plane, [stored_pod("missed", Tier.PROD)])
    plane.api_server.start()
    wait_until(lambda: pages() > 2, "a relist", timeout=900, interval=2)
    return lambda: lists() > before


def start(plane):
    began, service = time.monotonic(), plane.replica()
    # The control plane shares these cores; the service gets what its CPU request would give it.
    os.setpriority(os.PRIO_PROCESS, service.pid, -20)
    before = cpu_seconds(plane.api_server.pid)
    service.wait_ready(timeout=900)
    ready, own = time.monotonic() - began, cpu_seconds(service.pid)
    served = cpu_seconds(plane.api_server.pid) - before
    print(f"ready in {ready:.1f} s (target 20); CPU: {own:.1f} s its own, {served:.1f} s the API server's")
    return service


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement")
    options = parser.parse_args()
    with ControlPlane() as plane:
        plane.install()
        configure_queues(plane)
        cluster = LargeCluster(plane, options.nodes, pods_per_node=30)
        with cluster.reporting(), in_background(keep_changing, plane):
            for _ in range(options.starts - 1):
                start(plane).stop()
            service = start(plane)

            before, began = (writes(plane), writes(plane, 'resource="nodereports"')), time.monotonic()
            report_latency("under report traffic", service, cluster.names, after(options.seconds))
            seconds = time.monotonic() - began
            reports = (writes(plane, 'resource="nodereports"') - before[1]) / seconds
            rest = (writes(plane) - before[0]) / seconds - reports
            print(f"API writes per second: {reports:.0f} reports, and {rest:.1f} others")

            with in_background(keep_busy, plane, service):
                report_latency(
                    "with queues and the status page", service, cluster.names, after(options.seconds)
                )
                released = requests(plane, 'verb="PATCH"', 'resource="pods"', 'code="200"')
                print(f"meanwhile {released:.0f} pods were released")
                has_ended, began = force_relist(plane, service), time.monotonic()
                report_latency("the same during a relist", service, cluster.names, has_ended)
                print(f"the relist took {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()

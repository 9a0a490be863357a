"""/mutate, /filter and /prioritize over HTTP on one core, beside handlers that do nothing."""

import os
import statistics

from benchmarks import baselines
from benchmarks.large_cluster import LargeCluster
from benchmarks.probe import Probe, candidates, review
from tests.support.control_plane import ControlPlane

CALLS = 3000


def main():
    with ControlPlane() as plane:
        plane.install()
        cluster = LargeCluster(plane, nodes=5000, pods_per_node=3)
        with cluster.reporting():
            service = plane.start_sublet()
        core = {min(os.sched_getaffinity(0))}
        for pid in (0, service.pid):
            os.sched_setaffinity(pid, core)
        with baselines.running("fastapi-nothing") as fastapi_url, baselines.running("raw-nothing") as raw_url:
            compare(cluster.names, Probe(service.url), Probe(fastapi_url), Probe(raw_url))


def compare(names, sublet, *idle):
    windows = [candidates(number, names) for number in range(100)]
    unlisted = [candidates(number, names, schedulerName="default-scheduler") for number in range(100)]
    cases = [
        ("/mutate", "replicas", [review(number) for number in range(100)], b'"patch"'),
        (
            "/mutate",
            "each unlike the last",
            [review(n, f"{n % 1999 + 1}m") for n in range(CALLS)],
            b'"patch"',
        ),
        ("/filter", "one winner", windows, b'"NodeNames":["node-'),
        ("/filter", "all that fit", unlisted, b'"NodeNames":["node-'),
        ("/prioritize", "", windows, b'"Score":10'),
    ]
    print(f"{'median':30}{'ms':>7}{'x FastAPI no-op':>17}{'x bare ASGI no-op':>19}   (targets: 0.4 ms, 3 x)")
    for route, note, bodies, expected in cases:
        times = {probe: [] for probe in (sublet, *idle)}
        for start in range(0, CALLS, 100):
            for probe, taken in times.items():
                taken += [probe.time(route, body) for body in bodies[start % len(bodies) :][:100]]
        assert expected in sublet.reply, sublet.reply[:500]
        ours, fastapi, bare = map(statistics.median, times.values())
        print(f"{route + ' ' + note:30}{ours:7.3f}{ours / fastapi:17.1f}{ours / bare:19.1f}")


if __name__ == "__main__":
    main()

"""Mid pods bound per second by a real kube-scheduler on 5,000 nodes, and how well they are placed."""

import argparse
import itertools
import statistics
import sys
import time
from collections import Counter, defaultdict

import httpx
import msgspec

from benchmarks import baselines
from benchmarks.large_cluster import LargeCluster, drop_pods, seed
from benchmarks.realistic import stored_pod
from tests.support.control_plane import ControlPlane
from tests.support.waiting import wait_until

WORKLOADS = 10
NONE, SUBLET, UNLISTED, PLAIN = "no extender", "Sublet", "Sublet, no shortlist", "plain FastAPI and pydantic"
ZONE = "zone-1"


def preferring(zone):
    term = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]}]}
    return {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
        }
    }


class Placed(msgspec.Struct):
    class Object(msgspec.Struct):
        class Spec(msgspec.Struct, rename="camel"):
            node_name: str
            affinity: dict | None = None

        class Metadata(msgspec.Struct, rename="camel"):
            resource_version: str
            labels: dict[str, str]

        spec: Spec
        metadata: Metadata

    object: Object


def pending(namespace, count, arm):
    """One pod in fifty prefers a zone. A preference that no node meets turns off the others' shortlist."""
    for number in range(count):
        pod = stored_pod(
            f"{namespace}-{number:05}", workload=f"new-{number % WORKLOADS}", namespace=namespace
        )
        if number % 50 == 0 or arm == UNLISTED:
            pod["spec"]["affinity"] = preferring(ZONE if number % 50 == 0 else "nowhere")
        yield pod


def run(plane, namespace, count, arm, url):
    """The rate between the first and the last tenth, and the pods as they were bound."""
    plane.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    seed(plane, pending(namespace, count, arm))
    path = f"/api/v1/namespaces/{namespace}/pods"
    last = {"fieldSelector": f"metadata.name={namespace}-{count - 1:05}", "resourceVersion": "0"}
    cached = wait_until(lambda: (found := plane.kube.get(path, **last))["items"] and found, timeout=600)
    version = cached["metadata"]["resourceVersion"]
    changes = {"leaderElection": {"leaderElect": False}, "clientConnection": {"qps": 5000, "burst": 5000}}
    scheduler = plane.start_tier_scheduler(url or "", **changes, **({} if url else {"extenders": []}))
    try:
        times, pods = zip(*itertools.islice(bindings(plane, path, version), count), strict=True)
    except httpx.ReadTimeout:
        unbound = plane.kube.pods(namespace, fieldSelector="spec.nodeName=")
        statuses = [pod["status"] for pod in unbound[:3]]
        sys.exit(f"{arm}: {len(unbound)} pods were not bound: {statuses}\n{scheduler.output()[-3000:]}")
    scheduler.kill()
    drop_pods(plane, namespace)
    tenth = count // 10
    return (count - 2 * tenth) / (times[-tenth] - times[tenth]), pods


def bindings(plane, path, version):
    """Each pod as it is bound, and when. The API server ends a watch that falls behind, so it is resumed."""
    while True:
        query = {"watch": "true", "resourceVersion": version}
        with plane.kube.http.stream("GET", path, params=query, timeout=90) as watch:
            for line in watch.raise_for_status().iter_lines():
                assert not line.startswith('{"type":"ERROR"'), line
                if '"nodeName"' in line:
                    pod = msgspec.json.decode(line, type=Placed).object
                    version = pod.metadata.resource_version
                    yield time.perf_counter(), pod
        print("the watch fell behind, so this run's rate is rough")


def quality(cluster, pods):
    replicas = Counter((pod.metadata.labels["app"], pod.spec.node_name) for pod in pods)
    picky = [pod.spec.node_name for pod in pods if pod.spec.affinity == preferring(ZONE)]
    return (
        sum(replicas.values()) - len(replicas),
        max(Counter(pod.spec.node_name for pod in pods).values()),
        statistics.mean(cluster.production_milli[pod.spec.node_name] for pod in pods) / 1000,
        100 * statistics.mean(f"zone-{int(name[-4:]) % 3}" == ZONE for name in picky),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=2000, help="bound in each run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rates, qualities = defaultdict(list), {}
    with ControlPlane() as plane, baselines.running("plain") as plain_url:
        plane.install()
        cluster = LargeCluster(plane, options.nodes, pods_per_node=3)
        with cluster.reporting():
            service = plane.start_sublet()
            urls = {NONE: None, SUBLET: service.url, UNLISTED: service.url, PLAIN: plain_url}
            for number, (arm, url) in enumerate(list(urls.items()) * options.rounds):
                rate, pods = run(plane, f"run-{number}", options.pods, arm, url)
                print(f"{arm}: {rate:.0f} pods/s", flush=True)
                rates[arm].append(rate)
                qualities[arm] = quality(cluster, pods)
    mean = {arm: statistics.mean(each) for arm, each in rates.items()}
    print(f"{'':28}{'pods/s':16}replicas sharing   most on a node   production cores there   preferences met")
    for arm, (sharing, most, cores, met) in qualities.items():
        runs = " ".join(f"{rate:.0f}" for rate in rates[arm])
        print(f"{arm:28}{runs:16}{sharing:16}{most:17}{cores:25.2f}{met:17.0f}%")
    print(f"Sublet / no extender: {mean[SUBLET] / mean[NONE]:.2f} (target 0.9)")
    print(f"Sublet / plain handlers: {mean[SUBLET] / mean[PLAIN]:.2f} (target 3)")


if __name__ == "__main__":
    main()

"""Mid pods bound per second by a real kube-scheduler on 5,000 nodes, and how well they are placed.

A shared machine's speed drifts by more than the arms differ, so one scheduler serves them all in short turns.
It has both extenders, and calls each only for the pods that carry its mark.
"""

import argparse
import itertools
import os
import random
import signal
import statistics
import sys
import time
from collections import Counter, defaultdict

import httpx
import msgspec
import numpy as np

from benchmarks import baselines
from benchmarks.large_cluster import LargeCluster, seed
from benchmarks.realistic import stored_pod
from tests.support.control_plane import ControlPlane, shipped_scheduler_configuration
from tests.support.waiting import wait_until

WORKLOADS = 3
NONE, SUBLET, UNLISTED, PLAIN = "no extender", "Sublet", "Sublet, no shortlist", "plain FastAPI and pydantic"
ZONE = "zone-1"
MARKS = {SUBLET: "example.com/sublet", UNLISTED: "example.com/sublet", PLAIN: "example.com/plain"}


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
        if arm in MARKS:
            for amounts in pod["spec"]["containers"][0]["resources"].values():
                amounts[MARKS[arm]] = "1"
        yield pod


def start_scheduler(plane, urls):
    extenders = [
        shipped_scheduler_configuration(url)["extenders"][0]
        | {"managedResources": [{"name": MARKS[arm], "ignoredByScheduler": True}]}
        for arm, url in urls.items()
    ]
    return plane.start_tier_scheduler("", extenders=extenders, leaderElection={"leaderElect": False})


def run(plane, scheduler, namespace, count, arm):
    """The rate after the first fifth and before the last tenth, and the pods as they were bound."""
    plane.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    path = f"/api/v1/namespaces/{namespace}/pods"
    os.kill(scheduler.pid, signal.SIGSTOP)  # so that it meets a backlog
    seed(plane, pending(namespace, count, arm), at_once=1)
    newest = {"fieldSelector": f"metadata.name={namespace}-{count - 1:05}", "resourceVersion": "0"}
    cached = wait_until(lambda: (found := plane.kube.get(path, **newest))["items"] and found)
    version = cached["metadata"]["resourceVersion"]
    os.kill(scheduler.pid, signal.SIGCONT)
    try:
        times, pods = zip(*itertools.islice(bindings(plane, path, version), count), strict=True)
    except httpx.ReadTimeout:
        unbound = plane.kube.pods(namespace, fieldSelector="spec.nodeName=")
        statuses = [pod["status"] for pod in unbound[:3]]
        sys.exit(f"{arm}: {len(unbound)} pods were not bound: {statuses}\n{scheduler.output()[-3000:]}")
    first, last = count // 5, count - count // 10
    return (last - first) / (times[last] - times[first]), pods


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
    parser.add_argument("--pods", type=int, default=600, help="bound in each turn")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    rates, qualities, arms = defaultdict(list), defaultdict(list), [NONE, SUBLET, UNLISTED, PLAIN]
    with ControlPlane() as plane, baselines.running("plain") as plain_url:
        plane.install()
        cluster = LargeCluster(plane, options.nodes, pods_per_node=3)
        with cluster.reporting():
            scheduler = start_scheduler(plane, {SUBLET: plane.start_sublet().url, PLAIN: plain_url})
            run(plane, scheduler, "warm-up", options.pods, SUBLET)
            for number in range(options.rounds):
                for arm in random.Random(number).sample(arms, len(arms)):
                    rate, pods = run(plane, scheduler, f"run-{number}-{arms.index(arm)}", options.pods, arm)
                    rates[arm].append(rate)
                    qualities[arm].append(quality(cluster, pods))
                print(", ".join(f"{arm}: {rates[arm][-1]:.0f}" for arm in arms), flush=True)
    print(
        f"{'means':28}pods/s   replicas sharing   most on a node   production cores there   preferences met"
    )
    for arm in arms:
        rate, (sharing, most, cores, met) = np.mean(rates[arm]), np.mean(qualities[arm], axis=0)
        print(f"{arm:28}{rate:6.0f}{sharing:19.1f}{most:17.1f}{cores:25.2f}{met:17.0f}%")
    for arm, target in ((NONE, 0.9), (PLAIN, 3)):
        least, median, most = np.percentile(np.divide(rates[SUBLET], rates[arm]), (0, 50, 100))
        print(f"Sublet / {arm}: median {median:.2f} (target {target}), from {least:.2f} to {most:.2f}")


if __name__ == "__main__":
    main()

"""A steady stream of pods, and the audit of what becomes of them."""

import contextlib
import itertools
import threading
from collections import Counter

import httpx

from sublet.model.quantity import milli
from sublet.model.tiers import MID_CPU, Tier
from tests.support.builders import node_manifest, pod_manifest
from tests.support.kube import Refused
from tests.support.waiting import wait_until

PASSWORD = "correct-horse-battery-staple"  # in every pod's environment, and never in a log
POOL = {"pool": "stream"}
_NODES, _ROOM = 3, 2  # Mid pods of one core
_MOST_MID_PODS = _NODES * _ROOM + 2  # more than fit, so the ledgers are always contended
_TICK_SECONDS = 0.2


def stream_nodes():
    return [node_manifest(f"stream-{n}", mid=(str(_ROOM), "64Gi"), labels=POOL) for n in range(_NODES)]


def secretive_pod(name, **fields):
    pod = pod_manifest(name, **fields)
    pod["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": PASSWORD}]
    return pod


def profile_manifest(name, **spec):
    """It sends pods to Batch, but none of the stream's."""
    return {
        "apiVersion": "config.koordinator.sh/v1alpha1",
        "kind": "ClusterColocationProfile",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {name: "yes"}}, "priorityClassName": "koord-batch"} | spec,
    }


class Stream:
    """Each tick audits one snapshot, ends pods that were bound, and creates a Mid and a production pod."""

    def __init__(self, site, namespace):
        self.refusals = {"mid": [], "production": []}  # a controller would try again
        self.bound = Counter()
        self.violations = []
        self._site, self._kube, self._namespace = site, site.kube, namespace
        self._waiting = set()  # admitted, and not yet seen on a node
        self._seen_bound = set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def flows(self, *kinds):
        """Wait until more pods of each kind have been bound than could have been waiting."""
        targets = {kind: self.bound[kind] + 4 for kind in kinds or self.refusals}
        wait_until(lambda: all(self.bound[kind] >= n for kind, n in targets.items()), "pods to be bound")

    def check_none_refused(self):
        assert self.refusals == {"mid": [], "production": []}

    def stop(self):
        self._stopped.set()
        self._thread.join()

    def finish(self):
        """Every pod that was admitted is bound in the end, and nothing was amiss on the way."""
        self.stop()
        wait_until(lambda: not self._end_bound(self._audit(), keep=0), "every pod to be bound")
        assert (self.violations, self._waiting) == ([], set())

    def _run(self):
        for tick in itertools.count():
            if self._stopped.wait(_TICK_SECONDS):
                return
            try:
                pods = self._end_bound(self._audit(), keep=_NODES * _ROOM - 1)
            except (Refused, httpx.TransportError):
                continue  # the API server is down
            crowded = sum(map(_is_mid, pods)) >= _MOST_MID_PODS
            self._create("mid", tick, {"dryRun": "All"} if crowded else {}, tier=Tier.MID)
            # Every other one carries a key of ours, so that the hooks that fail open are called.
            self._create("production", tick, {}, qos="LS" if tick % 2 else None, cpu="10m")

    def _create(self, kind, tick, query, **fields):
        name = f"{kind}-{tick}"
        pod = secretive_pod(name, namespace=self._namespace, memory="1Mi", nodeSelector=POOL, **fields)
        try:
            self._kube.create(pod, **query)
        except (Refused, httpx.TransportError) as error:
            self.refusals[kind].append(str(error))
        else:
            self._waiting |= set() if query else {name}

    def _audit(self):
        self._site.restart_schedulers()
        pods = self._kube.pods(self._namespace)
        names = {pod["metadata"]["name"] for pod in pods}
        self.violations += [f"{name} was lost" for name in self._waiting - names]
        self._waiting &= names
        booked = Counter()
        for pod in pods:
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
            requests = pod["spec"]["containers"][0]["resources"]["requests"]
            if _is_mid(pod) and (requests.get(MID_CPU), milli(requests["cpu"])) != ("1k", 0):
                self.violations.append(f"{name} was not translated: {requests}")
            if node:
                booked[node] += _is_mid(pod)
                self._waiting.discard(name)
                self.bound[name.partition("-")[0]] += name not in self._seen_bound
                self._seen_bound.add(name)
        self.violations += [
            f"{node} holds {count} Mid pods" for node, count in booked.items() if count > _ROOM
        ]
        return pods

    def _end_bound(self, pods, keep):
        """Delete the bound pods but for the `keep` newest Mid ones, and return those that are left."""
        bound = [pod for pod in pods if pod["spec"].get("nodeName")]
        mid = sorted(filter(_is_mid, bound), key=lambda pod: -int(pod["metadata"]["resourceVersion"]))
        ended = [pod for pod in bound if pod not in mid[:keep]]
        for pod in ended:
            self._kube.delete(f"/api/v1/namespaces/{self._namespace}/pods/{pod['metadata']['name']}")
        return [pod for pod in pods if pod not in ended]


def _is_mid(pod):
    return pod["metadata"]["name"].startswith("mid-")


@contextlib.contextmanager
def streaming(site, namespace):
    stream = Stream(site, namespace)
    try:
        stream.flows()
        yield stream
        stream.flows()
        stream.finish()
        site.check_healthy()
    finally:
        stream.stop()

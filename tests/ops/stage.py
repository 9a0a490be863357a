"""A node with a real agent, for commands to look at. The test plays its kubelet."""

import contextlib
import threading
from datetime import UTC, datetime, timedelta

from sublet.model.names import API_VERSION, NAMESPACE
from sublet.model.report import KIND
from sublet.model.tiers import BATCH_CPU
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from tests.support.agents import POLICY, AgentProcess, set_policy
from tests.support.hosts import StandInHost
from tests.support.kube import Refused
from tests.support.waiting import wait_until

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}, {name: tag, value: namespace, create: true}]
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: small, resources: {max: {vcore: 1}}}]
"""


class Stage:
    def __init__(self, plane, directory):
        self.plane, self.host = plane, StandInHost(directory)
        plane.kube.create(POLICY)
        queues = {"metadata": {"name": CONFIG_MAP, "namespace": NAMESPACE}, "data": {CONFIG_KEY: QUEUES}}
        plane.kube.create(POLICY | queues)
        self.set_policy()
        self.agent = plane.enter_context(AgentProcess(plane, self.host, "node")).wait_ready()
        wait_until(lambda: self.node()["status"]["capacity"].get(BATCH_CPU, "0") != "0", "an offer")

    def set_policy(self, **sections):
        quick = {"metricReportIntervalSeconds": 1, "updateTimeThresholdSeconds": 1, "settleSeconds": 1}
        set_policy(self.plane, **{"colocation_config": quick} | sections)

    def node(self):
        return self.plane.kube.get("/api/v1/nodes/node")

    def run(self, manifest):
        """Admitted, scheduled and started."""
        kube = self.plane.kube
        kube.create(manifest)
        wait_until(lambda: kube.get(manifest)["spec"].get("nodeName"), "the pod to be bound")
        return kube.patch(manifest, {"status": self.host.start(kube.get(manifest))["status"]}, "status")

    def wait_for_eviction(self):
        wait_until(lambda: self.agent.report().get("evictions"), "an eviction")

    def quota(self, pod):
        return self.host.read(self.host.cgroup(pod, "app"), "cpu.max")


@contextlib.contextmanager
def repeating(step):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.2):
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def finishing_deletions(kube):
    def finish():
        for pod in kube.pods():
            if pod["metadata"].get("deletionTimestamp"):
                with contextlib.suppress(Refused):
                    kube.delete(pod | {"apiVersion": "v1", "kind": "Pod"})

    return repeating(finish)


def report_manifest(node, age_seconds=0, **status):
    """For a node without an agent."""
    at = datetime.now(UTC) - timedelta(seconds=age_seconds)
    status = {"sampledAt": at.isoformat(), "phase": "Enforcing", "usage": {}} | status
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": node}, "status": status}

"""Queues on a real control plane, and Spark as the API server sees it."""

import json

from sublet.model.names import NAMESPACE
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from sublet.queues.sources import LAST_GOOD
from tests.support.builders import pod_manifest
from tests.support.kube import Refused
from tests.support.waiting import wait_until

CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"


def write_config(kube, text):
    config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": CONFIG_MAP, "namespace": NAMESPACE},
    }
    config["data"] = {CONFIG_KEY: text}
    kube.patch(config, config) if kube.exists(config) else kube.create(config)


def apply_config(kube, text):
    """Returns once the leader has it in force."""
    write_config(kube, text)
    wait_until(lambda: kube.get(f"{CONFIG_MAPS}/{LAST_GOOD}").get("data", {}).get(CONFIG_KEY, "") == text)


def finish(kube, pod):
    kube.patch(pod | {"apiVersion": "v1", "kind": "Pod"}, {"status": {"phase": "Succeeded"}}, "status")


class SparkBurst:
    """Applications of a one-core driver that, once bound, creates two one-core executors and outlives them.

    They are played from a watch, so `most_released` is exact: it sees every state that there ever was.
    """

    def __init__(self, kube, namespace, applications, **fields):
        self.kube, self.namespace, self.fields = kube, namespace, fields
        self.applications = [f"spark-{number}" for number in range(applications)]
        self.finished, self.started, self.refused = set(), set(), []
        self.most_released = 0
        self._released, self._executors_done = set(), {app: set() for app in self.applications}
        self._version = kube.get(f"/api/v1/namespaces/{namespace}/pods")["metadata"]["resourceVersion"]

    def submit(self):
        for app in self.applications:
            self._create(f"{app}-driver", app, "driver")

    def play(self, until):
        def watch_a_while():
            query = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": 5}
            with self.kube.http.stream(
                "GET", f"/api/v1/namespaces/{self.namespace}/pods", params=query
            ) as events:
                return any(self._react(json.loads(line)) or until() for line in events.iter_lines())

        wait_until(watch_a_while, "the burst", timeout=300, interval=0)

    def _react(self, event):
        pod = event["object"]
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        app, is_driver = labels["spark-app-selector"], labels["spark-role"] == "driver"
        self._version = pod["metadata"]["resourceVersion"]
        assert event["type"] != "DELETED" and "deletionTimestamp" not in pod["metadata"], (
            f"{name} was evicted"
        )
        if pod["status"]["phase"] == "Succeeded":
            self._released.discard(name)
            if is_driver:
                self.finished.add(app)
                return
            self._executors_done[app].add(name)
            if len(self._executors_done[app]) == 2:
                finish(self.kube, {"metadata": {"name": f"{app}-driver", "namespace": self.namespace}})
        elif not pod["spec"].get("schedulingGates"):
            self._released.add(name)
            self.most_released = max(self.most_released, len(self._released))
            if pod["spec"].get("nodeName") and not is_driver:
                finish(self.kube, pod)
            elif pod["spec"].get("nodeName") and app not in self.started:
                self.started.add(app)
                for number in range(2):
                    self._create(f"{app}-exec-{number}", app, "executor")

    def _create(self, name, app, role):
        labels = {"spark-app-selector": app, "spark-role": role, "queue": "root.spark"}
        try:
            self.kube.create(pod_manifest(name, namespace=self.namespace, labels=labels, **self.fields))
        except Refused as refusal:
            if "exceeded quota" not in str(refusal):
                raise
            self.refused.append(role)

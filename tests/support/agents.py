"""A real `sublet agent`, under the shipped RBAC, on a host of the test's making."""

import json

import httpx
from prometheus_client.parser import text_string_to_metric_families

from sublet.cluster.reports import report_path
from sublet.model.names import NAMESPACE
from sublet.model.policy.sections import CONFIG_MAP
from tests.support.builders import node_manifest
from tests.support.programs import ROOT, SUBLET, Process, free_port
from tests.support.waiting import wait_until

POLICY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP, "namespace": NAMESPACE}}


def install_agent(plane):
    """The agent's manifests alone: no webhook stands between a test and the pods that it makes."""
    plane.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    plane.kubectl("apply", "-k", ROOT / "manifests/agent")
    plane.kube.create(POLICY)
    wait_until(lambda: plane.kube.exists(report_path()), "the CRD")


def agent_token(plane, node):
    """Bound to a pod on that node, as the kubelet's projected token is."""
    spec = {
        "nodeName": node,
        "serviceAccountName": "sublet-agent",
        "containers": [{"name": "a", "image": "a"}],
    }
    metadata = {"generateName": "agent-", "namespace": NAMESPACE}
    made = plane.kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})[
        "metadata"
    ]
    bound = {"apiVersion": "v1", "kind": "Pod", "name": made["name"], "uid": made["uid"]}
    return plane.token_of("sublet-agent", boundObjectRef=bound)


def set_policy(plane, **sections):
    """Replaces the whole policy: `resource_threshold_config={...}`, or text."""
    data = {
        key.replace("_", "-"): value if isinstance(value, str) else json.dumps(value)
        for key, value in sections.items()
    }
    plane.kube.request(
        "PUT", f"/api/v1/namespaces/{NAMESPACE}/configmaps/{CONFIG_MAP}", POLICY | {"data": data}
    )


class AgentProcess(Process):
    """It makes its node, and plays the kubelet's part for the pods given to `place`."""

    def __init__(self, plane, host, node, *flags, wrapper=()):
        self.kube, self.host, self.node, self.port = plane.kube, host, node, free_port()
        self.kube.create(node_manifest(node, cpu="8", memory="16Gi"))
        options = ["--node-name", node, "--kubeconfig", plane.kubeconfig_for(agent_token(plane, node))]
        options += ["--listen", f"127.0.0.1:{self.port}", *host.flags, *flags]
        super().__init__([*wrapper, *SUBLET, "agent", *options], host.root / "agent.log")

    def bind(self, pod, namespace="default"):
        metadata = {key: value for key, value in pod["metadata"].items() if key != "uid"}
        spec = pod["spec"] | {"nodeName": self.node}
        return self.kube.create(pod | {"metadata": metadata | {"namespace": namespace}, "spec": spec})

    def place(self, pod, namespace="default"):
        pod = self.bind(pod, namespace)
        return self.kube.patch(pod, {"status": self.host.start(pod)["status"]}, "status")

    def get(self, path):
        self.check_running()
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", timeout=30, trust_env=False)

    def wait_ready(self):
        wait_until(lambda: self.get("/readyz").is_success, "the agent to be ready")
        return self

    def report(self):
        self.check_running()
        return self.kube.get(report_path(self.node))["status"]

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

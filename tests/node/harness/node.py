"""A cluster of one real node, with Sublet installed from the shipped manifests."""

import json
from contextlib import contextmanager

from sublet.cluster.reports import report_path
from sublet.model.names import NAMESPACE
from tests.node.harness.cgroups import Cgroup
from tests.node.harness.guest import NODE, PATIENCE_SECONDS, boot
from tests.node.harness.host import private_network
from tests.node.harness.workloads import PRODUCTION
from tests.support.agents import POLICY
from tests.support.control_plane import ControlPlane
from tests.support.kube import path
from tests.support.waiting import wait_until

# None for Deployments: the service runs beside the control plane, and must not start in the guest as well.
CONTROLLERS = "daemonset,garbagecollector,namespace,nodelifecycle,root-ca-cert-publisher,serviceaccount"
# Only waiting times differ from the defaults.
BRISK = {
    "colocation-config": {
        "metricReportIntervalSeconds": 3,
        "metricAggregateDurationSeconds": 0,
        "updateTimeThresholdSeconds": 3,
        "profilePeriod": "60s",
    },
    "resource-threshold-config": {
        "evictCoolDownSeconds": 5,
        "cpuEvictTimeWindowSeconds": 3600,  # to the guest, a busy host looks like CPU pressure
    },
}
_MEMORY_QOS = {"memoryQOS": {"enable": True, "minLimitPercent": 50, "throttlingPercent": 90}}
_CLASS_QOS = {"cpuQOS": {"enable": True}, "resctrlQOS": {"enable": True}, **_MEMORY_QOS}
EVERY_FEATURE = {
    "resource-qos-config": {
        "lsrClass": _CLASS_QOS,
        "lsClass": _CLASS_QOS,
        "beClass": _CLASS_QOS | {"cpuQOS": {"enable": True, "schedIdle": 1}},
    },
    "cpu-burst-config": {"policy": "auto"},
    "resource-threshold-config": {"cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 20},
}


def patiently(condition, what):
    return wait_until(condition, what, PATIENCE_SECONDS, interval=0.5)


class Node:
    def __init__(self, guest, plane):
        self.guest, self.plane, self.kube = guest, plane, plane.kube
        self.v1 = guest.setup.cgroup_version == 1
        self.before_sublet = None

    def run(self, *manifests):
        """Creates those that do not exist yet, and waits until all are running."""
        for manifest in manifests:
            if not self.kube.exists(manifest):
                self.kube.create(manifest)
        for manifest in manifests:
            patiently(lambda: self.is_running(manifest), f"{manifest['metadata']['name']} to run")  # noqa: B023

    def remove(self, *manifests):
        """Lets the kubelet stop them, so that their cgroups are gone too."""
        names = [manifest["metadata"]["name"] for manifest in manifests]
        self.plane.kubectl("delete", "pod", "--ignore-not-found", f"--timeout={PATIENCE_SECONDS}s", *names)

    def container(self, manifest):
        """The status of the pod's container; empty until it has one."""
        return self.kube.get(manifest)["status"].get("containerStatuses", [{}])[0]

    def is_running(self, manifest):
        return "running" in self.container(manifest).get("state", {})

    def container_ids(self, *manifests):
        """These stay the same as long as no pod is evicted, failed or restarted."""
        pods = [self.kube.get(manifest) for manifest in manifests]
        return {
            pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["containerID"]
            for pod in pods
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def pod_cgroup(self, manifest):
        return Cgroup.of_pod(self.guest, self.kube.get(manifest))

    def container_cgroup(self, manifest):
        return Cgroup.of_container(self.guest, self.kube.get(manifest))

    def group(self, *names):
        return Cgroup.of_kubelet(self.guest, *names)

    def settings_of(self, manifest):
        """All that the kernel holds for a pod."""
        container = self.container_cgroup(manifest)
        return {
            "pod": self.pod_cgroup(manifest).settings(),
            "container": container.settings() | {"oom_score_adj": container.oom_score()},
        }

    def production_settings(self):
        """All that the kernel holds for the pods that were here before Sublet, and for the groups above."""
        settings = {"groups": {name: self.group(name).settings() for name in ("burstable", "besteffort")}}
        settings["groups"]["kubepods"] = self.group().settings()
        return settings | {pod["metadata"]["name"]: self.settings_of(pod) for pod in PRODUCTION}

    def allocatable(self, resource):
        return self.kube.get(f"/api/v1/nodes/{NODE}")["status"]["allocatable"].get(resource)

    def report(self):
        return self.kube.get(report_path(NODE))["status"]

    def agent(self):
        pods = [
            pod for pod in self.kube.pods(NAMESPACE) if pod["metadata"]["name"].startswith("sublet-agent")
        ]
        assert len(pods) == 1
        return {"apiVersion": "v1", "kind": "Pod", **pods[0]}

    def events(self, name):
        """The messages about a pod or the node, by reason."""
        events = self.kube.events(fieldSelector=f"involvedObject.name={name}")
        return {event["reason"]: event["message"] for event in events}

    def set_policy(self, sections=None):
        """Replaces the policy with the brisk one and these additions."""
        sections = sections or {}
        merged = {key: BRISK.get(key, {}) | sections.get(key, {}) for key in BRISK | sections}
        data = {k: v if k == "colocation-config" else {"clusterStrategy": v} for k, v in merged.items()}
        policy = POLICY | {"data": {key: json.dumps(value) for key, value in data.items()}}
        if self.kube.exists(policy):
            self.kube.request("PUT", path(policy), policy)
        else:
            self.kube.create(policy)

    def turn_every_feature_on(self):
        self.set_policy(EVERY_FEATURE)
        patiently(lambda: self.report()["features"]["cpuIdle"]["state"] == "active", "the agent to follow")

    def restart(self, *services):
        self.guest.run(f"systemctl restart {' '.join(services)}")

    def install(self):
        self.plane.install()
        self.set_policy()
        self.service = self.plane.start_sublet()
        self.plane.start_tier_scheduler(self.service.url)
        patiently(lambda: self.report()["phase"] == "Enforcing", "the agent to enforce")

    def diagnosis(self):
        """What a person would look at after a failure."""
        views = (
            ["get", "pods", "--all-namespaces"],
            ["get", "events", "--all-namespaces", "--field-selector=type=Warning"],
            ["get", "nodes", "--output=jsonpath={.items[*].status.allocatable}"],
        )
        logs = f"""
            tail -n 40 /var/log/pods/{NAMESPACE}_*/*/*.log || true
            journalctl --unit kubelet --output cat | grep ^E | tail -n 8
            journalctl --unit containerd --output cat | grep -E 'level=(warning|error)' | tail -n 8
        """
        return "\n".join([*(self.plane.kubectl(*view) for view in views), self.guest.run(logs)])


@contextmanager
def start_node(disk, setup):
    """Production comes first, as on a node in use; then Sublet is installed."""
    console = disk.with_name(f"{setup}.log")
    with private_network(), boot(disk, setup, console) as guest, ControlPlane(with_kubelets=True) as plane:
        plane.start_controllers(CONTROLLERS)
        plane.start_scheduler()
        try:
            patiently(guest.is_up, "the guest to boot")
        finally:
            print(console.read_text(errors="replace"))
        guest.join(plane)
        patiently(lambda: plane.kube.exists("/api/v1/namespaces/default/serviceaccounts/default"), "accounts")
        node = Node(guest, plane)
        try:
            node.run(*PRODUCTION)
            node.before_sublet = node.production_settings()
            node.install()
        except Exception:
            print(node.diagnosis())
            raise
        yield node

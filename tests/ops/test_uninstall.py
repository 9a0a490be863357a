"""`sublet uninstall` on a real control plane, with a real agent on a stand-in host."""

import json

import pytest

from sublet.model.colocation_profiles import PROFILE_API_VERSION
from sublet.model.names import NAMESPACE, PUBLISHED_ANNOTATION, SCHEDULER
from sublet.model.tiers import BATCH_CPU, TIER_LABEL, Tier
from tests.ops.stage import Stage, finishing_deletions, report_manifest
from tests.support.builders import container, deployment_manifest, node_manifest, pod_manifest
from tests.support.control_plane import ControlPlane
from tests.support.programs import ROOT
from tests.support.waiting import wait_until

KINDS = (
    "namespaces,clusterroles,clusterrolebindings,roles,rolebindings,priorityclasses,customresourcedefinitions,"
    "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings"
)
SMALL = {"yunikorn.apache.org/queue": "root.small"}


def inventory(plane):
    return set(plane.kubectl("get", KINDS, "--all-namespaces", "-o", "name").split())


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ControlPlane() as plane:
        before = inventory(plane)
        plane.install()
        plane.start_controllers()
        plane.start_scheduler()
        plane.start_tier_scheduler(plane.start_sublet().url)
        stage = Stage(plane, tmp_path_factory.mktemp("host"))
        stage.before = before
        yield stage


def test_removal_waits_for_budgets_and_agents_and_then_leaves_no_trace(stage):
    plane, kube = stage.plane, stage.plane.kube
    web = stage.run(pod_manifest("web"))
    untouched = stage.host.oom_score(web)
    etl = stage.run(pod_manifest("etl", tier=Tier.BATCH, limits={"cpu": "2"}, labels=SMALL))
    wait_until(lambda: stage.quota(etl) == "200000 100000", "the agent's limit")
    huge = kube.create(pod_manifest("huge", tier=Tier.MID, cpu="100"))
    queued = kube.create(pod_manifest("queued", labels=SMALL, schedulingGates=[{"name": "theirs"}]))
    kube.create(deployment_manifest(pod_manifest("indexer", priorityClassName=Tier.MID.value)))
    by_name = container(requests={BATCH_CPU: "500"}, limits={BATCH_CPU: "500"})
    kube.create(deployment_manifest(pod_manifest("tied", tier=Tier.BATCH, containers=[by_name])))
    wait_until(lambda: sum(bool(pod["spec"].get("nodeName")) for pod in kube.pods("default")) == 4)
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "etl"}}
    kube.create(
        budget | {"spec": {"minAvailable": 1, "selector": {"matchLabels": SMALL | {TIER_LABEL: Tier.BATCH}}}}
    )
    plane.kubectl("apply", "-f", ROOT / "manifests/examples/latency-objective.yaml")
    plane.kubectl("create", "rolebinding", "theirs", "--clusterrole=view", "--user=tenant")
    plane.kubectl("label", "rolebinding", "theirs", "app.kubernetes.io/part-of=sublet")
    later = {"spec": pod_manifest(priorityClassName=Tier.PROD.value, restartPolicy="Never")["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "later"}}
    kube.create(job | {"spec": {"suspend": True, "template": later}})
    installed = inventory(plane)

    plan = json.loads(plane.sublet("uninstall", "--dry-run", "-o", "json").stdout)
    leaving = {each["pod"].split("/")[1].split("-")[0]: each["node"] for each in plan["drain"]}
    assert leaving == {"etl": "node", "huge": "", "indexer": "node", "tied": "node"}
    assert (plan["release"], list(plan["edit"])) == (["default/queued"], ["default/Deployment/tied"])
    declined = plane.sublet("uninstall", stdin="")
    assert declined.returncode == 1
    assert "default/huge" in declined.stdout
    assert inventory(plane) == installed
    assert kube.exists(huge)

    with finishing_deletions(kube):
        held = plane.sublet("uninstall", "--timeout", "2s", stdin="y\n")
        assert held.returncode == 2, held.stderr
        assert "default/etl (held by its disruption budget)" in held.stderr
        assert stage.quota(etl) == "200000 100000"
        assert int(stage.node()["status"]["capacity"][BATCH_CPU].replace("k", "000")) >= 1000

        kube.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/etl")
        stage.agent.kill()
        silent = "stopped waiting for agents to finish: node (Enforcing"
        wait_until(lambda: silent in plane.sublet("uninstall", "--yes", "--timeout", "2s").stderr)
        assert not kube.exists(etl)
        assert stage.host.oom_score(web) < untouched

        stage.host.stop(etl)
        stage.agent.start()
        done = plane.sublet("uninstall", "--yes", "--timeout", "90s")
        assert done.returncode == 0, done.stderr

    assert stage.host.oom_score(web) == untouched
    assert inventory(plane) - stage.before == {
        "priorityclass.scheduling.k8s.io/koord-mid",  # indexer names it
        "priorityclass.scheduling.k8s.io/koord-prod",  # and the suspended Job this
        "customresourcedefinition.apiextensions.k8s.io/latencyobjectives.sublet.dev",
        "rolebinding.rbac.authorization.k8s.io/theirs",
    }
    assert not kube.exists(f"/api/v1/namespaces/{NAMESPACE}")
    node = stage.node()
    assert set(node["status"]["capacity"]) == set(node["status"]["allocatable"]) == {"cpu", "memory", "pods"}
    assert PUBLISHED_ANNOTATION not in node["metadata"].get("annotations", {})
    assert kube.get(web)["metadata"]["uid"] == web["metadata"]["uid"]
    assert kube.get(queued)["spec"]["schedulingGates"] == [{"name": "theirs"}]
    (indexer,) = kube.pods("default", labelSelector="app=indexer")
    assert indexer["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "1Gi"}
    assert all(pod["spec"]["schedulerName"] != SCHEDULER for pod in kube.pods())


def test_a_second_run_finds_nothing_and_other_commands_say_that_it_is_gone(stage):
    plane = stage.plane
    plane.kubectl("delete", "deployments,jobs,latencyobjectives,rolebindings", "--all", "-n", "default")
    with finishing_deletions(plane.kube):
        wait_until(lambda: len(plane.kube.pods("default")) == 2)
        assert plane.sublet("uninstall", "--yes").returncode == 0
    assert inventory(plane) == stage.before
    assert "nothing of Sublet's" in plane.sublet("uninstall").stderr
    doctor = plane.sublet("doctor")
    assert (doctor.returncode, "not installed" in doctor.stdout) == (1, True)
    assert "NodeUnmanaged" in plane.sublet("nodes").stdout


def test_force_overrides_a_budget_and_a_dead_agent_and_spares_the_users_profiles(installed):
    kube = installed.kube
    replica = installed.start_sublet()
    kube.create(node_manifest("node", batch=("4", "8Gi")))
    etl = kube.create(pod_manifest("etl", tier=Tier.BATCH, nodeName="node"))
    kube.patch(etl, {"status": {"phase": "Running"}}, "status")
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "etl"}}
    kube.create(budget | {"spec": {"minAvailable": 1, "selector": {}}})
    kube.create(report_manifest("node"))
    profile = {
        "apiVersion": PROFILE_API_VERSION,
        "kind": "ClusterColocationProfile",
        "metadata": {"name": "mine"},
    }
    kube.create(profile | {"spec": {"selector": {"matchLabels": {"a": "b"}}}})
    replica.kill()

    done = installed.sublet("uninstall", "--yes", "--force", "--timeout", "1s")
    assert done.returncode == 0, done.stderr
    assert kube.get(etl)["metadata"]["deletionTimestamp"]
    assert "No longer waiting for deleted pods to stop: default/etl (still terminating)" in done.stderr
    assert "No longer waiting for agents" in done.stderr
    assert kube.exists(profile)

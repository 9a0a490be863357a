import json

import pytest

from sublet.model.names import NAMESPACE
from sublet.model.tiers import MID_CPU, Tier
from sublet.queues.tickets import GATE, USER_INFO, YUNIKORN
from tests.queues.live import SparkBurst, apply_config, finish, write_config
from tests.queues.world import queue, queues_yaml, task_groups
from tests.support.builders import deployment_manifest, node_manifest, pod_manifest
from tests.support.kube import Refused
from tests.support.waiting import wait_until

PARTITION = "/ws/v1/partition/default"


@pytest.fixture(scope="module", autouse=True)
def pod_groups(installed):
    """Coscheduling's kind, installed before the service starts. Koordinator's stays absent."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
    installed.kube.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    wait_until(lambda: installed.kube.get("/apis/scheduling.x-k8s.io/v1alpha1/podgroups"))


@pytest.fixture(scope="module")
def kube(cluster):
    for name in ("node-1", "node-2"):
        cluster.kube.create(node_manifest(name, mid=("8", "32Gi"), batch=("8", "32Gi")))
    return cluster.kube


@pytest.fixture
def team(kube, namespace):
    return Team(kube, namespace)


class Team:
    def __init__(self, kube, namespace):
        self.kube, self.namespace = kube, namespace

    def manifest(self, name, queue=None, tier=Tier.BATCH, labels=None, **fields):
        labels = ({f"{YUNIKORN}queue": f"root.{queue}"} if queue else {}) | (labels or {})
        return pod_manifest(name, tier=tier, namespace=self.namespace, labels=labels, **fields)

    def submit(self, *arguments, **fields):
        return self.kube.create(self.manifest(*arguments, **fields))

    def pod(self, name):
        return self.kube.get(self.manifest(name))

    def wait_bound(self, *names):
        wait_until(
            lambda: all(self.pod(name)["spec"].get("nodeName") for name in names), f"{names} to be bound"
        )

    def wait_told(self, name, reason):
        selector = f"involvedObject.name={name},reason={reason}"
        return wait_until(lambda: self.kube.events(self.namespace, fieldSelector=selector), reason)[0][
            "message"
        ]

    def set_quota(self, hard):
        metadata = {"name": "quota", "namespace": self.namespace}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
        self.kube.create(quota)
        wait_until(lambda: self.kube.get(quota)["status"].get("hard"))


def acting_as(cluster, user):
    client = cluster.client(cluster.token)
    client.http.headers.update({"Impersonate-User": user, "Impersonate-Group": "system:masters"})
    return client


def test_with_no_configuration_nothing_is_gated(kube, team):
    apply_config(kube, "")
    for name, fields in (("batch", {}), ("production", {"tier": None, "schedulerName": "yunikorn"})):
        assert "schedulingGates" not in team.submit(name, **fields)["spec"]
        team.wait_bound(name)


@pytest.mark.parametrize("hard", [{f"requests.{MID_CPU}": "1000"}, {"requests.cpu": "1"}], ids=str)
def test_a_resource_quota_holds_tier_pods_back_even_those_that_name_a_node(kube, team, hard):
    apply_config(kube, "")
    team.set_quota(hard)
    first = team.submit("first", tier=Tier.MID)
    team.submit("pinned", tier=Tier.MID, nodeName="node-2")
    assert "ResourceQuota" in team.wait_told("pinned", "ResourceQuotaFull")
    finish(kube, first)
    team.wait_bound("pinned")
    assert team.pod("pinned")["spec"]["nodeName"] == "node-2"


def test_a_waiting_pod_can_be_seen_everywhere_and_cannot_jump_the_line(cluster, kube, team):
    apply_config(kube, queues_yaml(queue("a", max=1)))
    first = team.submit("first", tier=None, schedulerName="yunikorn", labels={"queue": "root.a"})
    second = team.submit("second", "a", labels={"applicationId": "etl"})
    assert team.wait_told("second", "QueueFull") == "it needs vcore 1; 0 of 1 is free in queue root.a"

    shown = json.loads(cluster.sublet("queues", "-o", "json").stdout)["queues"][1]
    assert (shown["path"], shown["used"]["vcore"], shown["waitingPods"]) == ("root.a", 1000, 1)
    assert "└─ a" in cluster.sublet("queues").stdout
    get = cluster.service.get
    assert get("/ws/v1/partitions").json()[0]["applications"] == {"Running": 1, "Accepted": 1, "total": 2}
    (child,) = get(f"{PARTITION}/queues").json()["children"]
    assert (child["maxResource"], child["headroom"]) == ({"vcore": 1000}, {"vcore": 0})
    assert len(get(f"{PARTITION}/queue/root.a/applications").json()) == 2
    assert len(get(f"{PARTITION}/applications/active?status=running").json()) == 1
    application = get(f"{PARTITION}/application/etl").json()
    assert (application["user"], application["pendingResource"]["vcore"]) == ("admin", 1000)
    assert get(f"{PARTITION}/queue/root.none").json()["status_code"] == 404
    wait_until(lambda: 'sublet_queue_pods{queue="root.a",state="waiting"} 1.0' in get("/metrics").text)

    with pytest.raises(Refused, match="only Sublet removes the gate"):
        kube.patch(second, {"spec": {"schedulingGates": None}})
    for pod in (first, second):
        with pytest.raises(Refused, match="queue is fixed"):
            kube.patch(pod, {"metadata": {"labels": {"queue": "root.b"}}})
    finish(kube, first)
    team.wait_bound("second")
    team.wait_told("second", "ReleasedFromQueue")


def test_another_controller_can_remove_its_gate_and_then_ours_follows(kube, team):
    apply_config(kube, queues_yaml(queue("a")))
    theirs = {"name": "example.com/approval"}
    pod = team.submit("p", "a", schedulingGates=[theirs])
    assert pod["spec"]["schedulingGates"] == [theirs, {"name": GATE}]
    assert theirs["name"] in team.wait_told("p", "GatedByAnotherController")
    kube.patch(pod, {"spec": {"schedulingGates": [{"name": GATE}]}})
    team.wait_bound("p")


def test_a_rolling_update_goes_on_in_a_queue_that_runs_all_the_applications_it_may(kube, team):
    apply_config(kube, queues_yaml(queue("web", maxapplications=1)))
    deployment = kube.create(deployment_manifest(team.manifest("web", "web")))

    def bound():
        return sum("nodeName" in pod["spec"] for pod in kube.pods(team.namespace))

    wait_until(lambda: bound() == 1)
    kube.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    wait_until(lambda: bound() == 2)  # with no kubelet the new pod is never ready, so the old one stays


def test_the_user_is_whoever_submitted_the_work_through_any_controller(cluster, kube, team):
    apply_config(
        kube, queues_yaml(queue("open", submitacl="*"), queue("closed", submitacl="ann"), submitacl="")
    )
    bob, forged = acting_as(cluster, "bob"), {USER_INFO: json.dumps({"user": "ann"})}
    with pytest.raises(Refused, match="not in the submitacl"):
        bob.create(team.manifest("direct", "closed", annotations=forged))

    deployment = deployment_manifest(team.manifest("web", "open"))
    deployment["spec"]["template"]["metadata"]["annotations"] = forged
    bob.create(deployment)
    (pod,) = wait_until(lambda: kube.pods(team.namespace))
    assert json.loads(pod["metadata"]["annotations"][USER_INFO])["user"] == "bob"
    # Applying it again, forgery and all, changes nothing and so starts no rollout.
    assert acting_as(cluster, "cy").patch(deployment, deployment)["metadata"]["generation"] == 1

    job = {"spec": {"template": team.manifest("job", "open", restartPolicy="Never")}}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": deployment["metadata"]}
    stored = bob.create(cron | {"spec": {"schedule": "@daily", "jobTemplate": job}}, dryRun="All")
    assert '"bob"' in stored["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["annotations"][USER_INFO]


def test_a_template_that_the_webhook_never_saw_cannot_name_its_user(cluster, kube, team):
    apply_config(kube, queues_yaml(queue("a")))
    deployment = deployment_manifest(team.manifest("web", "a"))
    deployment["spec"]["template"]["metadata"]["annotations"] = {USER_INFO: json.dumps({"user": "ann"})}
    # The API server does not call us for this requester, so it stores the template as in an outage.
    acting_as(cluster, "system:serviceaccount:kube-system:installer").create(deployment)
    (pod,) = wait_until(lambda: kube.pods(team.namespace))
    user = json.loads(pod["metadata"]["annotations"][USER_INFO])["user"]
    assert user == f"system:serviceaccount:{team.namespace}:default"


def test_the_key_of_the_seals_comes_back_unchanged_if_it_is_deleted(kube):
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "sublet-seal-key", "namespace": NAMESPACE},
    }
    before = kube.get(secret)
    kube.delete(secret)
    wait_until(lambda: kube.exists(secret))
    after = kube.get(secret)
    assert after["data"] == before["data"] and after["metadata"]["uid"] != before["metadata"]["uid"]


def test_a_bad_configuration_keeps_the_last_good_one_and_a_removed_queue_strands_no_pod(cluster, kube, team):
    apply_config(kube, queues_yaml(queue("a", max=1)))
    write_config(kube, queues_yaml(queue("a", max="many")))
    (event,) = wait_until(lambda: kube.events(NAMESPACE, fieldSelector="reason=QueueConfigRejected"))
    assert "queue root.a, resources, max, vcore" in event["message"]
    team.submit("first", "a")
    team.submit("second", "a")
    team.wait_told("second", "QueueFull")
    from_scratch = cluster.sublet("queues")
    assert "vcore 1" in from_scratch.stdout and "last good configuration" in from_scratch.stderr
    apply_config(kube, queues_yaml(queue("b")))
    team.wait_bound("first", "second")


def test_a_pod_group_starts_whole(kube, team):
    apply_config(kube, "")
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    team.submit("one", labels=labels, cpu="6")
    team.wait_told("one", "GangIncomplete")
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 2}}
    kube.create(group | {"metadata": {"name": "g", "namespace": team.namespace}})
    team.submit("two", labels=labels, cpu="6")
    team.wait_bound("one", "two")


def test_a_hard_gang_that_the_nodes_cannot_hold_fails_at_its_timeout(kube, team):
    apply_config(kube, "")
    groups = task_groups("placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard", all=(3, 5))
    team.submit("p", cpu="5", annotations=groups | {f"{YUNIKORN}task-group-name": "all"})
    wait_until(lambda: team.pod("p")["status"]["phase"] == "Failed")
    assert team.pod("p")["status"]["reason"] == "GangTimedOut"


def test_preemption_passes_over_a_pod_that_a_disruption_budget_protects(kube, team):
    quick = {"preemption.delay": "0s"}
    apply_config(kube, queues_yaml(queue("t", queue("a"), queue("b", guaranteed=1), max=2, properties=quick)))
    team.submit("older", "t.a")
    protected = team.submit("protected", "t.a", labels={"keep": "yes"})
    team.wait_bound("older", "protected")
    kube.patch(
        protected,
        {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
        "status",
    )
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"keep": "yes"}}}
    budget = kube.create(budget | {"metadata": {"name": "keep", "namespace": team.namespace}, "spec": spec})
    wait_until(lambda: kube.get(budget)["status"].get("currentHealthy"))
    team.submit("owed", "t.b")
    team.wait_told("older", "PreemptedForGuarantee")
    assert "deletionTimestamp" not in team.pod("protected")["metadata"]
    assert team.pod("owed")["spec"]["schedulingGates"]
    kube.delete(team.manifest("older"))
    team.wait_bound("owed")


def test_fifty_spark_applications_all_finish_in_a_queue_with_room_for_five(kube, team):
    apply_config(kube, queues_yaml(queue("spark", max=10)))
    burst = SparkBurst(kube, team.namespace, 50, tier=Tier.BATCH)
    burst.submit()
    burst.play(until=lambda: len(burst.finished) == 50)
    assert 5 <= burst.most_released <= 10


def test_the_same_burst_deadlocks_under_a_plain_resource_quota(kube, team):
    team.set_quota({"requests.cpu": "10"})
    burst = SparkBurst(kube, team.namespace, 50)
    burst.submit()
    burst.play(until=lambda: len(burst.started) == 10)
    # Drivers hold the whole quota, every executor was refused, and no driver ends without one.
    assert (burst.refused.count("executor"), burst.finished) == (20, set())
    assert len(kube.pods(team.namespace)) == 10


def test_with_no_configuration_spark_applications_all_finish_within_the_live_offers(kube, team):
    apply_config(kube, "")
    burst = SparkBurst(kube, team.namespace, 20, tier=Tier.BATCH)  # more drivers than the nodes have cores
    burst.submit()
    burst.play(until=lambda: len(burst.finished) == 20)
    assert {pod["status"]["phase"] for pod in kube.pods(team.namespace)} == {"Succeeded"}

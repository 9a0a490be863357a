import msgspec
import pytest

from sublet.model.objects import Taint
from sublet.model.tiers import QOS_LABEL, TIER_LABEL, QoS, Tier
from tests.support.builders import admitted_manifest, as_pod, container, make_node, make_pod


@pytest.mark.parametrize(
    ("fields", "tier", "qos"),
    [
        ({}, Tier.PROD, QoS.LS),
        ({"priority": 5000}, Tier.PROD, QoS.LS),
        ({"labels": {QOS_LABEL: "BE"}}, Tier.PROD, QoS.LS),
        ({"priority": 5000, "labels": {QOS_LABEL: "BE"}}, Tier.BATCH, QoS.BE),
        ({"priorityClassName": "koord-mid"}, Tier.MID, QoS.LS),
        ({"priorityClassName": "koord-mid", "labels": {TIER_LABEL: "koord-free"}}, Tier.FREE, QoS.BE),
        ({"priorityClassName": "koord-batch", "namespace": "kube-system"}, Tier.PROD, QoS.LS),
    ],
)
def test_a_pod_joins_a_tier_only_by_saying_so(fields, tier, qos):
    pod = make_pod(**fields)
    assert (pod.tier, pod.qos) == (tier, qos)


def cpu(name, amount, **fields):
    return container(name, {"cpu": amount}, **fields)


@pytest.mark.parametrize(
    ("spec", "cpu_milli"),
    [
        ({"initContainers": [cpu("setup", "3")]}, 3000),
        ({"initContainers": [cpu("proxy", "2", restartPolicy="Always")]}, 3000),
        ({"initContainers": [cpu("proxy", "2", restartPolicy="Always"), cpu("setup", "3")]}, 5000),
        ({"initContainers": [cpu("setup", "3"), cpu("proxy", "1", restartPolicy="Always")]}, 3000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "1"}}, 5000),
    ],
)
def test_the_effective_request_is_kubernetes_own(spec, cpu_milli):
    assert make_pod(cpu="1", **spec).cpu_milli == cpu_milli


@pytest.mark.parametrize(
    ("wanted", "reason", "charged"), [("1", "", 2000), ("4", "Deferred", 4000), ("4", "Infeasible", 2000)]
)
def test_a_pod_being_resized_is_charged_the_larger_figure(wanted, reason, charged):
    manifest = admitted_manifest(cpu=wanted, node="a")
    manifest["status"] |= {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}],
    }
    assert as_pod(manifest).cpu_milli == charged


@pytest.mark.parametrize(
    ("owner", "workload"),
    [
        ("ReplicaSet/shop-5d9f", "Deployment/shop"),
        ("Job/report-29974200", "CronJob/report"),
        (None, "Pod/web"),
    ],
)
def test_a_workload_keeps_its_name_across_rollouts(owner, workload):
    assert make_pod(owner=owner, labels={"pod-template-hash": "5d9f"}).workload == f"default/{workload}"


def test_constraints_follow_labels_and_taints():
    term = {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    allows = make_pod(
        affinity=affinity, tolerations=[{"key": "spot", "operator": "Exists"}]
    ).constraints.allows
    large = make_node(labels={"cores": "16"})
    assert allows(msgspec.structs.replace(large, taints=(Taint(key="spot", effect="NoSchedule"),)))
    assert not allows(msgspec.structs.replace(large, taints=(Taint(key="gpu", effect="NoSchedule"),)))
    assert not allows(make_node(labels={"cores": "4"}))

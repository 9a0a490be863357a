"""The webhook in a real API server's chain, under the shipped RBAC."""

import json

import pytest
import yaml

from sublet.model.tiers import BATCH_CPU, MID_CPU, QOS_LABEL, TIER_LABEL, Tier
from tests.support.builders import as_pod, container, pod_manifest
from tests.support.kube import Refused
from tests.support.programs import ROOT
from tests.support.reviews import Webhook, limit_range_manifest, priority_class_manifest, profile_manifest
from tests.support.waiting import wait_until
from webhook.rules import shipped_priority_classes
from webhook.strategic_merge import merge

WHOLE = {"cpu": "1", "memory": "1Gi"}
NOTHING = {"cpu": None, "memory": None}
POD_LEVEL = {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "3", "memory": "2Gi"}}}
SIDECARS = {"initContainers": [container("setup", limits=WHOLE), container("proxy", restartPolicy="Always")]}


@pytest.fixture(scope="module")
def kube(installed):
    installed.start_controllers("resourcequota")
    installed.start_sublet()
    return installed.kube


@pytest.mark.parametrize(
    ("tier", "qos", "fields", "kubernetes_qos", "ledger"),
    [
        (Tier.PROD, "LSE", {"limits": WHOLE}, "Guaranteed", "cpu"),
        (Tier.PROD, "LSR", {"limits": WHOLE}, "Guaranteed", "cpu"),
        (Tier.PROD, "LS", {"limits": WHOLE}, "Guaranteed", "cpu"),
        (Tier.PROD, "LS", {}, "Burstable", "cpu"),
        *[
            (Tier.MID, None, f, "Burstable", MID_CPU)
            for f in ({}, {"limits": WHOLE}, NOTHING, POD_LEVEL, SIDECARS)
        ],
        (Tier.MID, "BE", {"limits": WHOLE}, "BestEffort", MID_CPU),
        *[(Tier.BATCH, None, f, "BestEffort", BATCH_CPU) for f in ({}, NOTHING, POD_LEVEL, SIDECARS)],
        (Tier.FREE, None, {}, "Burstable", "cpu"),
    ],
)
@pytest.mark.parametrize("by_label", [True, False])
def test_each_row_of_the_table(kube, tier, qos, fields, kubernetes_qos, ledger, by_label):
    named = {"tier": tier} if by_label else {"priorityClassName": tier}
    pod = kube.create(pod_manifest(qos=qos, **named, **fields), dryRun="All")
    assert (pod["status"]["qosClass"], pod["spec"]["priorityClassName"]) == (kubernetes_qos, tier)
    assert [name for name in as_pod(pod).requests if name.endswith("cpu")] == [ledger]
    # The API server respells quantities; a second call must still find nothing to do.
    assert Webhook().operations(pod) == []


def test_the_shipped_classes_are_those_that_preview_assumes(kube):
    for assumed in shipped_priority_classes():
        real = kube.get(f"/apis/scheduling.k8s.io/v1/priorityclasses/{assumed.metadata.name}")
        assert (real["value"], real["preemptionPolicy"]) == (assumed.value, assumed.preemption_policy)


@pytest.mark.parametrize(("tier", "kubernetes_qos"), [(Tier.MID, "Burstable"), (Tier.BATCH, "BestEffort")])
def test_limit_range_defaults_and_a_resource_quota(kube, namespace, tier, kubernetes_qos):
    kube.create(
        limit_range_manifest(namespace, default=WHOLE, defaultRequest={"cpu": "300m", "memory": "64Mi"})
    )
    hard = {"requests.cpu": "4", "requests.memory": "4Gi", "limits.cpu": "4", "limits.memory": "4Gi"}
    metadata = {"name": "quota", "namespace": namespace}
    quota = kube.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    )
    wait_until(lambda: kube.get(quota)["status"].get("used"))
    written = pod_manifest(tier=tier, namespace=namespace, **NOTHING)
    wait_until(lambda: as_pod(kube.create(written, dryRun="All")).cpu_milli == 300, "the LimitRange to apply")
    pod = kube.create(written)
    assert (pod["status"]["qosClass"], "cpu" in as_pod(pod).requests) == (kubernetes_qos, False)


def refusal_of(kube, pod):
    try:
        kube.create(pod, dryRun="All")
    except Refused as refusal:
        return str(refusal)
    return ""


def test_a_limit_range_minimum_is_named_as_the_cause(kube, namespace):
    kube.create(limit_range_manifest(namespace, min={"cpu": "100m"}))
    pod = pod_manifest(tier=Tier.BATCH, namespace=namespace)
    assert "remove that min" in wait_until(lambda: "LimitRange" in (text := refusal_of(kube, pod)) and text)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"qos": "be"}, "write BE"),
        ({"tier": "batch"}, "write koord-batch"),
        ({"qos": "BE"}, "cannot be BE"),
        ({"containers": [container(requests={MID_CPU: "500"})]}, "only a koord-mid pod"),
        (
            {"tier": Tier.BATCH, "containers": [container(requests={BATCH_CPU: "200m"})]},
            "the unit is millicores",
        ),
    ],
)
def test_mistakes_reach_validation(kube, fields, advice):
    assert advice in refusal_of(kube, pod_manifest(**fields))


def test_updates_and_resizes_cannot_leave_the_tier(kube, namespace):
    mid = kube.create(pod_manifest("mid", tier=Tier.MID, namespace=namespace, limits={"cpu": "2"}))
    plain = kube.create(pod_manifest("plain", namespace=namespace))
    for pod, labels in (
        (mid, {TIER_LABEL: None}),
        (mid, {QOS_LABEL: "BE"}),
        (plain, {TIER_LABEL: "koord-free"}),
    ):
        with pytest.raises(Refused, match="fixed when a pod is created"):
            kube.patch(pod, {"metadata": {"labels": labels}})
    resize = {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}]}}
    with pytest.raises(Refused, match="escape the koord-mid ledger"):
        kube.patch(mid, resize, "resize", "strategic-merge")
    assert as_pod(kube.patch(plain, resize, "resize", "strategic-merge")).cpu_milli == 2000


def test_a_global_default_class_gives_way_and_a_bare_priority_joins_nothing(kube):
    default = kube.create(priority_class_manifest("usual", 5000, globalDefault=True))
    try:
        wait_until(lambda: kube.create(pod_manifest(), dryRun="All")["spec"]["priority"] == 5000)
        assert as_pod(kube.create(pod_manifest(), dryRun="All")).requests["cpu"] == 1000
        assert kube.create(pod_manifest(tier=Tier.MID), dryRun="All")["spec"]["priority"] == -3
        assert BATCH_CPU in as_pod(kube.create(pod_manifest(qos="BE"), dryRun="All")).requests
    finally:
        kube.delete(default)
        wait_until(lambda: kube.create(pod_manifest(), dryRun="All")["spec"]["priority"] == 0)


def test_a_profile_applies_and_a_bad_one_beside_it_does_no_harm(kube, namespace):
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    kube.create(profile_manifest("bad", namespaceSelector=here, selector={"matchLabels": {"no spaces": "x"}}))
    kube.create(
        profile_manifest(
            "good", namespaceSelector=here, priorityClassName="koord-batch", labelSuffixes={"app": "-be"}
        )
    )
    written = pod_manifest(namespace=namespace, labels={"app": "etl"})
    pod = wait_until(lambda: (pod := as_pod(kube.create(written, dryRun="All"))).tier is Tier.BATCH and pod)
    assert (pod.labels["app"], pod.requests[BATCH_CPU]) == ("etl-be", 1000)


def test_strategic_merge_agrees_with_kubectl(installed):
    pod = pod_manifest(
        containers=[container(env=[{"name": "A", "value": "1"}, {"name": "B"}])], tolerations=[{"key": "a"}]
    )
    env = [{"name": "A", "value": None}, {"name": "C", "value": "3"}]
    patch = {
        "spec": {"containers": [{"name": "app", "env": env}, container("new")], "tolerations": [{"key": "b"}]}
    }
    theirs = installed.kubectl(
        "patch", "--local", "-f", "-", "-o", "json", "-p", json.dumps(patch), stdin=json.dumps(pod)
    )
    assert merge(pod, patch) == json.loads(theirs)


@pytest.mark.parametrize("name", ["mid-service", "batch-job", "profile"])
def test_the_examples_apply(installed, kube, name):
    file = ROOT / f"manifests/examples/{name}.yaml"
    assert len(installed.kubectl("apply", "-f", file).splitlines()) == len(
        list(yaml.safe_load_all(file.read_text()))
    )

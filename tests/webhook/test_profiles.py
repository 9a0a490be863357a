import json
import random

import pytest

from sublet.model.names import ADMISSION_ANNOTATION
from sublet.model.tiers import BATCH_CPU, QOS_LABEL, SUB_PRIORITY_LABEL, TIER_LABEL, Tier
from tests.support.builders import as_pod, container, pod_manifest
from tests.support.reviews import Denied, Webhook, priority_class_manifest, profile_manifest
from webhook.strategic_merge import merge

BATCH = {"priorityClassName": "koord-batch", "qosClass": "BE"}


def test_every_field_applies_and_applies_once():
    webhook = Webhook(
        profile_manifest(
            labels={"team": "data"},
            annotations={"note": "hi"},
            labelKeysMapping={"app": "name", "missing": "empty"},
            annotationKeysMapping={"note": "copy"},
            labelSuffixes={"app": "-be", "absent": "-be"},
            schedulerName="koord-scheduler",
            koordinatorPriority=1000,
            patch={"spec": {"terminationGracePeriodSeconds": 5}},
            **BATCH,
        )
    )
    pod = webhook.admit(pod_manifest(labels={"app": "etl"}))
    assert pod["metadata"]["labels"] == {
        "app": "etl-be", "team": "data", "name": "etl", "empty": "",
        TIER_LABEL: "koord-batch", QOS_LABEL: "BE", SUB_PRIORITY_LABEL: "1000",
    }  # fmt: skip
    assert pod["metadata"]["annotations"]["copy"] == "hi"
    assert (pod["spec"]["schedulerName"], pod["spec"]["priority"]) == ("koord-scheduler", -6)
    assert (pod["spec"]["terminationGracePeriodSeconds"], as_pod(pod).requests[BATCH_CPU]) == (5, 1000)
    assert json.loads(pod["metadata"]["annotations"][ADMISSION_ANNOTATION])["rule"] == "ColocationProfile"
    assert webhook.operations(pod) == []


def test_both_selectors_must_match():
    namespace = {"kind": "Namespace", "metadata": {"name": "data", "labels": {"colocate": "yes"}}}
    selectors = {
        "namespaceSelector": {"matchLabels": {"colocate": "yes"}},
        "selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["etl"]}]},
    }
    webhook = Webhook(namespace, profile_manifest(**selectors, **BATCH))
    tiers = [
        as_pod(webhook.admit(pod_manifest(namespace=where, labels={"app": app}))).tier
        for where, app in (("data", "etl"), ("data", "web"), ("default", "etl"))
    ]
    assert tiers == [Tier.BATCH, Tier.PROD, Tier.PROD]


def test_the_last_name_wins_and_matching_is_on_the_labels_as_written():
    webhook = Webhook(
        profile_manifest("b", labels={"who": "b"}),
        profile_manifest("a", labels={"who": "a"}),
        profile_manifest("c", selector={"matchLabels": {"who": "b"}}, **BATCH),
    )
    pod = webhook.admit(pod_manifest())
    assert pod["metadata"]["labels"] == {"who": "b"}
    assert webhook.operations(pod) == []


def test_a_pod_gets_one_draw():
    random.seed(1)
    webhook = Webhook(profile_manifest(probability="30%", **BATCH))
    pods = [webhook.mutate(pod_manifest()) for _ in range(200)]
    assert 40 < sum(as_pod(pod).tier is Tier.BATCH for pod in pods) < 80
    assert not any(map(webhook.operations, pods))


def test_a_forged_record_does_not_keep_a_profile_off():
    forged = json.dumps({"version": 1, "passedOver": ["profile"], "profiles": ["profile"]})
    pod = Webhook(profile_manifest(**BATCH)).admit(pod_manifest(annotations={ADMISSION_ANNOTATION: forged}))
    assert as_pod(pod).requests[BATCH_CPU] == 1000


def test_a_class_with_koordinators_value_and_a_qos_class_make_a_tier():
    webhook = Webhook(
        priority_class_manifest("spark", 5100), profile_manifest(priorityClassName="spark", qosClass="BE")
    )
    assert as_pod(webhook.admit(pod_manifest())).tier is Tier.BATCH


def test_a_profile_can_leave_resources_alone():
    skip = {"config.koordinator.sh/skip-update-resources": "true"}
    assert (
        as_pod(Webhook(profile_manifest(own_annotations=skip, **BATCH)).admit(pod_manifest())).requests["cpu"]
        == 1000
    )


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"priorityClassName": "absent"}, "no PriorityClass absent"),
        ({"patch": {"spec": {"containers": [{"image": "x"}]}}}, "leaves out 'name'"),
        ({"patch": {"spec": {"priority": "high"}}}, "does not make a pod"),
        ({"patch": {"spec": {"containers": ["app"]}}}, "does not make a pod"),
    ],
)
def test_a_broken_profile_is_named(spec, cause):
    with pytest.raises(Denied, match=f"ClusterColocationProfile profile: .*{cause}"):
        Webhook(profile_manifest(**spec)).mutate(pod_manifest())


def test_a_container_that_a_patch_adds_is_translated():
    patch = {"spec": {"containers": [container("shipper", {"cpu": "100m"})]}}
    webhook = Webhook(profile_manifest(patch=patch, **BATCH))
    pod = webhook.admit(pod_manifest())
    assert as_pod(pod).requests[BATCH_CPU] == 1100
    assert webhook.operations(pod) == []


A, B = {"name": "a", "image": "1"}, {"name": "b"}


@pytest.mark.parametrize(
    ("patch", "merged"),
    [
        ({"containers": [{"name": "a", "image": "2"}]}, {"containers": [A | {"image": "2"}, B]}),
        ({"containers": [{"name": "a", "$patch": "delete"}]}, {"containers": [B]}),
        ({"containers": [{"$patch": "replace"}, B]}, {"containers": [B]}),
        ({"$setElementOrder/containers": [B, A]}, {"containers": [B, A]}),
        ({"containers": None, "tolerations": [{"key": "k"}]}, {"tolerations": [{"key": "k"}]}),
    ],
)
def test_strategic_merge(patch, merged):
    assert merge({"containers": [A, B]}, patch) == merged

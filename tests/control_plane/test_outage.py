"""With Sublet down, production goes on and no tier pod slips in."""

import pytest

from sublet.cluster.admission import FOR_PROFILES
from sublet.model.tiers import QOS_LABEL, TIER_LABEL, Tier, tier_of
from tests.support.builders import pod_manifest
from tests.support.kube import Refused
from tests.support.reviews import priority_class_manifest, profile_manifest
from tests.support.waiting import wait_until

PRIORITIES = {None: 0, "koord-prod": 9000, "koord-mid": -3, "high": 5000, "gap": 6000, "below": -3500}


@pytest.fixture(scope="module")
def kube(installed):
    kube = installed.kube
    for name in ("high", "gap", "below"):
        kube.create(priority_class_manifest(name, PRIORITIES[name]))
    kube.create(
        profile_manifest("etl", selector={"matchLabels": {"app": "etl"}}, priorityClassName="koord-batch")
    )
    kube.create(profile_manifest("shop", selector={"matchLabels": {"app": "shop"}}, qosClass="LS"))
    service = installed.start_sublet()
    wait_until(lambda: len(kube.get(FOR_PROFILES).get("webhooks", [])) == 3)
    wait_until(
        lambda: "annotations" in kube.create(pod_manifest(labels={"app": "etl"}), dryRun="All")["metadata"]
    )
    held = pod_manifest("held", tier=Tier.BATCH)
    held["metadata"]["finalizers"] = ["example.com/hold"]
    kube.create(held)
    service.kill()
    return kube


def is_blocked(kube, pod):
    try:
        kube.create(pod, dryRun="All")
    except Refused as refusal:
        assert "failed calling webhook" in str(refusal)
        return True
    return False


@pytest.mark.parametrize("label", [None, "koord-prod", "koord-free", "misspelt"])
@pytest.mark.parametrize("class_name", PRIORITIES)
@pytest.mark.parametrize("qos", [None, "LS"])
def test_the_registrations_block_exactly_the_tier_pods(kube, label, class_name, qos):
    labels = {key: value for key, value in ((TIER_LABEL, label), (QOS_LABEL, qos)) if value}
    tier, _ = tier_of(labels, class_name, PRIORITIES[class_name])
    assert is_blocked(kube, pod_manifest(labels=labels, priorityClassName=class_name)) == (
        tier is not Tier.PROD
    )


@pytest.mark.parametrize(
    ("fields", "blocked"),
    [
        ({"labels": {"app": "etl"}}, True),
        ({"labels": {"app": "etl"}, "tier": Tier.PROD}, False),
        ({"labels": {"app": "etl"}, "namespace": "kube-system"}, False),
        ({"labels": {"app": "shop"}}, False),
        ({"tier": Tier.MID, "namespace": "sublet-system"}, False),
    ],
)
def test_a_profile_blocks_only_the_pods_that_it_would_put_in_a_tier(kube, fields, blocked):
    assert is_blocked(kube, pod_manifest(**fields)) == blocked


def test_a_tier_pod_can_be_deleted_but_not_promoted(kube):
    held = pod_manifest("held")
    with pytest.raises(Refused, match="failed calling webhook"):
        kube.patch(held, {"metadata": {"labels": {TIER_LABEL: "koord-prod"}}})
    kube.patch(held, {"metadata": {"labels": {"version": "2"}}})
    kube.delete(held)
    kube.patch(held, {"metadata": {"finalizers": None}})
    assert not kube.exists(held)

import copy
import re

import pytest

from sublet.model.names import ADMISSION_ANNOTATION
from sublet.model.tiers import BATCH_CPU, MID_CPU, QOS_LABEL, TIER_LABEL, QoS, Tier
from tests.support.builders import container, pod_manifest
from tests.support.reviews import Denied, Webhook, limit_range_manifest

WEBHOOK = Webhook()
WHOLE = {"cpu": "1", "memory": "1Gi"}
TABLE = {Tier.PROD: "LSE LSR LS SYSTEM", Tier.MID: "LS BE", Tier.BATCH: "BE", Tier.FREE: "BE"}


def refused(advice):
    return pytest.raises(Denied, match=re.escape(advice))


@pytest.mark.parametrize("qos", QoS)
@pytest.mark.parametrize("tier", Tier)
def test_only_the_rows_of_the_table_are_admitted(tier, qos):
    pod = pod_manifest(tier=tier, qos=qos, limits=WHOLE)
    if qos in TABLE[tier].split():
        assert WEBHOOK.admit(pod)["metadata"]["labels"][QOS_LABEL] == qos
    else:
        with refused(f"a {tier} pod cannot be {qos}; set the label"):
            WEBHOOK.admit(pod)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"tier": Tier.BATCH, "qos": "be"}, "write BE"),
        ({"tier": "Batch"}, "write koord-batch"),
        ({"tier": "koord_mid"}, "write koord-mid"),
        ({"tier": "gold"}, "write one of koord-prod, koord-mid"),
        ({"labels": {"koordinator.sh/qos-class": "BE"}}, f"write {QOS_LABEL}"),
        ({"labels": {"koordinator.sh/priority": "high"}}, "write a whole number"),
        ({"tier": Tier.BATCH, "containers": [container(requests={BATCH_CPU: "200m"})]}, 'write "200"'),
        (
            {"tier": Tier.BATCH, "containers": [container(limits={"koordinator.sh/batch-cpu": "9"})]},
            f"write {BATCH_CPU}",
        ),
        ({"containers": [container(requests={MID_CPU: "500"})]}, "set priorityClassName: koord-mid"),
        ({"tier": Tier.BATCH, "containers": [container(requests={MID_CPU: "500"})]}, "only a koord-mid pod"),
        ({"qos": "LSR", "cpu": "1500m", "limits": WHOLE | {"cpu": "1500m"}}, "add up to 2"),
        ({"qos": "LSE"}, "must be Guaranteed"),
        ({"tier": Tier.MID, "cpu": "lots"}, "'lots' is not a quantity"),
        ({"tier": Tier.MID, "memory": "-1Gi"}, "is negative"),
    ],
)
def test_a_mistake_is_answered_with_the_correct_form(fields, advice):
    with refused(advice):
        WEBHOOK.admit(pod_manifest(**fields))


def test_a_tier_pod_that_missed_translation_is_refused():
    with refused("after Sublet's webhook last saw it"):
        WEBHOOK.validate(pod_manifest(priorityClassName="koord-mid"))


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ({"min": {"cpu": "100m"}}, "LimitRange default/bounds sets min cpu: 100m"),
        ({"maxLimitRequestRatio": {"memory": "2"}}, "remove that maxLimitRequestRatio"),
        ({"max": {"cpu": "500m"}}, "sets max cpu: 500m per Container, and container app asks for more"),
    ],
)
def test_a_limit_range_that_cannot_be_met_is_named(limit, advice):
    webhook = Webhook(limit_range_manifest(**limit))
    assert webhook.operations(pod_manifest()) == []
    with refused(advice):
        webhook.mutate(pod_manifest(tier=Tier.BATCH))


def update(change, **request):
    old = WEBHOOK.admit(pod_manifest(tier=Tier.MID, limits={"cpu": "2"}))
    new = copy.deepcopy(old)
    change(new["metadata"], new["spec"]["containers"][0]["resources"])
    return WEBHOOK.validate(new, old=old, **request)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda meta, _: meta["labels"].update({QOS_LABEL: "BE"}), "keep it LS"),
        (lambda meta, _: meta["labels"].pop(TIER_LABEL), "keep it koord-mid"),
        (lambda meta, _: meta["annotations"].pop(ADMISSION_ANNOTATION), "only Sublet writes"),
        (lambda _, resources: resources["requests"].update(cpu="1"), "escape the koord-mid ledger"),
        (lambda _, resources: resources["limits"].update(cpu="3"), "escape the koord-mid ledger"),
    ],
)
def test_an_update_cannot_change_what_admission_decided(change, advice):
    with refused(advice):
        update(change)


def test_other_updates_pass():
    assert update(lambda meta, _: meta["labels"].update(version="2"))["allowed"]
    assert update(lambda _, resources: resources["limits"].update(cpu="1"), subResource="resize")["allowed"]


def test_a_pod_from_before_the_install_can_still_lose_its_finalizer():
    old = pod_manifest(tier=Tier.BATCH, qos="be")
    assert WEBHOOK.validate(old, old=old | {"metadata": old["metadata"] | {"finalizers": ["x"]}})["allowed"]

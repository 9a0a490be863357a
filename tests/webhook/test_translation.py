import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.model.names import ADMISSION_ANNOTATION
from sublet.model.tiers import (
    BATCH_CPU,
    BATCH_MEMORY,
    MID_CPU,
    MID_MEMORY,
    QOS_LABEL,
    RESOURCES,
    TIER_LABEL,
    Tier,
)
from tests.support.builders import as_pod, container, pod_manifest
from tests.support.reviews import Webhook, priority_class_manifest

WEBHOOK = Webhook()
ZEROS = {"cpu": "0", "memory": "0"}


def resources(pod, index=0):
    return pod["spec"]["containers"][index]["resources"]


def record(pod):
    return json.loads(pod["metadata"]["annotations"][ADMISSION_ANNOTATION])


def test_mid_ls_keeps_its_limits_and_moves_its_requests():
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.MID, cpu="500m", limits={"cpu": "2", "memory": "2Gi"}))
    assert resources(pod) == {
        "requests": ZEROS | {MID_CPU: "500", MID_MEMORY: "1Gi"},
        "limits": {"cpu": "2", "memory": "2Gi", MID_CPU: "2000", MID_MEMORY: "2Gi"},
    }


def test_mid_ls_without_limits_gets_a_cpu_limit_and_no_memory_limit():
    assert resources(WEBHOOK.admit(pod_manifest(tier=Tier.MID)))["limits"] == {"cpu": "64"}


def test_batch_has_explicit_zeros_everywhere():
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.BATCH, limits={"cpu": "1.5"}))
    assert resources(pod) == {
        "requests": ZEROS | {BATCH_CPU: "1000", BATCH_MEMORY: "1Gi"},
        "limits": ZEROS | {BATCH_CPU: "1500"},
    }


@pytest.mark.parametrize(
    "fields",
    [{}, {"priority": 5000}, {"cpu": None, "memory": None}, {"tier": Tier.MID, "namespace": "kube-system"}],
)
def test_production_is_left_alone(fields):
    assert WEBHOOK.operations(pod_manifest(**fields)) == []


def test_free_keeps_its_resources():
    pod = pod_manifest(tier=Tier.FREE)
    assert resources(WEBHOOK.admit(pod)) == resources(pod)


def test_a_pod_that_requests_nothing_is_charged_the_default():
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.BATCH, cpu=None, memory=None))
    assert as_pod(pod).requests == {BATCH_CPU: 250, BATCH_MEMORY: 200 * 2**20}
    assert record(pod)["defaulted"] == [BATCH_CPU, BATCH_MEMORY]


def test_tier_names_win_over_native_defaults():
    written = container(requests={BATCH_CPU: "2000", "cpu": "100m"}, limits={"cpu": "500m"})
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.BATCH, containers=[written]))
    assert resources(pod)["requests"][BATCH_CPU] == resources(pod)["limits"][BATCH_CPU] == "2000"


def test_a_default_limit_never_falls_below_an_ls_pods_tier_request():
    written = container(requests={MID_MEMORY: "8Gi", "memory": "512Mi"}, limits={"memory": "512Mi"})
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.MID, containers=[written]))
    assert resources(pod)["limits"] == {"memory": "8Gi"}
    assert WEBHOOK.operations(pod) == []


def test_a_tier_limit_becomes_the_native_limit_of_an_ls_pod():
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.MID, containers=[container(limits={MID_CPU: "1500"})]))
    assert resources(pod)["limits"] == {MID_CPU: "1500", "cpu": "1500m"}


@pytest.mark.parametrize("qos", ["LS", "BE"])
def test_pod_level_requests_are_charged_through_the_containers(qos):
    level = {"requests": {"cpu": "3", "memory": "2Gi"}, "limits": {"cpu": "4"}}
    containers = [container("small", {"cpu": "100m"}, {"cpu": "1"}), container("open")]
    pod = WEBHOOK.admit(pod_manifest(tier=Tier.MID, qos=qos, containers=containers, resources=level))
    assert as_pod(pod).requests == {MID_CPU: 3000, MID_MEMORY: 2**31}
    assert pod["spec"].get("resources") == (
        {"requests": ZEROS, "limits": {"cpu": "4"}} if qos == "LS" else None
    )
    assert record(pod)["askedForPod"] == level


def test_a_sidecar_injected_later_is_translated_on_reinvocation():
    pod = WEBHOOK.mutate(pod_manifest(tier=Tier.BATCH))
    pod["spec"]["initContainers"] = [container("proxy", {"cpu": "100m"}, restartPolicy="Always")]
    pod = WEBHOOK.admit(pod)
    assert as_pod(pod).requests[BATCH_CPU] == 1100
    assert record(pod)["asked"] == {
        "app": {"requests": {"cpu": "1", "memory": "1Gi"}},
        "proxy": {"requests": {"cpu": "100m"}},
    }


def test_unknown_fields_and_other_resources_survive():
    written = container(requests={"cpu": "1", "example.com/gpu": "1"}, future={"x": 1})
    written["resources"]["claims"] = [{"name": "gpu"}]
    (after,) = WEBHOOK.admit(pod_manifest(tier=Tier.BATCH, containers=[written]))["spec"]["containers"]
    assert (after["future"], after["resources"]["claims"]) == ({"x": 1}, [{"name": "gpu"}])
    assert after["resources"]["requests"]["example.com/gpu"] == "1"


@pytest.mark.parametrize(
    ("named", "becomes"),
    [({}, "koord-batch"), ({"priorityClassName": "high", "priority": 10**6}, "koord-batch"),
     ({"priorityClassName": "koord-mid", "priority": -3}, "koord-batch"),
     ({"priorityClassName": "lowest", "priority": -8}, "lowest")],
)  # fmt: skip
def test_a_tier_label_brings_a_priority_that_suits_it(named, becomes):
    spec = WEBHOOK.admit(pod_manifest(tier=Tier.BATCH, **named))["spec"]
    assert (spec["priorityClassName"], spec["priority"]) == (becomes, -8 if becomes == "lowest" else -6)


def test_the_clusters_own_values_for_a_class_are_used():
    webhook = Webhook(priority_class_manifest("koord-mid", 7000, preemptionPolicy="Never"))
    spec = webhook.admit(pod_manifest(tier=Tier.MID))["spec"]
    assert (spec["priority"], spec["preemptionPolicy"]) == (7000, "Never")


def test_the_pod_says_which_rule_applied():
    pod = WEBHOOK.admit(pod_manifest(priorityClassName="koord-mid"))
    assert pod["metadata"]["labels"] == {TIER_LABEL: "koord-mid", QOS_LABEL: "LS"}
    assert record(pod)["rule"] == "PriorityClassName"


@pytest.mark.parametrize(
    ("fields", "scheduler"),
    [
        ({}, "sublet-scheduler"),
        ({"schedulerName": "volcano"}, "volcano"),
        ({"schedulerName": "koord-scheduler"}, "koord-scheduler"),
        ({"schedulerName": "koord-scheduler", "tier": None}, "default-scheduler"),
        ({"tier": Tier.FREE}, "default-scheduler"),
        ({"overhead": {"cpu": "100m"}}, "default-scheduler"),
        ({"resourceClaims": [{"name": "gpu"}]}, "default-scheduler"),
        ({"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}, "default-scheduler"),
        ({"containers": [container(limits={"example.com/gpu": "1"})]}, "default-scheduler"),
    ],
)
def test_only_a_pod_that_shares_nothing_with_production_leaves_the_default_scheduler(fields, scheduler):
    pod = pod_manifest(**{"tier": Tier.BATCH, "schedulerName": "default-scheduler"} | fields)
    assert WEBHOOK.admit(pod)["spec"]["schedulerName"] == scheduler


def lists(cpus, memories):
    return st.fixed_dictionaries(
        {}, optional={"cpu": st.sampled_from(cpus), "memory": st.sampled_from(memories)}
    )


REQUESTS, LIMITS = (
    lists(["0", "1m", "100m", "1"], ["0", "1", "64Mi", "1G"]),
    lists(["1", "2500m"], ["1Gi", "3G"]),
)


@st.composite
def tier_pods(draw):
    tier, qos = draw(st.sampled_from([(Tier.MID, "LS"), (Tier.MID, "BE"), (Tier.BATCH, None)]))
    spec = {
        field: [
            container(f"{field}-{n}", draw(REQUESTS), draw(LIMITS))
            | ({"restartPolicy": "Always"} if field == "initContainers" and draw(st.booleans()) else {})
            for n in range(draw(st.integers(fewest, 3)))
        ]
        for field, fewest in (("containers", 1), ("initContainers", 0))
    }
    if draw(st.booleans()):
        spec["resources"] = {
            "requests": draw(lists(["16"], ["20Gi"])),
            "limits": draw(lists(["20"], ["30Gi"])),
        }
    return pod_manifest(tier=tier, qos=qos, **spec)


@given(tier_pods())
def test_any_tier_pod_leaves_productions_ledger_once_and_for_all(written):
    operations, admitted = WEBHOOK.operations(written), WEBHOOK.admit(written)
    before, after = as_pod(written), as_pod(admitted)
    assert WEBHOOK.operations(admitted) == []
    assert set(after.requests) == set(RESOURCES[after.tier])
    assert all(
        c.requests.get(name, 0) <= limit
        for c in after.footprint.containers
        for name, limit in c.limits.items()
    )
    limited = [c.limits for c in after.footprint.containers] + [after.footprint.limits]
    assert any("cpu" in limits or "memory" in limits for limits in limited) == (after.qos == "LS")
    if "resources" not in written["spec"]:
        assert after.cpu_milli == before.requests.get("cpu", after.cpu_milli)
        assert after.memory_bytes == before.requests.get("memory", after.memory_bytes)
    ours = (
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/priority",
        "/spec/preemptionPolicy",
        "/spec/schedulerName",
    )
    assert all(op["path"].startswith(ours) or "/resources" in op["path"] for op in operations)

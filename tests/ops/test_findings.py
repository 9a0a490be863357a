"""The judgements that a test cluster cannot easily be brought to need."""

import base64
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from app.tls import authority
from sublet.cluster.admission import Registration
from sublet.cluster.errors import ApiError
from sublet.cluster.installation import Part
from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.objects import PriorityClass
from sublet.model.report import (
    FeatureStatus,
    NodeStatus,
    NodeUsage,
    Phase,
    PodReport,
    Support,
    SuppressionReport,
    ThrottleCause,
    Usage,
)
from sublet.model.tiers import KOORDINATOR_PRIORITIES, Tier
from sublet.operations.doctor import nodes, service, workloads
from sublet.operations.findings import Level
from sublet.operations.pod_story import about_usage
from sublet.operations.removal import plan_removal
from sublet.operations.room import roomiest
from tests.support.builders import make_node, make_pod, make_state

START = datetime(2030, 1, 1, tzinfo=UTC)


def status(**fields):
    return NodeStatus(START, Phase.ENFORCING, NodeUsage(), **fields)


@pytest.mark.parametrize(("days", "level"), [(10, Level.OK), (95, Level.WARNING), (101, Level.BROKEN)])
def test_an_authority_that_is_not_renewed_is_flagged_before_it_expires(days, level):
    bundle = authority.bundle_of(authority.renewed([], START, timedelta(days=100)))
    registration = Registration(webhooks=[{"clientConfig": {"caBundle": base64.b64encode(bundle).decode()}}])
    now = (START + timedelta(days=days)).timestamp()
    assert service.about_certificates([registration], Level.BROKEN, now).level is level


def test_another_webhooks_failure_is_not_taken_for_ours():
    theirs = ApiError('failed calling webhook "policy.example.com": failed to call webhook: timeout')
    assert service.about_webhook(theirs, Level.BROKEN).level is Level.WARNING


def test_koordinators_priorities_are_flagged():
    classes = {tier.value: PriorityClass(value=span.start) for tier, span in KOORDINATOR_PRIORITIES.items()}
    flagged = [finding.message.split()[0] for finding in service.about_priority_classes(classes)]
    assert flagged == [Tier.MID, Tier.BATCH, Tier.FREE]


def test_only_an_essential_kernel_feature_is_broken_and_nodes_that_are_alike_share_a_line():
    lacking = dict.fromkeys(("tierMemory", "resctrl"), FeatureStatus(Support.UNSUPPORTED, "absent"))
    findings = list(nodes.about_kernels({f"n{i}": status(features=lacking) for i in range(5000)}))
    assert [finding.level for finding in findings] == [Level.OK, Level.BROKEN]
    assert findings[1].message.startswith("No tierMemory on 5,000 nodes")


def test_a_pod_that_a_profile_should_have_reached_is_found():
    spec = {"selector": {"matchLabels": {"app": "spark"}}, "priorityClassName": Tier.BATCH}
    profile = msgspec.convert({"metadata": {"name": "spark"}, "spec": spec}, ColocationProfile)
    state = make_state(pods=[make_pod("driver", labels={"app": "spark"}), make_pod("web")])
    (finding,) = workloads.about_admission(state, [profile])
    assert finding.message == "The profile spark was never applied to default/driver"


def test_a_suppressed_pod_is_told_its_share_and_who_asked():
    pod = make_pod("etl", tier=Tier.BATCH, node="node")
    report = PodReport(
        pod.uid, "default", "etl", "BE", Usage(300), pod.tier, 300, 90, ThrottleCause.SUPPRESSED
    )
    suppression = SuppressionReport("cfsQuota", "CPUOverThreshold", 900, 65, "shop/web")
    _, finding = about_usage(pod, status(pods=(report,), suppression=suppression))
    assert finding.message == (
        "It was throttled in 90% of its periods, at its share of 0.3 CPU. BE pods are held to 0.9 CPU "
        "between them, to keep the node under 65% as shop/web asks (CPUOverThreshold)"
    )


def test_the_roomiest_nodes_are_those_that_the_pod_may_use():
    offers = {"full": "8", "small": "2", "large": "4"}
    allowed = [make_node(name, mid=(cores, "64Gi"), labels={"pool": "a"}) for name, cores in offers.items()]
    pod, tenant = (
        make_pod(tier=Tier.MID, nodeSelector={"pool": "a"}),
        make_pod(tier=Tier.MID, cpu="8", node="full"),
    )
    found = roomiest(pod, [make_node("elsewhere", mid=("16", "64Gi")), *allowed], [tenant])
    assert [node.name for node in found] == ["large", "small", "full"]


def test_removal_never_drains_production_nor_deletes_the_class_that_it_names():
    pods = [
        make_pod("web", node="node", priorityClassName="koord-prod"),
        make_pod("theirs", schedulerName="yunikorn"),
        make_pod("stranded", schedulerName="sublet-scheduler"),
    ]
    classes = [Part("PriorityClass", tier.value, "") for tier in (Tier.PROD, Tier.MID)]
    removal = plan_removal(pods, [], [], classes, {})
    assert [leaver.pod for leaver in removal.drain] == ["default/stranded"]
    assert (removal.delete, list(removal.edit)) == (["PriorityClass/koord-mid"], ["default/Pod/theirs"])

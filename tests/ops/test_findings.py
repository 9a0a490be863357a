"""The judgements that a test cluster cannot easily be brought to need."""

import base64
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from agent.reasons import AgentReason
from app.commands.uninstall import _print_plan
from app.tls import authority
from extender.ledgers import Unfit
from extender.load import LoadRefusal
from sublet.cluster.admission import Registration
from sublet.cluster.errors import ApiError, error_from_status
from sublet.cluster.inspection import HeldLease
from sublet.cluster.installation import UNINSTALL_POLICY, Part
from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.errors import SubletError
from sublet.model.names import ADMISSION_ANNOTATION
from sublet.model.objects import PriorityClass
from sublet.model.pressure import PressureReason
from sublet.model.report import (
    FeatureStatus,
    NodeUsage,
    Phase,
    PodReport,
    ReportStatus,
    Support,
    SuppressionReport,
    ThrottleCause,
    Usage,
    pack_pods,
)
from sublet.model.tiers import KOORDINATOR_PRIORITIES, QoS, Tier
from sublet.operations.doctor import nodes, service, workloads
from sublet.operations.explain.pending import _REMEDIES, roomiest
from sublet.operations.explain.pod import _AFTER_EVICTION, about_admission, about_usage
from sublet.operations.findings import Level
from sublet.operations.uninstall.plan import plan_uninstall
from sublet.queues.reasons import QueueReason
from sublet.queues.tickets import QUEUED
from tests.support.builders import as_pod, make_node, make_pod, make_state, pod_manifest

START = datetime(2030, 1, 1, tzinfo=UTC)


def status(**fields):
    return ReportStatus(START, Phase.ENFORCING, NodeUsage(), **fields)


@pytest.mark.parametrize(("days", "level"), [(10, Level.OK), (95, Level.WARNING), (101, Level.BROKEN)])
def test_an_authority_that_is_not_renewed_is_flagged_before_it_expires(days, level):
    bundle = authority.bundle_of(authority.renewed([], START, timedelta(days=100)))
    registration = Registration(webhooks=[{"clientConfig": {"caBundle": base64.b64encode(bundle).decode()}}])
    now = (START + timedelta(days=days)).timestamp()
    assert service.about_certificates([registration], Level.BROKEN, now).level is level


def test_another_webhooks_failure_is_not_taken_for_ours():
    theirs = ApiError('failed calling webhook "policy.example.com": failed to call webhook: timeout')
    assert service.about_webhook(theirs, Level.BROKEN).level is Level.WARNING


@pytest.mark.parametrize(
    "message",
    [
        'failed calling webhook "tier.mutate.sublet.dev": could not get REST client: unable to load root',
        f"ValidatingAdmissionPolicy '{UNINSTALL_POLICY}' with binding '{UNINSTALL_POLICY}' denied request",
    ],
)
def test_whatever_of_ours_refuses_every_mid_pod_is_broken(message):
    refusal = error_from_status(500, {"message": message})
    assert service.about_webhook(refusal, Level.BROKEN).level is Level.BROKEN


@pytest.mark.parametrize(
    ("holder", "age", "level"),
    [("a", 2, Level.OK), ("", 2, Level.WARMING_UP), ("", 90, Level.BROKEN), ("a", 90, Level.BROKEN)],
)
def test_a_lease_that_is_changing_hands_is_no_outage(holder, age, level):
    lease = msgspec.convert({"spec": {"holderIdentity": holder, "renewTime": START}}, HeldLease)
    now = START.timestamp() + age
    assert service.about_lease(service.LEADER, lease, Level.BROKEN, now).level is level


def test_excluding_a_node_settles_what_its_kernel_lacks():
    lacking = {"tierMemory": FeatureStatus(Support.UNSUPPORTED, "absent")}
    assert not list(
        nodes.about_kernels({"n": ReportStatus(START, Phase.RESTORED, NodeUsage(), features=lacking)})
    )


def test_a_queued_production_pod_is_not_told_that_it_cannot_be_evicted():
    (plain,), (queued,) = (about_admission(make_pod(annotations=each)) for each in ({}, {QUEUED: "true"}))
    assert "never translates, suppresses or evicts" in plain.message
    assert "may be preempted" in queued.message


@pytest.mark.parametrize(("qos", "remedy"), [(QoS.LS, "raise its CPU request"), (QoS.BE, "only idle CPU")])
def test_what_helps_a_waiting_mid_pod_depends_on_its_qos_class(qos, remedy):
    pod = make_pod(tier=Tier.MID, qos=qos, node="node")
    report = PodReport(pod.uid, "default", "web", qos, Usage(300), pod.tier, cpu_pressure_percent=40)
    assert remedy in list(about_usage(pod, status(packed_pods=pack_pods([report]))))[-1].remedy


def test_each_remedy_is_for_a_reason_that_is_really_given():
    given = {*Unfit, *LoadRefusal, *AgentReason, *PressureReason, *QueueReason, "Preempted"}
    assert {*_REMEDIES, *_AFTER_EVICTION} <= given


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
    assert finding.message == "The colocation profile spark was never applied to default/driver"


def test_a_suppressed_pod_is_told_its_share_and_who_asked():
    pod = make_pod("etl", tier=Tier.BATCH, node="node")
    report = PodReport(
        pod.uid, "default", "etl", "BE", Usage(300), pod.tier, 300, 90, ThrottleCause.SUPPRESSED
    )
    suppression = SuppressionReport("cfsQuota", "CPUOverThreshold", 900, 65, "shop/web")
    _, finding = about_usage(pod, status(packed_pods=pack_pods([report]), suppression=suppression))
    assert finding.message == (
        "It was throttled in 90% of its periods, at its share of 0.3 CPU. BE pods are held to 0.9 CPU "
        "between them, to keep the node under 65% as shop/web asks (CPUOverThreshold)"
    )


def test_the_roomiest_nodes_are_those_that_the_pod_may_use():
    offers = {"full": "8", "small": "2", "large": "4"}
    allowed = [make_node(name, mid=(cores, "64Gi"), labels={"pool": "a"}) for name, cores in offers.items()]
    pod, other = (
        make_pod(tier=Tier.MID, nodeSelector={"pool": "a"}),
        make_pod(tier=Tier.MID, cpu="8", node="full"),
    )
    found = roomiest(pod, [make_node("elsewhere", mid=("16", "64Gi")), *allowed], [other])
    assert [node.name for node in found] == ["large", "small", "full"]


def test_removal_never_drains_production_nor_deletes_the_class_that_it_names():
    pods = [
        make_pod("web", node="node", priorityClassName="koord-prod"),
        make_pod("theirs", schedulerName="yunikorn"),
        make_pod("stranded", schedulerName="sublet-scheduler"),
    ]
    classes = [Part("PriorityClass", tier.value, "") for tier in (Tier.PROD, Tier.MID)]
    plan = plan_uninstall(pods, [], [], classes, {})
    assert [each.pod for each in plan.drain] == ["default/stranded"]
    assert (plan.delete, list(plan.edit)) == (["PriorityClass/koord-mid"], ["default/Pod/theirs"])


@pytest.mark.parametrize(("ours", "drained"), [([], []), (["a"], ["default/on-a", "default/pending"])])
def test_removal_leaves_pods_that_live_on_another_publishers_figures(ours, drained):
    homes = {"on-a": "a", "on-b": "b", "pending": ""}
    pods = [make_pod(name, tier=Tier.BATCH, node=node) for name, node in homes.items()]
    assert [each.pod for each in plan_uninstall(pods, [], ours, [], {}).drain] == drained


@pytest.mark.parametrize(("owner", "kept"), [("StatefulSet/etl", False), ("Workflow/etl", True)])
def test_removal_keeps_a_class_that_admission_set_only_if_the_template_is_unknown(owner, kept):
    admitted = {"priorityClassName": Tier.BATCH, "annotations": {ADMISSION_ANNOTATION: "{}"}}
    pod = make_pod("etl-0", tier=Tier.BATCH, node="node", owner=owner, **admitted)
    template = msgspec.structs.replace(
        as_pod(pod_manifest(tier=Tier.BATCH)), workload="default/StatefulSet/etl"
    )
    plan = plan_uninstall([pod], [template], [], [Part("PriorityClass", Tier.BATCH, "")], {})
    assert bool(plan.keep) is kept


def test_an_owners_name_cannot_redraw_the_plan_that_is_agreed_to(capsys):
    pod = make_pod(owner="Thing/\x1b[2J", schedulerName="yunikorn", priorityClassName=Tier.PROD)
    _print_plan(plan_uninstall([pod], [], [], [Part("PriorityClass", Tier.PROD, "")], {}))
    assert capsys.readouterr().out.count("\N{REPLACEMENT CHARACTER}[2J") == 2


def test_damaged_pods_in_a_report_are_named():
    with pytest.raises(SubletError, match="the pods in a NodeReport cannot be read"):
        list(about_usage(make_pod(node="node"), status(packed_pods="[{")))

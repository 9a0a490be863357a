import copy
import json

import pytest
from msgspec.structs import replace

from sublet.cluster.secrets import Secret
from sublet.model.errors import SubletError
from sublet.model.store import Store
from sublet.model.tiers import Tier
from sublet.queues import config
from sublet.queues.sources import Sources
from sublet.queues.tickets import GATE, USER_INFO, YUNIKORN, application_id, ticket_of
from sublet.queues.tracker import Tracker
from tests.queues.world import configure, pod_group, queue, queues_yaml
from tests.support.builders import admitted_manifest, as_pod, make_pod, make_state
from webhook.admission import Admission, User
from webhook.queueing import Queueing
from webhook.seals import SEAL, Seals
from webhook.submitters import Submitters

JOB_CONTROLLER = "system:serviceaccount:kube-system:job-controller"
DEFAULT_ACCOUNT = "system:serviceaccount:default:default"
SPARK = "system:serviceaccount:default:spark"


def stamp(user):
    return {USER_INFO: json.dumps({"user": user, "groups": []}, separators=(",", ":"))}


class Webhook:
    def __init__(self):
        self.sources = Sources(make_state(), Store())
        self.tracker = Tracker(self.sources)
        self.submitters = Submitters(self.tracker, Seals())
        self.queueing = Queueing(self.tracker, self.submitters)

    def admit(self, name="p", user="ann", tier=Tier.BATCH, **fields):
        admission = Admission(admitted_manifest(name, tier=tier, **fields), user=User(username=user))
        self.queueing.mutate(admission)
        admission.read_anew()
        once = copy.deepcopy(admission.pod)
        self.queueing.mutate(admission)
        assert admission.pod == once
        return as_pod(once)

    def stamped_template(self, user, old=None, **fields):
        admission = Admission(
            admitted_manifest(**fields), old, User(username=user), workload_namespace="default"
        )
        self.submitters.stamp_template(admission)
        return admission.annotations


@pytest.fixture
def webhook():
    return Webhook()


@pytest.mark.parametrize(
    ("fields", "gated"),
    [
        ({}, False),
        ({"tier": Tier.PROD, "schedulerName": "yunikorn"}, False),
        ({"labels": {"spark-role": "executor"}}, False),
        ({"labels": {"spark-role": "driver"}}, True),
        ({"labels": pod_group("g", 2)}, True),
        ({"annotations": {"batch.koordinator.sh/elasticQuota": "4"}}, True),
        ({"tier": Tier.PROD, "labels": {"spark-role": "driver"} | pod_group("g", 2)}, False),
    ],
)
def test_with_no_configuration_only_a_pod_that_may_have_to_wait_is_gated(webhook, fields, gated):
    assert (GATE in webhook.admit(**fields).gates) == gated


@pytest.mark.parametrize(
    ("fields", "gated"),
    [
        ({"labels": {"queue": "emails"}}, False),
        ({"schedulerName": "yunikorn"}, True),
        ({"annotations": {f"{YUNIKORN}queue": "root.default"}}, True),
    ],
)
def test_a_production_pod_is_gated_only_if_it_asks(webhook, fields, gated):
    configure(webhook.sources, queues_yaml(queue("default")))
    assert (GATE in webhook.admit(tier=Tier.PROD, **fields).gates) == gated


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"labels": {"spark-app-selector": "s", "applicationId": "a"}}, "a"),
        ({"labels": {"applicationId": "a"}, "annotations": {f"{YUNIKORN}app-id": "y"}}, "y"),
        ({"labels": {"spark-app-selector": "s"}, "owner": "Pod/driver"}, "s"),
        ({"owner": "Job/etl"}, "default-job-etl"),
        ({}, "default-pod-web"),
    ],
)
def test_an_application_is_named_as_yunikorn_does_or_else_by_its_owner(fields, name):
    pod = make_pod(**fields)
    assert application_id(pod, ticket_of(pod)) == name


def test_node_name_does_not_skip_the_gate(webhook):
    configure(webhook.sources, queues_yaml(queue("default")))
    pod = webhook.admit(node="node-7")
    assert (pod.node, pod.gates) == ("", (GATE,))
    assert pod.constraints.node_terms[0].match_fields[0].values == ["node-7"]


@pytest.mark.parametrize(
    ("requester", "written", "user"),
    [
        ("ann", stamp("boss"), "ann"),
        (JOB_CONTROLLER, stamp("boss"), DEFAULT_ACCOUNT),
        (JOB_CONTROLLER, stamp("boss") | {SEAL: "v1:guessed-é"}, DEFAULT_ACCOUNT),
        (JOB_CONTROLLER, {}, DEFAULT_ACCOUNT),
        ("airflow", stamp("boss"), "boss"),
        ("airflow-impostor", stamp("boss"), "airflow-impostor"),
    ],
)
def test_only_a_listed_requester_may_name_another_user(webhook, requester, written, user):
    configure(webhook.sources, "", **{"admissionController.accessControl.externalUsers": "airflow"})
    assert ticket_of(webhook.admit(user=requester, annotations=written)).user.name == user


def test_an_executor_has_its_drivers_user_and_queue_but_only_if_the_driver_creates_it(webhook):
    configure(webhook.sources, queues_yaml(queue("a", submitacl="ann"), submitacl=""))
    app = {"spark-app-selector": "x"}
    driver = webhook.admit("driver", labels=app | {"queue": "root.a"}, serviceAccountName="spark")
    webhook.sources.state.pods.put(driver.key, driver)
    assert ticket_of(webhook.admit(user=SPARK, labels=app, owner="Pod/driver")).user.name == "ann"
    with pytest.raises(SubletError, match="no queue takes this pod"):
        webhook.admit(user=f"{SPARK}-2", labels=app | {"queue": "root.a"}, owner="Pod/driver")


@pytest.mark.parametrize("labels", [{}, {"queue": "emails"}])
async def test_a_service_that_asks_for_no_queue_runs_though_no_rule_places_it(webhook, labels):
    configure(webhook.sources, queues_yaml(queue("a", submitacl="ann"), submitacl=""))
    for name in ("first", "second"):
        pod = webhook.admit(name, JOB_CONTROLLER, Tier.MID, labels=labels, owner="ReplicaSet/web")
        webhook.sources.state.pods.put(pod.key, pod)
        await webhook.tracker.catch_up()
    assert webhook.tracker.engine.tree.queues["root.@recovery@.default"].waiting["pods"] == 2


@pytest.mark.parametrize(
    ("leaf", "fields"),
    [
        ("a", {"labels": {"queue": "root.typo"}}),
        ("a", {"labels": {"queue": "typo", "spark-app-selector": "x"}}),
        ("a", {"labels": {"queue": "a"}}),
        ("a", {"schedulerName": "yunikorn"}),
        ("default", {}),
    ],
)
def test_a_pod_that_asks_in_vain_or_that_an_acl_bars_is_refused(webhook, leaf, fields):
    configure(webhook.sources, queues_yaml(queue(leaf, submitacl="ann"), submitacl=""))
    with pytest.raises(SubletError, match="no queue takes this pod"):
        webhook.admit(user="bob", **fields)


async def test_joining_an_application_does_not_open_its_queue(webhook):
    configure(webhook.sources, queues_yaml(queue("a", submitacl="ann"), submitacl=""))
    first = webhook.admit("first", labels={"applicationId": "x", "queue": "root.a"})
    webhook.sources.state.pods.put(first.key, first)
    await webhook.tracker.catch_up()
    assert webhook.admit(labels={"applicationId": "x"}).gates == (GATE,)
    with pytest.raises(SubletError, match="user 'bob' is not in its submitacl"):
        webhook.admit(user="bob", labels={"applicationId": "x"})


async def test_an_application_stays_in_its_queue_when_its_first_pod_is_gone(webhook):
    configure(webhook.sources, queues_yaml(queue("a"), queue("default")))
    pods = webhook.sources.state.pods
    for name, labels in (("first", {"queue": "root.a"}), ("second", {})):
        pods.put(f"default/{name}", webhook.admit(name, labels={"applicationId": "x"} | labels))
        await webhook.tracker.catch_up()
    pods.remove("default/first")
    webhook.tracker.is_stale = True
    await webhook.tracker.catch_up()
    assert webhook.tracker.engine.tree.queues["root.a"].waiting["pods"] == 1


async def test_the_id_of_a_finished_application_does_not_open_its_queue(webhook):
    configure(webhook.sources, queues_yaml(queue("a", submitacl="ann"), submitacl=""))
    first = webhook.admit("first", labels={"applicationId": "x", "queue": "root.a"})
    webhook.sources.state.pods.put(first.key, replace(first, phase="Succeeded"))
    await webhook.tracker.catch_up()
    with pytest.raises(SubletError, match="user 'bob' is not in its submitacl"):
        webhook.admit(user="bob", labels={"applicationId": "x", "spark-role": "executor"})


def user_of_pods(webhook, template, **fields):
    return ticket_of(webhook.admit(user=JOB_CONTROLLER, annotations=template, **fields)).user.name


def test_a_template_names_whoever_last_changed_it(webhook):
    anns = webhook.stamped_template("ann", tier=Tier.BATCH, annotations=stamp("boss"))
    assert (
        user_of_pods(webhook, anns)
        == user_of_pods(webhook, anns, tier=Tier.PROD, schedulerName="yunikorn")
        == "ann"
    )
    old = admitted_manifest(tier=Tier.BATCH, annotations=anns)
    assert webhook.stamped_template("bob", old, tier=Tier.BATCH) == anns
    bobs = webhook.stamped_template("bob", old, tier=Tier.BATCH, cpu="2", annotations=anns)
    assert user_of_pods(webhook, bobs) == "bob"
    assert webhook.stamped_template(JOB_CONTROLLER, tier=Tier.BATCH, annotations=anns) == anns
    assert webhook.stamped_template("ann", tier=Tier.PROD) == {}


def test_a_listed_requester_may_name_the_user_of_a_template(webhook):
    configure(webhook.sources, "", **{"admissionController.accessControl.externalUsers": "airflow"})
    anns = webhook.stamped_template("airflow", tier=Tier.BATCH, annotations=stamp("ann"))
    old = admitted_manifest(tier=Tier.BATCH, annotations=anns)
    assert webhook.stamped_template("airflow", old, tier=Tier.BATCH, annotations=stamp("ann")) == anns
    bobs = webhook.stamped_template("airflow", old, tier=Tier.BATCH, annotations=stamp("bob"))
    assert (user_of_pods(webhook, anns), user_of_pods(webhook, bobs)) == ("ann", "bob")


def test_a_seal_holds_for_one_user_with_their_groups_in_one_namespace(webhook):
    anns = webhook.stamped_template("ann", tier=Tier.BATCH)
    promoted = {USER_INFO: json.dumps({"user": "ann", "groups": ["admins"]})}
    assert user_of_pods(webhook, anns | stamp("boss")) == DEFAULT_ACCOUNT
    assert user_of_pods(webhook, anns | promoted) == DEFAULT_ACCOUNT
    assert user_of_pods(webhook, anns, namespace="other") == "system:serviceaccount:other:default"


def test_a_seal_of_the_first_format_still_holds():
    seals = Seals()
    seals.store.put("key", Secret(data={"v1": bytes(32)}))
    assert seals.holds("v1:31b059a1481ba8afbdff085e93ae8d87", "team", config.User("ann", ("dev",)))


def test_a_production_driver_that_was_created_unseen_cannot_lend_a_name(webhook):
    fields = {"tier": Tier.PROD, "schedulerName": "yunikorn", "serviceAccountName": "spark"}
    seen, unseen = webhook.admit("seen", **fields), make_pod("unseen", annotations=stamp("boss"), **fields)
    for driver, user in ((seen, "ann"), (unseen, SPARK)):
        webhook.sources.state.pods.put(driver.key, driver)
        assert ticket_of(webhook.admit(user=SPARK, owner=f"Pod/{driver.name}")).user.name == user


async def test_a_workload_that_moves_answers_to_the_acl_of_its_new_queue_only(webhook):
    configure(
        webhook.sources, queues_yaml(queue("a", submitacl="ann"), queue("b", submitacl="bob"), submitacl="")
    )
    old = webhook.admit("db-0", labels={"queue": "root.a"}, owner="StatefulSet/db")
    webhook.sources.state.pods.put(old.key, old)
    await webhook.tracker.catch_up()
    assert webhook.admit(user="bob", labels={"queue": "root.b"}, owner="StatefulSet/db").gates == (GATE,)
    with pytest.raises(SubletError, match=r"not in the submitacl of root\.b"):
        webhook.admit(labels={"queue": "root.b"}, owner="StatefulSet/db")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (f"{YUNIKORN}task-groups", "[{", "correct the JSON list"),
        (f"{YUNIKORN}task-groups", '[{"name": "a", "minMember": 0, "minResource": {}}]', "minMember"),
        (
            f"{YUNIKORN}task-groups",
            '[{"name": "a", "minMember": 1, "minResource": {"cpu": "x"}}]',
            "not a quantity",
        ),
        ("batch.koordinator.sh/elasticQuota", "lots", "give a number of cores"),
        ("batch.koordinator.sh/fairshare", "yes", 'use "true" or "false"'),
    ],
)
def test_a_faulty_annotation_is_refused_and_harmless_if_it_got_in(webhook, key, value, message):
    with pytest.raises(SubletError, match=message):
        webhook.admit(annotations={key: value})
    assert ticket_of(make_pod(annotations={key: value}, labels={"queue": "a"})).queue == "a"


async def test_a_resize_may_not_outgrow_the_queue(webhook):
    configure(webhook.sources, queues_yaml(queue("default", max=2)))
    old, fits, too_large = (admitted_manifest(cpu=cpu, schedulerName="yunikorn") for cpu in "123")
    webhook.sources.state.pods.put("default/web", as_pod(old))
    await webhook.tracker.catch_up()
    webhook.queueing.validate(Admission(fits, old, subresource="resize"))
    with pytest.raises(SubletError, match="no room for vcore 2 more"):
        webhook.queueing.validate(Admission(too_large, old, subresource="resize"))

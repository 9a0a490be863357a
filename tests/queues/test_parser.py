import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.model.errors import SubletError
from sublet.queues.config import User
from sublet.queues.parser import parse_config
from sublet.queues.placement import NoQueue, Submission, place
from tests.queues.world import World, queue, queues_yaml
from tests.support.programs import ROOT, SUBLET

EXAMPLE = ROOT / "manifests/examples/queues.yaml"
ANN = User("ann.lee", ("data",))


def limit(*users, cores=1, **fields):
    return {"users": list(users), "maxresources": {"vcore": cores}, **fields}


def test_the_example_is_read_without_a_warning():
    config = parse_config(EXAMPLE.read_bytes())
    assert config.queues["root.batch"].terms.max == {"vcore": 100_000, "memory": 400 * 2**30}
    assert config.queues["root.batch.research"].limits[0].max == {"vcore": 30_000}
    assert config.warnings == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    saved = EXAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    assert parse_config(saved) == parse_config(EXAMPLE.read_text())


def test_root_is_inserted_and_names_ignore_case():
    config = parse_config("partitions: [{queues: [{name: Dev, submitacl: ' data'}, {name: 2024}]}]")
    assert list(config.queues) == ["root", "root.dev", "root.2024"]
    assert place(config, Submission(ANN, "ns", "root.DEV")) == "root.dev"


def test_only_some_properties_are_inherited():
    properties = {"application.sort.policy": "FAIR", "priority.offset": 5, "preemption.policy": "disabled"}
    child = queue("b", properties={"preemption.policy": "default"})
    leaf = World(queue("a", child, properties=properties)).engine.tree.queues["root.a.b"].properties
    assert (leaf.sort_policy, leaf.priority_offset, leaf.preemption_policy) == ("fair", 0, "disabled")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partitions:\n - name: a: b", "line 2"),
        ("", "partitions: there are none"),
        ("partitions: {name: default}", "write a list"),
        (
            queues_yaml(queue("a", maxApplications=1)),
            "queue root.a: unknown key 'maxApplications'; did you mean",
        ),
        (queues_yaml(queue("a.b")), "a queue under root: its name is 'a.b'"),
        (queues_yaml(queue(False)), "put it in quotes"),
        (queues_yaml(queue("a"), queue("A")), "queue root.a: it is listed twice"),
        (
            queues_yaml(queue("a", max={"memory": "1.5Gi"})),
            "queue root.a, resources, max, memory: found '1.5Gi'",
        ),
        (queues_yaml(queue("a", max={"memory": "5m"})), "use a whole number"),
        (queues_yaml(queue("a", max=-1)), "use a whole number"),
        (queues_yaml(queue("a", max="9E")), "too large"),
        (queues_yaml(queue("a", guaranteed=2, max=1)), "its guarantee (vcore 2) exceeds the max (1)"),
        (queues_yaml(queue("a", queue("b", queue("c", max=3)), max=2)), "queue root.a.b.c: its max"),
        (
            queues_yaml(
                queue("a", queue("b", queue("c", guaranteed=2)), queue("d", guaranteed=1), guaranteed=2)
            ),
            "queue root.a: the sum of its children's guarantees (vcore 3)",
        ),
        (queues_yaml(queue("a", queue("b"), maxapplications=2)), "queue root.a.b: its parent limits"),
        ("partitions: [{queues: [{name: root, resources: {max: {vcore: 1}}}]}]", "queue root: its size"),
        (queues_yaml(queue("a", submitacl="a b c")), "queue root.a, submitacl"),
        (queues_yaml(queue("a", limits=[limit("*"), limit("ann")])), "limit 2: user 'ann' comes after '*'"),
        (queues_yaml(queue("a", limits=[limit("ann", "ann")])), "two limits"),
        (queues_yaml(queue("a", limits=[limit()])), "applies to nobody"),
        (queues_yaml(queue("a", limits=[limit("ann", cores=0)])), "not all zero"),
        (queues_yaml(queue("a", limits=[limit(groups=["*"])])), "name a group before it"),
        (queues_yaml(queue("a", max=1, limits=[limit("ann", cores=2)])), "exceeds the queue's max"),
        (queues_yaml(queue("a", limits=[limit("ann", cores=2)]), limits=[limit("*")]), "limit above it"),
        (queues_yaml(placementrules=[{"name": "random"}]), "placement rule 1: its name is 'random'"),
        (queues_yaml(placementrules=[{"name": "fixed", "value": "x"}]), "there is no queue root.x"),
        (
            queues_yaml(placementrules=[{"name": "user", "filter": {"users": ["("]}}]),
            "correct the expression",
        ),
    ],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(SubletError) as raised:
        parse_config(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (queues_yaml(queue("default", max={"cpu": 4})), "write vcore"),
        (queues_yaml(queue("default", max={"batch-cpu": 4000})), "write kubernetes.io/batch-cpu"),
        (queues_yaml(queue("default", max={"memory": 1000})), "this is 1000 bytes"),
        (queues_yaml(queue("default", properties={"application.sort.policy": "lifo"})), "not one of fifo"),
        (queues_yaml(queue("default"), nodesortpolicy="binpacking"), "nodesortpolicy is ignored"),
        (queues_yaml(queue("default"), submitacl=""), "none takes a pod"),
        (queues_yaml(queue("a")), "no max holds a tier pod that names no queue"),
    ],
)
def test_what_would_silently_do_nothing_is_a_warning(text, warning):
    (found,) = parse_config(text).warnings
    assert warning in found


KEYS = (
    "name queues resources max vcore limits users groups parent childtemplate properties filter value create"
)
documents = st.recursive(
    st.sampled_from([None, True, -1, 2, 0.5, "root", "*", "fixed", "user", ""]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
)


@given(st.sampled_from(["queues", "placementrules", "limits", "preemption", "nodesortpolicy"]), documents)
def test_any_document_is_read_or_refused_with_a_message(key, value):
    try:
        config = parse_config(json.dumps({"partitions": [{"queues": [{"name": "root"}], key: value}]}))
    except SubletError as error:
        assert str(error).startswith("queues.yaml: ")
    else:
        assert "root" in config.queues


PROVIDED, BY_NAMESPACE = {"name": "provided"}, {"name": "tag", "value": "namespace", "create": True}
UNDER_TEAMS = {"parent": {"name": "fixed", "value": "teams"}}


@pytest.mark.parametrize(
    ("rules", "named", "path"),
    [
        ([PROVIDED], "root.open", "root.open"),
        ([PROVIDED], "open", "root.open"),
        ([PROVIDED], "root.missing", "root.default"),
        ([PROVIDED], "root.teams", "root.default"),
        ([PROVIDED], "root.closed", "root.default"),
        ([PROVIDED | {"create": True}], "root.open.below", "root.default"),
        ([PROVIDED | {"create": True}], "root.teams.x.y", "root.teams.x.y"),
        ([PROVIDED, BY_NAMESPACE | UNDER_TEAMS], "", "root.teams.shop"),
        ([{"name": "user", "create": True} | UNDER_TEAMS], "root.open", "root.teams.ann_dot_lee"),
        (
            [BY_NAMESPACE | {"parent": {"name": "tag", "value": "namespace.parentqueue"}}],
            "",
            "root.teams.shop",
        ),
        ([PROVIDED | {"filter": {"type": "deny", "groups": ["data"]}}], "root.open", "root.default"),
        ([PROVIDED | {"filter": {"users": ["^ann.*"]}}], "root.open", "root.open"),
        ([PROVIDED | {"filter": {"users": ["ann", "bob"]}}], "root.open", "root.default"),
    ],
)
def test_the_first_rule_that_yields_a_usable_queue_wins(rules, named, path):
    queues = [queue(name, submitacl="*") for name in ("open", "default")]
    queues += [queue("closed", submitacl="bob admins"), queue("teams", parent=True, adminacl=" data")]
    config = parse_config(queues_yaml(*queues, submitacl="", placementrules=rules))
    assert place(config, Submission(ANN, "shop", named, "root.teams")) == path


def test_a_pod_that_no_queue_takes_is_told_why():
    config = parse_config(queues_yaml(queue("closed", submitacl="bob"), submitacl=""))
    with pytest.raises(NoQueue, match=r"user 'ann\.lee' is not in the submitacl of root\.closed"):
        place(config, Submission(ANN, "shop", "root.closed"))


def test_the_command_checks_a_file_with_no_cluster():
    def check(path, stdin=""):
        return subprocess.run(
            [*SUBLET, "queues", "--check", path], input=stdin, capture_output=True, text=True
        )

    good, bad = check(EXAMPLE), check("-", queues_yaml(queue("a", guaranteed=2, max=1)))
    assert (good.returncode, bad.returncode) == (0, 2)
    assert "│  └─ research" in good.stdout
    assert "queue root.a: its guarantee" in bad.stderr


def test_a_manifest_of_another_kind_is_named_as_the_fault():
    with pytest.raises(SubletError, match="its kind is 'configmap'; give a ConfigMap"):
        parse_config("{apiVersion: v1, kind: configmap, data: {}}")

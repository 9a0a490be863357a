import json
import subprocess

import pytest
import yaml

from sublet.model.tiers import BATCH_CPU, MID_CPU, Tier
from tests.support.builders import deployment_manifest, pod_manifest
from tests.support.programs import ROOT, SUBLET
from tests.support.reviews import limit_range_manifest

EXAMPLES = ROOT / "manifests/examples"


def preview(*arguments, stdin=""):
    return subprocess.run([*SUBLET, "preview", *arguments], input=stdin, capture_output=True, text=True)


def test_the_diff_shows_what_changes():
    done = preview(EXAMPLES / "mid-service.yaml", "-", stdin=json.dumps(pod_manifest("plain")))
    assert done.returncode == 0
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"- cpu: 500m", f"+ {MID_CPU}: '500'", "Pod default/plain: unchanged"} <= set(lines)


def test_profiles_and_namespaces_in_the_file_apply():
    *_, cron_job = json.loads(preview(EXAMPLES / "profile.yaml", "-o", "json").stdout)["items"]
    spec = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert spec["containers"][0]["resources"]["requests"][BATCH_CPU] == "100"


def test_a_list_is_opened_and_its_limit_range_fills_in_first():
    pod = pod_manifest(tier=Tier.MID, cpu=None)
    items = [deployment_manifest(pod), limit_range_manifest(defaultRequest={"cpu": "300m"})]
    done = preview("-", "-o", "json", stdin=yaml.dump({"kind": "List", "items": items}))
    (container,) = json.loads(done.stdout)["items"][0]["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"][MID_CPU] == "300"


def test_a_refusal_exits_1_and_the_rest_is_still_shown():
    done = preview(
        "-", stdin=yaml.dump_all([pod_manifest("bad", qos="be"), pod_manifest("good", tier=Tier.MID)])
    )
    assert done.returncode == 1
    assert "Pod default/bad: refused" in done.stderr
    assert "+++ Pod default/good" in done.stdout


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no objects"),
        ("just words", "needs a `kind`"),
        ("kind: deployment", "write Deployment"),
        ("kind: Deployment.", "write Deployment"),
        ("spec:\n\treplicas: 1", "not tabs"),
        ("kind: Deployment\nspec: {}", "has no spec.template.spec.containers"),
        ("kind: Pod\nmetadata: {labels: {a: true}}", "put it in quotes"),
    ],
)
def test_a_bad_file_gets_advice(text, advice):
    done = preview("-", stdin=text)
    assert done.returncode == 2
    assert advice in done.stderr


def test_other_objects_come_back_as_kubernetes_would_read_them():
    done = preview("-", "-o", "json", stdin="kind: AllowList\nspec: {9000: a, on: b, at: 12:30}")
    spec = {"9000": "a", "on": "b", "at": "12:30"}
    assert json.loads(done.stdout)["items"] == [{"kind": "AllowList", "spec": spec}]


def test_a_name_that_the_locale_cannot_spell_is_still_shown(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert "Pod default/?: unchanged" in preview("-", stdin=json.dumps(pod_manifest("店"))).stdout


def test_an_operators_kind_of_the_same_name_is_passed_over():
    done = preview("-", stdin="apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec: {tasks: []}")
    assert (done.returncode, done.stdout) == (0, "Nothing here makes pods.\n")

import json
import subprocess

import pytest
from msgspec.structs import replace

from app.plan_flags import goals_of
from sublet.model.errors import SubletError
from tests.planner.tracing import as_jaeger, shop_application, shop_spans
from tests.support.programs import SUBLET

HOSTILE = '<script>alert(1)</script> [red]"$x'


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    file = tmp_path_factory.mktemp("traces") / "shop.json"
    spans = [replace(each, operation=HOSTILE) if each.operation == "buy" else each for each in shop_spans()]
    file.write_text(as_jaeger(spans))
    return lambda *flags: subprocess.run([*SUBLET, "plan", file, *flags], capture_output=True, text=True)


def test_without_an_objective_it_lists_the_request_types(plan):
    listed = {each["name"]: each for each in json.loads(plan("-o", "json").stdout)["requestTypes"]}
    assert listed.keys() == {"browse", HOSTILE}
    assert listed["browse"]["peakRate"] == pytest.approx(400, rel=0.1)
    assert listed["browse"]["tailMs"] > listed["browse"]["medianMs"] > 10


def test_it_prints_a_plan_and_writes_the_page_and_the_proxy(plan, tmp_path):
    objectives = "--slo", "Browse = 60ms", "--slo", f"{HOSTILE}=0.3s", "--rate", f"{HOSTILE}=1500/s"
    files = "--html", tmp_path / "plan.html", "--haproxy", tmp_path / "proxies"
    done = plan(*objectives, *files, "--priority", "store", "--min-replicas", "3", "--min-replicas", "ads=7")
    assert done.returncode == 0, done.stderr
    replicas = {line.split()[0]: int(line.split()[1]) for line in done.stdout.splitlines()[1:6]}
    assert (replicas["ads"], min(replicas.values())) == (7, 3)
    assert "store: serves browse (baggage sublet.request-type=browse), then <script>" in done.stdout
    page = (tmp_path / "plan.html").read_text()
    assert (page.count('aria-label="Call graph"'), page.count("<figure")) == (2, 5)
    assert "<script>" not in page + (tmp_path / "proxies/store.cfg").read_text()


def test_an_objective_that_cannot_be_met_exits_with_its_floor(plan):
    done = plan("--slo", "browse=5ms", "-o", "json")
    (request,) = json.loads(done.stdout)["requests"]
    assert (done.returncode, request["floorSetBy"]) == (1, "store")
    assert f"the floor is {request['floorMs']:.1f} ms, set by store" in done.stderr


def test_the_page_is_never_written_over_the_traces(tmp_path):
    (file := tmp_path / "shop.json").write_text(traces := as_jaeger(shop_spans()))
    command = [*SUBLET, "plan", file, "--slo", "browse=60ms", "--html", file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, file.read_text() == traces) == (2, True)


def test_a_service_without_a_jaeger_is_refused_rather_than_ignored(plan):
    done = plan("--service", "front")
    assert done.returncode == 2
    assert "add --jaeger" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"slos": ["brows=1s"]}, "the closest they have: 'browse'"),
        ({"slos": ["browse=120"]}, "give a unit"),
        ({"slos": ["120ms"]}, "does not say what for"),
        ({"slos": ["browse=1s", "Browse=2s"]}, "twice for 'browse'"),
        ({"rates": ["browse=nan"]}, "not a number of requests"),
        ({"most": ["0"]}, "not a whole number from 1"),
        ({"fewest": ["5"], "most": ["ads=2"]}, "above --max-replicas for 'ads'"),
    ],
)
def test_a_wrong_flag_gets_the_remedy(flags, message):
    given = dict.fromkeys(("slos", "rates", "fewest", "most", "priority")) | flags
    with pytest.raises(SubletError, match=message):
        goals_of(shop_application(), **given)

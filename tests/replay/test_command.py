import csv
import json
import os
import pty
import re
import subprocess

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from sublet.capacity.replay.generated import generated_table
from sublet.model.durations import DAY
from tests.support.programs import ROOT, SUBLET, program

ODD_NODE = '=1+1,"<img src=x>'


def sublet_replay(*arguments):
    return subprocess.run([*SUBLET, "replay", *map(str, arguments)], capture_output=True, text=True, cwd=ROOT)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    done = sublet_replay("examples/usage.parquet", "-o", "json", "--forecasts", directory / "forecasts.csv")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout), rows_of(directory / "forecasts.csv")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    table, path = generated_table(5, days=1), tmp_path_factory.mktemp("small") / "usage.csv"
    pyarrow.csv.write_csv(table.append_column("node", pa.array([ODD_NODE] * table.num_rows)), path)
    return path


def test_on_the_sample_the_default_keeps_its_promise_and_still_reclaims(sample):
    summary, _ = sample
    ours, *others = summary["methods"]
    assert [each["method"] for each in others] == [
        "podProfile",
        "nodeResource",
        "koordinator (re-implemented)",
    ]
    assert max(ours["violationsPercent"].values()) <= 1.2
    assert ours["churnPercentPerHour"]["cpu"] <= 1
    assert ours["reclaimedPercent"]["cpu"] > 40
    assert (ours["evictions"], ours["midCoreHours"] > 10_000) == (0, True)


def test_the_forecasts_file_is_what_was_scored(sample):
    summary, forecasts = sample
    assert list(forecasts[0]) == ["node", "time_s", "cpu_peak_cores", "memory_peak_bytes"]
    scored = [row for row in forecasts if int(row["time_s"]) >= summary["warmUpSeconds"]]
    cores = sum(float(row["cpu_peak_cores"]) for row in scored) / len(scored) * summary["nodes"]
    reclaimed = summary["methods"][0]["reclaimed"]["cpuCores"]
    assert summary["requested"]["cpuCores"] - cores == pytest.approx(reclaimed, rel=0.001)


def test_no_forecast_depends_on_a_later_sample(tmp_path):
    """Pods come and go and lack requests; then the future is cut off."""
    table = generated_table(30, days=3).drop_columns("memory_request_bytes")
    phase = pc.utf8_length(table["workload"]).to_numpy() * 20_000 + table["time_s"].to_numpy()
    table = table.filter(phase % 100_000 < 80_000)
    forecasts = []
    for end in (3 * DAY, 2 * DAY):
        pq.write_table(table.filter(pc.field("time_s") < end), tmp_path / "usage.parquet")
        sublet_replay(
            tmp_path / "usage.parquet", "--forecasts", tmp_path / "forecasts.csv"
        ).check_returncode()
        forecasts.append([row for row in rows_of(tmp_path / "forecasts.csv") if int(row["time_s"]) < 2 * DAY])
    assert forecasts[0] == forecasts[1]
    assert len(forecasts[0]) > 1000


def test_the_table_and_the_report_in_a_browser(small, tmp_path):
    done = sublet_replay(small, "--html", tmp_path / "report.html", "--forecasts", tmp_path / "forecasts.csv")
    printed = next(line for line in done.stdout.splitlines() if line.startswith("calibrated"))
    assert rows_of(tmp_path / "forecasts.csv")[0]["node"] == "'" + ODD_NODE
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto((tmp_path / "report.html").as_uri(), timeout=120_000)
        assert page.locator(".chosen td").all_inner_texts() == re.split(r"\s{3,}", printed)
        assert page.locator("figcaption").last.inner_text() == f"{ODD_NODE} cores"
        widths = page.locator("path.line").evaluate_all("paths => paths.map(path => path.getBBox().width)")
        assert len(widths) > 20
        assert min(widths) > 400
        assert loaded == [page.url]


def test_a_terminal_shows_progress(small):
    ours, theirs = pty.openpty()
    command, environment = [*SUBLET, "replay", small], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, cwd=ROOT, env=environment
    ) as child:
        os.close(theirs)
        shown = b""
        while b"100%" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert (b"Replaying" in shown, child.returncode) == (True, 0)


def test_a_recording_shorter_than_the_horizon_claims_no_violation_rate(small):
    assert re.search(r"calibrated .* n/a / n/a", sublet_replay(small, "--horizon", "1d").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one of"),
        (["nowhere.csv"], "no such file"),
        (["FILE", "--risk", "5"], "--risk"),
        (["FILE", "--horizon", "6"], "duration"),
        (["FILE", "--horizon", "2m"], "longer --horizon"),
        (["FILE", "--node-memory", "256"], "give a unit"),
        (["FILE", "--forecasts", "FILE"], "would be overwritten"),
        (["FILE", "--html", "no/such/directory.html"], "directory that exists"),
        (["--prometheus", "prometheus:9090"], "not a URL"),
    ],
)
def test_mistakes_are_named(small, arguments, message):
    done = sublet_replay(*(small if each == "FILE" else each for each in arguments))
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)

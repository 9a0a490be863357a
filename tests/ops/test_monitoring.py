"""The shipped queries, on a real Prometheus that scrapes a real service and a real agent."""

import json
import re
import time

import httpx
import pytest
import yaml

from sublet.model.tiers import Tier
from tests.ops.stage import Stage
from tests.support.builders import pod_manifest
from tests.support.hosts import GIB
from tests.support.programs import ROOT
from tests.support.prometheus import running_prometheus
from tests.support.waiting import wait_until

FOLDER = ROOT / "manifests/monitoring"
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
PANELS = [
    target["expr"].replace("$__rate_interval", "1m")
    for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]
SELECTOR = re.compile(r"\b(?:sublet_\w+|cpu_avail)(?:\{.*?\})?")
BE, LS = {"koordinator_qos_class": "BE"}, {"koordinator_qos_class": "LS"}
# For each alert, series that should set it off: (name, labels, value, growth a minute).
TROUBLES = {
    "SubletHasNoLeader": [("sublet_leader", {}, 0, 0)],
    "SubletIsSlow": [
        ("sublet_request_seconds_bucket", {"le": le}, 0, n)
        for le, n in (("0.1", 9), ("1.0", 10), ("+Inf", 10))
    ],
    "SubletCertificateExpiring": [("sublet_certificate_expiry_timestamp_seconds", {}, time.time(), 0)],
    "SubletConfigurationInvalid": [("sublet_queue_config_valid", {}, 0, 0)],
    "SubletForecastOutgrown": [
        (f"sublet_forecast_{name}", {}, value, 0)
        for name, value in (("risk_seen", 0.04), ("risk_chosen", 0.01), ("windows", 900))
    ],
    "SubletNodesUnguarded": [("sublet_nodes", {"standing": "NodeReportStale"}, 1, 0)],
    "SubletAgentHasProblems": [("sublet_agent_problems", {}, 1, 0)],
    "SubletLSThrottled": [("sublet_pod_cpu_throttled_ratio", LS, 0.06, 0)],
    "SubletLSWaiting": [
        ("sublet_agent_ls_waiting_ratio", {}, 0.2, 0),
        ("sublet_agent_cpu_usage_cores", BE, 1, 0),
    ],
    "SubletBEStarved": [("cpu_avail", BE, 0.02, 0), ("sublet_pod_cpu_request_ratio", BE, 0.02, 0)],
    "SubletEvictingOften": [("sublet_agent_evictions_total", {}, 0, 0.5)],
    "SubletValuesOverwritten": [("sublet_agent_drift_repairs_total", {}, 0, 6)],
}


@pytest.fixture(scope="module")
def prometheus(cluster, tmp_path_factory):
    """After a repair and an eviction, since a labelled counter has no series before it has counted."""
    stage = Stage(cluster, tmp_path_factory.mktemp("host"))
    stage.run(pod_manifest("web"))
    etl = stage.run(pod_manifest("etl", tier=Tier.BATCH, limits={"cpu": "2"}))
    hog = stage.run(pod_manifest("hog", tier=Tier.BATCH))
    wait_until(lambda: stage.quota(etl) == "200000 100000")
    stage.host.write(stage.host.cgroup(etl, "app"), "cpu.max", "max 100000")
    stage.host.write(stage.host.cgroup(hog), "memory.current", 10 * GIB)
    stage.host.use_memory(13.5 * GIB)
    stage.wait_for_eviction()

    shipped = yaml.safe_load((FOLDER / "scrape.yaml").read_text())["scrape_configs"]
    ports = {"sublet": cluster.service.tls_port, "sublet-agent": stage.agent.port}
    jobs = [
        {key: value for key, value in job.items() if key not in ("kubernetes_sd_configs", "relabel_configs")}
        | {"scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{ports[job['job_name']]}"]}]}
        for job in shipped
    ]
    config = {"scrape_configs": jobs, "rule_files": [str(FOLDER / "alerts.yaml")]}
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), config) as server:
        wait_until(lambda: len(query(server, "up == 1")) == 2, "both scrapes")
        yield server


def query(server, expression, **at):
    answer = httpx.get(
        f"{server.url}/api/v1/query", params={"query": expression, **at}, timeout=30, trust_env=False
    ).json()
    assert answer["status"] == "success", answer
    return answer["data"]["result"]


def test_every_panel_has_data_and_every_selector_selects(prometheus):
    selectors = {found for text in (*ALERTS.values(), *PANELS) for found in SELECTOR.findall(text)}
    selectors.remove("sublet_agent_be_limit_cores")  # only while BE pods are suppressed
    assert '"sublet_agent_be_limit_cores"' in (ROOT / "agent/reporting/metrics.py").read_text()
    for expression in (*selectors, *PANELS):
        wait_until(lambda expression=expression: query(prometheus, expression), expression)


def test_no_alert_fires_on_a_healthy_cluster_and_each_fires_on_its_trouble(prometheus):
    assert TROUBLES.keys() == ALERTS.keys()
    wait_until(lambda: not any(query(prometheus, expression) for expression in ALERTS.values()))
    then = int(time.time()) - 86400
    prometheus.write(
        [
            (
                {"__name__": name, "instance": "troubled", **labels},
                [(then - 60 * (60 - minute), value + growth * minute) for minute in range(61)],
            )
            for series in TROUBLES.values()
            for name, labels, value, growth in series
        ]
    )
    assert [name for name, expression in ALERTS.items() if not query(prometheus, expression, time=then)] == []


def test_a_be_pod_that_is_only_idle_is_not_called_starved(tmp_path):
    then, series = int(time.time()) - 86400, []
    for pod, waiting, throttled in (("idle", 0, 0), ("outweighed", 0.9, 0), ("suppressed", 0, 0.9)):
        gauges = {"cpu_avail": 0.02, "sublet_pod_cpu_request_ratio": 0.02}
        gauges |= {"sublet_pod_cpu_pressure_ratio": waiting, "sublet_pod_cpu_throttled_ratio": throttled}
        series += [({"__name__": name, "pod": pod, **BE}, [(then, value)]) for name, value in gauges.items()]
    with running_prometheus(tmp_path) as server:
        server.write(series)
        firing = query(server, ALERTS["SubletBEStarved"], time=then + 1)
    assert {each["metric"]["pod"] for each in firing} == {"outweighed", "suppressed"}


def test_the_autoscalers_are_valid_and_the_adapter_would_find_their_metrics(cluster, prometheus):
    cluster.kubectl("apply", "--dry-run=server", "-k", FOLDER)
    cluster.kubectl("apply", "--dry-run=server", "-f", FOLDER / "autoscalers.yaml")
    (rule,) = yaml.safe_load((FOLDER / "adapter-rules.yaml").read_text())["rules"]
    served = {series["metric"]["__name__"] for series in query(prometheus, rule["seriesQuery"])}
    values = {}
    for autoscaler in yaml.safe_load_all((FOLDER / "autoscalers.yaml").read_text()):
        name = autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
        assert name in served
        filled = {"Series": name, "GroupBy": "pod", "LabelMatchers": 'namespace="default",pod=~"etl"'}
        (series,) = query(
            prometheus, re.sub(r"<<\.(\w+)>>", lambda key, f=filled: f[key[1]], rule["metricsQuery"])
        )
        values[name] = float(series["value"][1])
    assert values == {"cpu_avail": 2, "sublet_pod_cpu_request_ratio": 0}


def test_the_manual_names_only_metrics_that_exist(prometheus):
    metadata = httpx.get(f"{prometheus.url}/api/v1/metadata", timeout=30, trust_env=False).json()["data"]
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("operating", "troubleshooting"))
    named = set(re.findall(r"\bsublet_[a-z_]+", manual))
    assert len(named) > 10
    assert named - metadata.keys() - {f"{name}_total" for name in metadata} <= {"sublet_agent_be_limit_cores"}

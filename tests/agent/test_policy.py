"""Reading `slo-controller-config`, and the report's stored form."""

import re
from pathlib import Path

import msgspec
import pytest

from sublet.capacity.inputs import Report
from sublet.model.errors import SubletError
from sublet.model.policy.burst import BURST
from sublet.model.policy.qos import QOS
from sublet.model.policy.sections import LivePolicy
from sublet.model.policy.thresholds import THRESHOLDS, Thresholds
from sublet.model.report import NodeReport, ThrottleCause, Usage
from tests.support.programs import ROOT

POOLS = """
clusterStrategy:
  memoryEvictThresholdPercent: 75
  podAnnotations: {maxIdlePercent: 10}
nodeStrategies:
  - name: careful
    nodeSelector: {matchExpressions: [{key: pool, operator: In, values: [db, cache]}]}
    cpuSuppressThresholdPercent: 50
    podAnnotations: {enable: false}
  - nodeSelector: {matchLabels: {pool: db}}
    cpuSuppressThresholdPercent: 90
"""


@pytest.mark.parametrize("text", [POOLS, "\ufeff" + POOLS.replace("\n", "\r\n"), POOLS.replace("75", '"75"')])
def test_the_first_matching_override_is_merged_field_by_field(text):
    scoped = THRESHOLDS.parse(text)
    db = scoped.for_node({"pool": "db"})
    assert (db.cpu_suppress_threshold_percent, db.memory_evict_threshold_percent) == (50, 75)
    assert (db.pod_annotations.enable, db.pod_annotations.max_idle_percent) == (False, 10)
    assert scoped.for_node({"pool": "web"}).cpu_suppress_threshold_percent is None


def test_koordinators_configuration_applies_and_names_what_has_no_effect():
    scoped = QOS.parse(
        '{"clusterStrategy": {"beClass": {"cpuQOS": {"enable": true}, "blkioQOS": {}}, "lsClass": null}}'
    )
    assert (scoped.cluster.be_class.cpu.enable, scoped.cluster.be_class.cpu.group_identity) == (True, -1)
    assert scoped.ignored == ("blkioQOS",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line"),
        ("[]", "must be a mapping"),
        ("enable: true", "settings go under `clusterStrategy`"),
        ("clusterStrategy: {1: 2}", "unknown field `1`"),
        ("clusterStrategy: {cpuSupressPolicy: cpuset}", "did you mean `cpuSuppressPolicy`"),
        ("clusterStrategy: {cpuSuppressPolicy: CFSQuota}", "did you mean `cfsQuota`"),
        (
            "clusterStrategy: {memoryEvictThresholdPercent: 0.8}",
            ">= 1.0 - at `$.memoryEvictThresholdPercent`",
        ),
        ("clusterStrategy: {memoryEvictThresholdPercent: .nan}", "memoryEvictThresholdPercent"),
        ("clusterStrategy: {memoryEvictLowerPercent: 85}", "(85) is above memoryEvictThresholdPercent (80)"),
        ("clusterStrategy: {cpuSuppressThresholdPercent: 90, cpuEvictThresholdPercent: 70}", "(90) is above"),
        ("nodeStrategies: [{nodeSelector: {pool: db}}]", "needs a nodeSelector with matchLabels"),
        ("nodeStrategies: [{nodeSelector: {}, memoryEvictCriticalPercent: 50}]", "nodeStrategies[0]: memory"),
        ("[" * 5000, "nest"),
    ],
)
def test_a_bad_policy_is_explained_and_the_last_good_one_stays(text, message):
    policy = LivePolicy(THRESHOLDS)
    policy.update({THRESHOLDS.key: POOLS})
    policy.update({THRESHOLDS.key: text})
    assert message in policy.problem
    assert policy.for_node({}).memory_evict_threshold_percent == 75
    policy.update({})
    assert (policy.problem, policy.for_node({})) == (None, Thresholds())


@pytest.mark.parametrize("section", [THRESHOLDS, QOS, BURST], ids=lambda section: section.key)
def test_every_field_is_documented(section):
    documented = set(re.findall(r"\w+", (ROOT / "docs/agent-policy.md").read_text()))
    fields = {
        name
        for each in msgspec.json.schema(section.type)["$defs"].values()
        for name in each.get("properties", ())
    }
    assert (fields | section.ignored) - documented == set()


def test_a_report_of_v1alpha1_is_read():
    content = (Path(__file__).parent / "fixtures/report-v1alpha1.json").read_bytes()
    status = msgspec.json.decode(content, type=NodeReport).status
    assert status.usage.total == Usage(500, 1024)
    assert status.pods[0].throttle_cause is ThrottleCause.SUPPRESSED
    damaged = msgspec.json.decode(content.replace(b'"pods": "[', b'"pods": "'), type=NodeReport)
    with pytest.raises(SubletError, match="cannot be read"):
        Report.of("node", damaged.status)

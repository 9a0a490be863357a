import pytest
from msgspec.structs import replace

from sublet.capacity.inputs import Inputs
from sublet.capacity.reservation import RESERVATION_ANNOTATION, reserved_on
from sublet.model.objects import ConfigMap
from sublet.model.policy.colocation import COLOCATION, STRATEGY_ANNOTATION, for_node, resolve
from sublet.model.policy.sections import PolicyError
from tests.support.builders import make_node, make_state

POOLED = """
cpuReclaimThresholdPercent: 60
memoryReclaimThresholdPercent: 65
midUnallocatedPercent: 10
metricAggregatePolicy: {durations: [5m]}
nodeConfigs:
- {nodeSelector: {matchLabels: {pool: big}}, cpuReclaimThresholdPercent: 70, risk: 0.05, enable: true}
"""


def node_with(annotations=None, **labels):
    return replace(make_node(labels=labels), annotations=annotations or {})


def test_labels_beat_annotations_which_beat_pools_which_beat_the_cluster():
    strategy = {
        STRATEGY_ANNOTATION: '{"cpuReclaimThresholdPercent": 80, "memoryReclaimThresholdPercent": 50}'
    }
    node = node_with(strategy, pool="big", **{"node.koordinator.sh/cpu-reclaim-ratio": "0.9"})
    policy = for_node(COLOCATION.parse(POOLED), node)
    assert (policy.cpu_reclaim_threshold_percent, policy.memory_reclaim_threshold_percent) == (90, 50)
    assert (policy.risk, policy.mid_unallocated_percent) == (0.05, 10)


def test_a_node_cannot_enable_what_the_cluster_has_not():
    node = node_with({STRATEGY_ANNOTATION: '{"enable": true}'}, pool="big")
    assert not for_node(COLOCATION.parse(POOLED + "enable: false"), node).enable


@pytest.mark.parametrize(
    "node",
    [
        node_with({STRATEGY_ANNOTATION: '{"risk": 7'}),
        node_with({STRATEGY_ANNOTATION: '{"risk": 7}'}),
        node_with(**{"node.koordinator.sh/cpu-reclaim-ratio": "most"}),
        node_with(**{"node.koordinator.sh/cpu-reclaim-ratio": "nan"}),
    ],
)
def test_a_bad_node_setting_is_named_and_passed_over(node):
    scoped = COLOCATION.parse(POOLED)
    policy, problem = resolve(scoped, node)
    assert policy == scoped.cluster
    assert "node.koordinator.sh/" in problem


@pytest.mark.parametrize("spelling", ["86400", '"86400"', "24h", "1D", "23h60m"])
def test_durations_are_seconds_or_text(spelling):
    assert COLOCATION.parse(f"profilePeriod: {spelling}").cluster.profile_period_seconds == 86_400


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("profilePeriod: 59s", "from 1m to 30d"),
        ("profilePeriod: 31d", "from 1m to 30d"),
        ("horizon: soon", "give a unit"),
        ("risk: 1", "risk"),
        ("overSubscriptionMethod: podprofile", "did you mean `podProfile`"),
        ("midCpuThresholdPercent: 5", "did you mean `midCPUThresholdPercent`"),
        ("metricReportIntervalSeconds: 600", "would close nodes between two reports"),
    ],
)
def test_a_bad_policy_says_what_to_write(text, advice):
    with pytest.raises(PolicyError, match=advice):
        COLOCATION.parse(text)


@pytest.mark.parametrize("order", [1, -1])
def test_a_replica_that_starts_on_a_bad_policy_takes_the_last_good_one(order):
    inputs = Inputs(make_state())
    for store, text in [(inputs.policy, "risk: high"), (inputs.last_good_policy, "risk: 0.001")][::order]:
        store.put("policy", ConfigMap(data={COLOCATION.key: text}))
    assert inputs.colocation.scoped.cluster.risk == 0.001
    assert "risk" in inputs.colocation.problem


@pytest.mark.parametrize(
    ("annotation", "reserved"),
    [
        ('{"resources": {"cpu": "2", "memory": "1Ki"}}', (2000, 1024, False)),
        (
            '{"resources": {"cpu": "2"}, "reservedCPUs": "0-3,2,8", "applyPolicy": "Default"}',
            (5000, 0, False),
        ),
        ('{"resources": {"cpu": "100m"}}', (500, 0, False)),
        ('{"reservedCPUs": "3-0"}', (500, 0, True)),
        ('{"resources": {"cpu": "two"}}', (500, 0, True)),
    ],
)
def test_the_larger_reservation_counts(annotation, reserved):
    node = node_with({RESERVATION_ANNOTATION: annotation})
    cpu, memory, problem = reserved_on(replace(node, allocatable={**node.allocatable, "cpu": 15_500}))
    assert (cpu, memory, bool(problem)) == reserved

"""`colocation-config`: how production's peak is forecast, how much is offered, and when pods are moved."""

from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, field

from sublet.model.documents import parse_document
from sublet.model.durations import format_duration, parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.nodes import Node
from sublet.model.policy.sections import Percent, PolicyError, Scoped, Section, Settings

STRATEGY_ANNOTATION = "node.koordinator.sh/colocation-strategy"
THRESHOLDS_ANNOTATION = "scheduling.koordinator.sh/usage-thresholds"
_RATIO_LABELS = {
    "node.koordinator.sh/cpu-reclaim-ratio": "cpuReclaimThresholdPercent",
    "node.koordinator.sh/memory-reclaim-ratio": "memoryReclaimThresholdPercent",
    "node.koordinator.sh/mid-static-cpu-reserved-ratio": "midStaticCPUReservedPercent",
    "node.koordinator.sh/mid-static-memory-reserved-ratio": "midStaticMemoryReservedPercent",
}
_DAY = 86_400

OversoldPercent = Annotated[float, Meta(ge=0, le=1000)]
Duration = float | str  # seconds, or text such as `6h`


class Method(StrEnum):
    CALIBRATED = "calibrated"
    POD_PROFILE = "podProfile"
    NODE_RESOURCE = "nodeResource"


class MidMode(StrEnum):
    DYNAMIC = "dynamic"
    UNALLOCATED = "unallocated"  # never oversold: nothing that production has reserved is offered
    STATIC = "static"


class CalculatePolicy(StrEnum):
    """What production is charged before Batch gets the rest."""

    USAGE = "usage"
    MAX_USAGE_REQUEST = "maxUsageRequest"
    REQUEST = "request"


class UsageThresholds(Settings, frozen=True):
    """Percent of the node. These only lower the eviction rule's watermarks; 0 leaves them as they are."""

    cpu: Percent = 0
    memory: Percent = 0


class Rebalance(Settings, frozen=True):
    enable: bool = True
    hot_for: Duration = "5m"
    rest_for: Duration = "30m"
    max_migrating_per_node: Annotated[int, Meta(ge=1, le=1000)] = 2
    max_migrating_per_workload: Annotated[int, Meta(ge=1, le=1000)] = 1

    def __post_init__(self) -> None:
        _require_duration("rebalance.hotFor", self.hot_for, 0, _DAY)
        _require_duration("rebalance.restFor", self.rest_for, 1, 7 * _DAY)

    @property
    def hot_seconds(self) -> float:
        return _seconds(self.hot_for)

    @property
    def rest_seconds(self) -> float:
        return _seconds(self.rest_for)


class ColocationPolicy(Settings, frozen=True):
    enable: bool = True
    metric_report_interval_seconds: Annotated[float, Meta(ge=1, le=3600)] = 60
    metric_aggregate_duration_seconds: Annotated[float, Meta(ge=0, le=3600)] = 300
    degrade_time_minutes: Annotated[float, Meta(gt=0, le=1440)] = 5

    over_subscription_method: Method = Method.CALIBRATED
    risk: Annotated[float, Meta(ge=0.0001, le=0.5)] = 0.01
    horizon: Duration = "6h"
    confidence: Annotated[float, Meta(ge=0.5, lt=1)] = 0.9987
    profile_period: Duration = "1h"

    mid_reclaim_mode: MidMode = MidMode.DYNAMIC
    mid_reclaimable_percent: Percent = 100
    mid_unallocated_percent: Percent = 50
    mid_cpu_threshold_percent: Percent = field(default=100, name="midCPUThresholdPercent")
    mid_memory_threshold_percent: Percent = 100
    mid_static_cpu_reserved_percent: Percent = field(default=0, name="midStaticCPUReservedPercent")
    mid_static_memory_reserved_percent: Percent = 0

    cpu_reclaim_threshold_percent: OversoldPercent = 100
    memory_reclaim_threshold_percent: OversoldPercent = 100
    cpu_calculate_policy: CalculatePolicy = CalculatePolicy.USAGE
    memory_calculate_policy: CalculatePolicy = CalculatePolicy.USAGE
    batch_cpu_threshold_percent: OversoldPercent = field(default=1000, name="batchCPUThresholdPercent")
    batch_memory_threshold_percent: OversoldPercent = 1000
    batch_memory_reserved_percent: Percent = 20

    resource_diff_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.1
    update_time_threshold_seconds: Annotated[float, Meta(ge=0, le=_DAY)] = 300
    settle_seconds: Annotated[float, Meta(ge=1, le=300)] = 5

    usage_thresholds: UsageThresholds = field(default_factory=UsageThresholds)
    rebalance: Rebalance = field(default_factory=Rebalance)

    def __post_init__(self) -> None:
        _require_duration("horizon", self.horizon, 60, _DAY)
        _require_duration("profilePeriod", self.profile_period, 60, 30 * _DAY)
        if self.stale_seconds < 2 * self.metric_report_interval_seconds:
            raise ValueError(
                f"degradeTimeMinutes ({self.degrade_time_minutes:g}) would close nodes between two reports; "
                f"make it twice metricReportIntervalSeconds ({self.metric_report_interval_seconds:g}) or more"
            )

    @property
    def horizon_seconds(self) -> float:
        return _seconds(self.horizon)

    @property
    def profile_period_seconds(self) -> float:
        return _seconds(self.profile_period)

    @property
    def stale_seconds(self) -> float:
        return 60 * self.degrade_time_minutes

    @property
    def window_seconds(self) -> float:
        """The span that an agent sums up at a time for the workloads' profiles. No report skips one."""
        return max(min(self.profile_period_seconds / 4, 300), self.metric_report_interval_seconds)


@lru_cache(maxsize=256)
def _seconds(duration: Duration) -> float:
    is_text = isinstance(duration, str) and not duration.strip().isdecimal()
    return parse_duration(str(duration)) if is_text else float(duration)


def _require_duration(name: str, duration: Duration, shortest: float, longest: float) -> None:
    try:
        seconds = _seconds(duration)
    except SubletError as error:
        raise ValueError(f"{name}: {error}") from error
    if not shortest <= seconds <= longest:
        span = f"{format_duration(shortest)} to {format_duration(longest)}"
        raise ValueError(f"{name} is {duration}; use a duration from {span}")


COLOCATION = Section(
    "colocation-config",
    ColocationPolicy,
    flat=True,
    ignored=frozenset(
        {"metricAggregatePolicy", "metricMemoryCollectPolicy", "prodUsageThresholds", "aggregatedUsage"}
    ),
)


def for_node(scoped: Scoped[ColocationPolicy], node: Node) -> ColocationPolicy:
    """The cluster's settings, then its `nodeConfigs` entry, the node's annotations and the node's labels."""
    return resolve(scoped, node)[0]


def resolve(scoped: Scoped[ColocationPolicy], node: Node) -> tuple[ColocationPolicy, str]:
    """As `for_node`, with what is wrong with the node's own settings; those are then passed over."""
    return _overridden(
        scoped.for_node(node.labels),
        scoped.cluster.enable,
        tuple((key, node.annotations[key]) for key in _OVERRIDING_ANNOTATIONS if key in node.annotations),
        tuple((key, node.labels[key]) for key in _RATIO_LABELS if key in node.labels),
    )


_OVERRIDING_ANNOTATIONS = (STRATEGY_ANNOTATION, THRESHOLDS_ANNOTATION)
_Pairs = tuple[tuple[str, str], ...]


@lru_cache(maxsize=1024)
def _overridden(
    policy: ColocationPolicy, cluster_enabled: bool, annotations: _Pairs, labels: _Pairs
) -> tuple[ColocationPolicy, str]:
    problems = []
    for key, text in (*annotations, *labels):
        try:
            fields = (
                {_RATIO_LABELS[key]: _percent(key, text)}
                if key in _RATIO_LABELS
                else parse_document(text, key)
            )
            policy = COLOCATION.overlay(policy, fields, key)
        except SubletError as error:
            problems.append(str(error))
    if not cluster_enabled:  # a node cannot switch on what the cluster has switched off
        policy = COLOCATION.overlay(policy, {"enable": False}, COLOCATION.key)
    return policy, "; ".join(problems)


def _percent(label: str, ratio: str) -> float:
    try:
        return 100 * float(ratio)
    except ValueError:
        raise PolicyError(f"{label} is {quoted(ratio)}; use a ratio such as 0.6") from None

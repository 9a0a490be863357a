"""`resource-threshold-config`: when BE pods are suppressed, and when tier pods are evicted."""

from enum import StrEnum
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, field

from sublet.model.policy.sections import Percent, PositivePercent, Seconds, Section, Settings

_KOORDINATOR_MARGIN_PERCENT = 2


class SuppressPolicy(StrEnum):
    ADAPTIVE = "adaptive"
    CFS_QUOTA = "cfsQuota"
    CPUSET = "cpuset"


class AnnotationBounds(Settings, frozen=True):
    """How far the `scheduling.koordinator.sh/` annotations of pods may move the node's suppression."""

    enable: bool = True
    min_suppress_threshold_percent: PositivePercent = 50
    min_smooth_factor: Annotated[float, Meta(gt=0, le=1)] = 0.05
    max_protect_seconds: Seconds = 10
    max_idle_percent: Percent = 30


class Thresholds(Settings, frozen=True):
    enable: bool = True

    cpu_suppress_policy: SuppressPolicy | None = None
    cpu_suppress_threshold_percent: PositivePercent | None = None
    cpu_suppress_min_percent: Percent = 0
    cpu_suppress_pod_min_cores: Annotated[float, Meta(ge=0.01, le=1024)] = 0.02
    cpu_suppress_smooth_factor: Annotated[float, Meta(gt=0, le=1)] = 0.3
    cpu_suppress_protect_seconds: Seconds = 0.5
    cpu_suppress_harm_percent: PositivePercent = 10
    pod_annotations: AnnotationBounds = field(default_factory=AnnotationBounds)

    memory_evict_threshold_percent: PositivePercent = 80
    memory_evict_lower_percent: Percent | None = None
    memory_evict_critical_percent: PositivePercent | None = None
    memory_evict_time_window_seconds: Seconds = 2

    ls_cpu_evict_threshold_percent: PositivePercent = 85
    ls_cpu_evict_lower_percent: Percent | None = None
    cpu_evict_threshold_percent: PositivePercent | None = None
    cpu_evict_lower_percent: Percent | None = None
    cpu_evict_time_window_seconds: Seconds = 60
    cpu_evict_be_satisfaction_lower_percent: Percent = field(
        default=20, name="cpuEvictBESatisfactionLowerPercent"
    )
    cpu_evict_be_satisfaction_upper_percent: PositivePercent | None = field(
        default=None, name="cpuEvictBESatisfactionUpperPercent"
    )
    cpu_evict_be_usage_threshold_percent: Percent = field(default=90, name="cpuEvictBEUsageThresholdPercent")

    evict_mid_ls_first: bool = field(default=False, name="evictMidLSFirst")
    evict_max_grace_seconds: Annotated[int, Meta(ge=1, le=3600)] = 30
    evict_cool_down_seconds: Seconds = 120

    def __post_init__(self) -> None:
        _require_order(
            memoryEvictLowerPercent=self.memory_lower_percent,
            memoryEvictThresholdPercent=self.memory_evict_threshold_percent,
            memoryEvictCriticalPercent=self.memory_critical_percent,
        )
        _require_order(
            lsCpuEvictLowerPercent=self.ls_cpu_lower_percent,
            lsCpuEvictThresholdPercent=self.ls_cpu_evict_threshold_percent,
        )
        _require_order(
            cpuEvictBESatisfactionLowerPercent=self.cpu_evict_be_satisfaction_lower_percent,
            cpuEvictBESatisfactionUpperPercent=self.satisfaction_upper_percent,
        )
        _require_order(
            cpuEvictLowerPercent=self.cpu_evict_lower_percent,
            cpuEvictThresholdPercent=self.cpu_evict_threshold_percent,
        )
        # Suppression comes before eviction, or pods would be evicted for CPU that they were allowed.
        _require_order(
            cpuSuppressMinPercent=self.cpu_suppress_min_percent,
            cpuSuppressThresholdPercent=self.cpu_suppress_threshold_percent,
            cpuEvictThresholdPercent=self.cpu_evict_threshold_percent,
        )

    @property
    def memory_lower_percent(self) -> float:
        return _lower(self.memory_evict_lower_percent, self.memory_evict_threshold_percent)

    @property
    def memory_critical_percent(self) -> float:
        return self.memory_evict_critical_percent or (self.memory_evict_threshold_percent + 100) / 2

    @property
    def ls_cpu_lower_percent(self) -> float:
        return _lower(self.ls_cpu_evict_lower_percent, self.ls_cpu_evict_threshold_percent)

    @property
    def cpu_lower_percent(self) -> float | None:
        threshold = self.cpu_evict_threshold_percent
        return None if threshold is None else _lower(self.cpu_evict_lower_percent, threshold)

    @property
    def satisfaction_upper_percent(self) -> float:
        lower = self.cpu_evict_be_satisfaction_lower_percent
        return self.cpu_evict_be_satisfaction_upper_percent or min(2 * lower, 100)


def _lower(given: float | None, threshold: float) -> float:
    return max(threshold - _KOORDINATOR_MARGIN_PERCENT, 0) if given is None else given


def _require_order(**ascending: float | None) -> None:
    given = [(name, value) for name, value in ascending.items() if value is not None]
    for (low_name, low), (high_name, high) in pairwise(given):
        if low > high:
            raise ValueError(f"{low_name} ({low:g}) is above {high_name} ({high:g}); lower it, or raise that")


THRESHOLDS = Section(
    "resource-threshold-config",
    Thresholds,
    ignored=frozenset(
        {
            "cpuEvictPolicy",
            "cpuAllocatableEvictThresholdPercent",
            "cpuAllocatableEvictLowerPercent",
            "memoryAllocatableEvictThresholdPercent",
            "memoryAllocatableEvictLowerPercent",
            "evictEnabledPriorityThreshold",
            "allocatableEvictPriorityThreshold",
        }
    ),
)

"""`cpu-burst-config`: how far LS pods may run past their CPU limit."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from sublet.model.policy.sections import PositivePercent, Section, Settings


class BurstMode(StrEnum):
    NONE = "none"
    KERNEL = "cpuBurstOnly"
    QUOTA = "cfsQuotaBurstOnly"
    BOTH = "auto"


class BurstPolicy(Settings, frozen=True):
    policy: BurstMode = BurstMode.NONE
    cpu_burst_percent: Annotated[float, Meta(ge=0, le=10_000)] = 100
    cfs_quota_burst_percent: Annotated[float, Meta(ge=100, le=10_000)] = 300
    share_pool_threshold_percent: PositivePercent = 50
    pod_annotations: bool = False  # whether `koordinator.sh/cpuBurst` may choose a pod's `policy`


BURST = Section("cpu-burst-config", BurstPolicy, ignored=frozenset({"cfsQuotaBurstPeriodSeconds"}))

"""`resource-qos-config`: what the kernel is told about the pods of each QoS class."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sublet.model.policy.sections import Percent, PositivePercent, Section, Settings
from sublet.model.tiers import QoS


class CpuQoS(Settings, frozen=True):
    enable: bool = False
    group_identity: Annotated[int, Meta(ge=-1, le=2)] = 2
    sched_idle: Literal[0, 1] = 0


class MemoryQoS(Settings, frozen=True):
    enable: bool = True
    min_limit_percent: Percent = 0
    low_limit_percent: Percent = 100
    throttling_percent: Percent = 0
    wmark_ratio: Annotated[int, Meta(ge=0, le=100)] = 95
    wmark_scale_permill: Annotated[int, Meta(ge=1, le=1000)] = 20
    wmark_min_adj: Annotated[int, Meta(ge=-25, le=50)] = -25


class ResctrlQoS(Settings, frozen=True):
    enable: bool = False
    cat_range_start_percent: Percent = 0
    cat_range_end_percent: PositivePercent = 100
    mba_percent: PositivePercent = 100

    def __post_init__(self) -> None:
        if self.cat_range_start_percent >= self.cat_range_end_percent:
            raise ValueError("catRangeStartPercent must be below catRangeEndPercent")


class ClassQoS(Settings, frozen=True):
    cpu: CpuQoS = field(default=CpuQoS(), name="cpuQOS")
    memory: MemoryQoS = field(default=MemoryQoS(), name="memoryQOS")
    resctrl: ResctrlQoS = field(default=ResctrlQoS(), name="resctrlQOS")


class Switches(Settings, frozen=True):
    cpu_policy: Literal["groupIdentity", "coreSched"] = "groupIdentity"
    tier_limits: bool = True
    oom_bias: bool = True
    cpu_pinning: bool = True


class QoSPolicy(Settings, frozen=True):
    policies: Switches = Switches()
    lsr_class: ClassQoS = ClassQoS()
    ls_class: ClassQoS = ClassQoS()
    be_class: ClassQoS = ClassQoS(
        CpuQoS(group_identity=-1),
        MemoryQoS(low_limit_percent=0, wmark_min_adj=50),
        ResctrlQoS(cat_range_end_percent=30),
    )

    def __post_init__(self) -> None:
        if self.ls_class.cpu.sched_idle or self.lsr_class.cpu.sched_idle:
            raise ValueError("schedIdle would starve production; set it in beClass only")

    @property
    def classes(self) -> tuple[ClassQoS, ...]:
        return self.lsr_class, self.ls_class, self.be_class

    def of(self, qos: QoS) -> ClassQoS:
        if qos is QoS.BE:
            return self.be_class
        return self.lsr_class if qos in (QoS.LSE, QoS.LSR) else self.ls_class


QOS = Section(
    "resource-qos-config",
    QoSPolicy,
    ignored=frozenset(
        {
            "systemClass",
            "cgroupRoot",
            "blkioQOS",
            "networkQOS",
            "netQOSPolicy",
            "coreExpeller",
            "priorityEnable",
            "priority",
            "oomKillGroup",
        }
    ),
)

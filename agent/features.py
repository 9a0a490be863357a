"""Which of the agent's features are active here, and why the others are not."""

from collections.abc import Mapping
from enum import StrEnum

from agent.kernel.knobs import Knob
from sublet.model.policy.burst import BurstMode, BurstPolicy
from sublet.model.policy.qos import QoSPolicy
from sublet.model.policy.thresholds import Thresholds
from sublet.model.report import FeatureStatus, Support


class Feature(StrEnum):
    TIER_CPU = "tierCPU"
    TIER_MEMORY = "tierMemory"
    OOM_BIAS = "oomBias"
    MEMORY_QOS = "memoryQoS"
    ASYNC_RECLAIM = "asyncReclaim"
    CPU_BURST = "cpuBurst"
    QUOTA_BURST = "quotaBurst"
    CPU_PINNING = "cpuPinning"
    GROUP_IDENTITY = "groupIdentity"
    CORE_SCHEDULING = "coreScheduling"
    CPU_IDLE = "cpuIdle"
    RESCTRL = "resctrl"
    SUPPRESSION = "cpuSuppression"
    EVICTION = "eviction"


def feature_statuses(
    qos: QoSPolicy,
    burst: BurstPolicy,
    thresholds: Thresholds,
    obstacles: Mapping[Knob, str | None],
    restore_cause: str | None,
) -> dict[Feature, FeatureStatus]:
    def status(knob: Knob | None, wanted: bool, setting: str) -> FeatureStatus:
        if knob and (obstacle := obstacles[knob]):
            return FeatureStatus(Support.UNSUPPORTED, obstacle)
        if restore_cause or not wanted:
            return FeatureStatus(Support.OFF, restore_cause or f"by policy: see {setting}")
        return FeatureStatus(Support.ACTIVE)

    def bursts(mode: BurstMode) -> bool:
        return burst.pod_annotations or burst.policy in (mode, BurstMode.BOTH)

    switches, be_cpu = qos.policies, qos.be_class.cpu
    memory = any(each.memory.enable for each in qos.classes)
    identity = switches.cpu_policy == "groupIdentity" and any(each.cpu.enable for each in qos.classes)
    cookies = switches.cpu_policy == "coreSched" and be_cpu.enable
    resctrl = any(each.resctrl.enable for each in qos.classes)
    return {
        Feature.TIER_CPU: status(Knob.QUOTA, switches.tier_limits, "policies.tierLimits"),
        Feature.TIER_MEMORY: status(Knob.MEMORY_MAX, switches.tier_limits, "policies.tierLimits"),
        Feature.OOM_BIAS: status(Knob.OOM_SCORE, switches.oom_bias, "policies.oomBias"),
        Feature.MEMORY_QOS: status(Knob.MEMORY_LOW, memory, "memoryQOS.enable"),
        Feature.ASYNC_RECLAIM: status(Knob.RECLAIM_RATIO, memory, "memoryQOS.enable"),
        Feature.CPU_BURST: status(Knob.BURST, bursts(BurstMode.KERNEL), "cpu-burst-config"),
        Feature.QUOTA_BURST: status(Knob.QUOTA, bursts(BurstMode.QUOTA), "cpu-burst-config"),
        Feature.CPU_PINNING: status(Knob.CPUSET, switches.cpu_pinning, "policies.cpuPinning"),
        Feature.GROUP_IDENTITY: status(Knob.GROUP_IDENTITY, identity, "cpuQOS.enable"),
        Feature.CORE_SCHEDULING: status(Knob.CORE_COOKIE, cookies, "policies.cpuPolicy"),
        Feature.CPU_IDLE: status(Knob.IDLE, be_cpu.enable and be_cpu.sched_idle == 1, "cpuQOS.schedIdle"),
        Feature.RESCTRL: status(Knob.RESCTRL_GROUP, resctrl, "resctrlQOS.enable"),
        Feature.SUPPRESSION: status(Knob.QUOTA, thresholds.enable, "resource-threshold-config"),
        Feature.EVICTION: status(None, thresholds.enable, "resource-threshold-config"),
    }

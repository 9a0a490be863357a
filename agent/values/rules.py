"""The inputs and the output of planning."""

from dataclasses import dataclass

from agent.features import Feature
from agent.kernel.knobs import Knob, Value
from agent.kernel.topology import Cpus
from sublet.model.policy.burst import BurstPolicy
from sublet.model.policy.qos import QoSPolicy

Values = dict[Knob, Value]
Plan = dict[str, Values]  # by cgroup, parents first


@dataclass(frozen=True, slots=True)
class Rules:
    """What is the same for every pod of the node."""

    active: frozenset[Feature]
    qos: QoSPolicy
    burst: BurstPolicy
    v1: bool
    cpus: Cpus  # all that pods may run on
    memory_bytes: int
    has_tier_pods: bool = False  # without one, production needs no protecting and is left alone
    curved_weights: bool = False  # whether the runtime converts a container's shares by its newer formula


@dataclass(frozen=True, slots=True)
class Grant:
    """What one pod is allowed for the time being."""

    quota_milli: int | None = None  # while it is suppressed
    cpus: Cpus | None = None  # while it is pinned, or kept off the CPUs of pods that are
    burst_factor: float = 1.0  # its quota as a multiple of its limit, while it bursts

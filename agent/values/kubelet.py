"""What the kubelet and the runtime would have set. It is what "undo" means, so no old value need be kept."""

import math
from collections.abc import Iterable

from agent.kernel.knobs import Knob
from agent.kernel.layout import KubeQoS
from agent.pods import RunningPod
from agent.values.rules import Plan, Rules, Values
from sublet.model.resources import Amounts, Container
from sublet.model.tiers import CPU, MEMORY

HEAVIEST_MILLI = 256_000  # the request that gets the highest weight
_MAX_SHARES = 262_144
_NODE_CRITICAL_PRIORITY = 2_000_001_000
_GUARANTEED_OOM_SCORE = -997

KERNEL_DEFAULTS: Values = {
    Knob.IDLE: 0,
    Knob.BURST: 0,
    Knob.GROUP_IDENTITY: 0,
    Knob.MEMORY_HIGH: None,
    Knob.MEMORY_LOW: 0,
    Knob.MEMORY_MIN: 0,
    Knob.RECLAIM_RATIO: 0,
    Knob.RECLAIM_SCALE: 50,
    Knob.RECLAIM_BIAS: 0,
    Knob.CORE_COOKIE: 0,
    Knob.RESCTRL_GROUP: "",
}


def weight(cpu_milli: int, *, v1: bool, curved: bool = False) -> int:
    """The kubelet's conversion is linear. Newer runtimes give containers a curve on which one core is 100."""
    shares = min(max(cpu_milli * 1024 // 1000, 2), _MAX_SHARES)
    if v1:
        return shares
    if curved and 2 < shares < _MAX_SHARES:
        exponent = math.log2(shares)
        return math.ceil(10 ** ((exponent**2 + 125 * exponent) / 612 - 7 / 34))
    return 1 + (shares - 2) * 9999 // 262_142


def oom_score(running: RunningPod, container: Container, memory_bytes: int) -> int:
    kube_qos = running.group.kube_qos
    if kube_qos is KubeQoS.GUARANTEED or running.pod.priority >= _NODE_CRITICAL_PRIORITY:
        return _GUARANTEED_OOM_SCORE
    if kube_qos is KubeQoS.BEST_EFFORT:
        return 1000
    return min(max(1000 - 1000 * container.requests.get(MEMORY, 0) // memory_bytes, 3), 999)


def burstable_milli(running_pods: Iterable[RunningPod]) -> int:
    """What the kubelet weighs the burstable group by."""
    return sum(
        each.pod.requests.get(CPU, 0) for each in running_pods if each.group.kube_qos is KubeQoS.BURSTABLE
    )


def stock_plan(running: RunningPod, rules: Rules) -> Plan:
    def stock(requests: Amounts, limits: Amounts, curved: bool) -> Values:
        return {
            **KERNEL_DEFAULTS,
            Knob.WEIGHT: weight(requests.get(CPU, 0), v1=rules.v1, curved=curved),
            Knob.QUOTA: limits.get(CPU),
            Knob.MEMORY_MAX: limits.get(MEMORY),
        }

    pod, best_effort = running.pod, running.group.kube_qos is KubeQoS.BEST_EFFORT
    limits = {
        name: limit + pod.footprint.overhead.get(name, 0) for name, limit in pod.footprint.limits.items()
    }
    plan = {running.group.path: stock({} if best_effort else pod.requests, limits, False)}
    for cgroup, container in running.named.items():
        plan[cgroup] = stock(container.requests, container.limits, rules.curved_weights)
    return plan | {cgroup: stock({}, {}, False) for cgroup in running.unnamed}

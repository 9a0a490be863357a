"""Weight, CPU quota and memory limit: from a tier's resources, from suppression, and from bursting."""

from agent.annotations import burst_mode
from agent.features import Feature
from agent.kernel.knobs import Knob
from agent.kernel.layout import KubeQoS
from agent.pods import RunningPod
from agent.values.kubelet import HEAVIEST_MILLI, weight
from agent.values.rules import Grant, Plan, Rules, Values
from sublet.model.policy.burst import BurstMode
from sublet.model.resources import Amounts, Container
from sublet.model.tiers import CPU, MEMORY, RESOURCES, TRANSLATED_TIERS, QoS


def least(*limits: int | None) -> int | None:
    """None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def own_cpu_limit(running: RunningPod) -> int | None:
    limits = running.bound.limits
    return least(limits.get(RESOURCES[running.pod.tier][0]), limits.get(CPU))


def limit_plan(running: RunningPod, rules: Rules, grant: Grant) -> Plan:
    pod, path = running.pod, running.group.path
    plan: Plan = {path: {}} | {cgroup: {} for cgroup in running.named}
    among_be = running.group.kube_qos is KubeQoS.BEST_EFFORT
    if not pod.is_production:
        plan |= _tier_plan(running, rules, grant.quota_milli)
    elif among_be and rules.has_tier_pods and Feature.TIER_CPU in rules.active:
        # At the kubelet's weight it would lose to every BE pod beside it.
        plan[path][Knob.WEIGHT] = weight(HEAVIEST_MILLI, v1=rules.v1)
    if pod.qos is QoS.LS:
        limits = {path: pod.footprint.limits} | {cgroup: c.limits for cgroup, c in running.named.items()}
        for cgroup, limit in limits.items():
            if CPU in limit and Knob.QUOTA not in plan[cgroup]:
                plan[cgroup] |= _burst(running, limit[CPU], rules, grant.burst_factor)
    return plan


def _tier_plan(running: RunningPod, rules: Rules, quota_milli: int | None) -> Plan:
    pod = running.pod
    whole = _tier_values(running, pod.requests, running.bound.limits, rules, quota_milli, curved=False)
    if running.best_effort and running.group.kube_qos is not KubeQoS.BEST_EFFORT:
        whole.pop(Knob.WEIGHT, None)  # among production pods, BE work gets no more than the kubelet gave it

    # On v1 no container's quota may be above its pod's, so ours are capped to that. The runtime's are not,
    # and would fail a container's start: a pod that has a higher one is held through its containers alone.
    pod_quota, by_container = whole.get(Knob.QUOTA), False
    cap = pod_quota if rules.v1 and isinstance(pod_quota, int) else None
    if cap is not None and any(c.limits.get(CPU, 0) > cap for c in pod.footprint.containers):
        del whole[Knob.QUOTA]
        cap, by_container = cap // max(len(running.named), 1), True

    def values(container: Container) -> Values:
        capped = by_container or RESOURCES[pod.tier][0] in container.limits
        requests, limits = container.requests, container.limits
        return _tier_values(running, requests, limits, rules, cap if capped else None, rules.curved_weights)

    plan = {running.group.path: whole} | {cgroup: values(c) for cgroup, c in running.named.items()}
    return plan | dict.fromkeys(running.unnamed, _loosest([values(c) for c in running.expected()]))


def _tier_values(
    running: RunningPod, requests: Amounts, limits: Amounts, rules: Rules, cap: int | None, curved: bool
) -> Values:
    cpu, memory = RESOURCES[running.pod.tier]
    translated = running.pod.tier in TRANSLATED_TIERS
    values: Values = {}
    if translated and Feature.TIER_CPU in rules.active:
        values[Knob.WEIGHT] = weight(requests.get(cpu, 0) + requests.get(CPU, 0), v1=rules.v1, curved=curved)
        values |= _tighter(Knob.QUOTA, least(limits.get(cpu), cap), limits.get(CPU))
    elif cap is not None:
        values |= _tighter(Knob.QUOTA, cap, limits.get(CPU))
    if translated and Feature.TIER_MEMORY in rules.active:
        values |= _tighter(Knob.MEMORY_MAX, limits.get(memory), limits.get(MEMORY))
    return values


def _tighter(knob: Knob, ours: int | None, native: int | None) -> Values:
    """A native limit that is at least as tight is the kubelet's business."""
    return {knob: ours} if native is None or (ours is not None and ours < native) else {}


def _loosest(candidates: list[Values]) -> Values:
    """What is safe whichever of them a cgroup turns out to be; exact when there is only one."""
    loosest: Values = {}
    for knob in candidates[0] if candidates else ():
        amounts = [value for values in candidates if isinstance(value := values.get(knob), int)]
        if len(amounts) == len(candidates):
            loosest[knob] = max(amounts)
    return loosest


def _burst(running: RunningPod, limit_milli: int, rules: Rules, burst_factor: float) -> Values:
    values: Values = {}
    mode = burst_mode(running.pod, rules.burst)
    if Feature.CPU_BURST in rules.active and mode in (BurstMode.KERNEL, BurstMode.BOTH):
        # The mainline kernel refuses a burst larger than the quota.
        values[Knob.BURST] = int(limit_milli * min(rules.burst.cpu_burst_percent, 100) / 100)
    if Feature.QUOTA_BURST in rules.active and burst_factor > 1:
        values[Knob.QUOTA] = int(limit_milli * burst_factor)
    return values

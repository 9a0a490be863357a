"""The whole plan for a pod, and for the groups above the pods."""

from collections import Counter
from collections.abc import Collection

from agent.features import Feature
from agent.kernel.knobs import ANY, Knob
from agent.kernel.layout import KubeQoS, Layout
from agent.kernel.processes import Rescore
from agent.kernel.resctrl import Share
from agent.kernel.topology import format_cpus
from agent.pods import RunningPod
from agent.values import kubelet
from agent.values.limits import limit_plan
from agent.values.rules import Grant, Plan, Rules, Values
from sublet.model.names import NAMESPACE
from sublet.model.policy.qos import MemoryQoS
from sublet.model.resources import Container
from sublet.model.tiers import MID_CPU, RESOURCES, QoS, Tier

_OOM_SCORES = {Tier.FREE: 1000, Tier.BATCH: 850, Tier.MID: 700}
_EVERY_SCORE = range(-1000, 1001)
_RESCTRL_GROUPS = {QoS.LSE: QoS.LSR, QoS.SYSTEM: QoS.LS}


def plan_pod(running: RunningPod, rules: Rules, grant: Grant) -> tuple[Plan, Plan]:
    """What we want, and what there would be without us."""
    wanted, stock = limit_plan(running, rules, grant), kubelet.stock_plan(running, rules)
    pod, whole = running.pod, wanted[running.group.path]
    memory = rules.qos.of(pod.qos).memory
    whole |= _protection(pod.memory_bytes, memory, rules) | _scheduling(running, rules)
    for cgroup, container in running.named.items():
        # The agent's own container is among Sublet's, and the kernel forbids it to write to its own cgroup.
        if pod.namespace != NAMESPACE:
            wanted[cgroup] |= _container_memory(running, container, memory, rules)
        wanted[cgroup] |= _processes(running, rules)
        rescore, stock[cgroup][Knob.OOM_SCORE] = _oom_scores(running, container, rules)
        if rescore:
            wanted[cgroup][Knob.OOM_SCORE] = rescore
    # v1 refuses a container more CPUs than its pod has, which could fail its start; v2 takes the overlap.
    for cgroup in running.named if rules.v1 else (running.group.path,):
        stock[cgroup][Knob.CPUSET] = format_cpus(rules.cpus)
        if grant.cpus is not None:
            wanted[cgroup][Knob.CPUSET] = format_cpus(grant.cpus)
    return wanted, stock


def plan_groups(running_pods: Collection[RunningPod], rules: Rules, layout: Layout) -> tuple[Plan, Plan]:
    """Never `cpu.idle`: on one of these groups it locks the weight, and the kubelet then cannot start."""
    wanted: Plan = {layout.group(kube_qos): {} for kube_qos in KubeQoS}
    stock: Plan = {group: dict(kubelet.KERNEL_DEFAULTS) for group in wanted}
    burstable, stock_milli = layout.group(KubeQoS.BURSTABLE), kubelet.burstable_milli(running_pods)
    stock[burstable][Knob.WEIGHT] = kubelet.weight(stock_milli, v1=rules.v1)
    mid_milli = sum(
        each.pod.requests.get(MID_CPU, 0)
        for each in running_pods
        if each.pod.tier is Tier.MID and not each.best_effort and each.group.kube_qos is KubeQoS.BURSTABLE
    )
    if mid_milli and Feature.TIER_CPU in rules.active:
        wanted[burstable][Knob.WEIGHT] = kubelet.weight(stock_milli + mid_milli, v1=rules.v1)

    # A cgroup's memory is protected only as far as each of its ancestors' is.
    requested: Counter[tuple[KubeQoS, QoS]] = Counter()
    for each in running_pods:
        requested[each.group.kube_qos, each.pod.qos] += each.pod.memory_bytes
    totals: Counter[tuple[KubeQoS, Knob]] = Counter()
    for (kube_qos, qos), request_bytes in requested.items():
        for knob, size in _protection(request_bytes, rules.qos.of(qos).memory, rules).items():
            for level in {KubeQoS.GUARANTEED, kube_qos}:
                totals[level, knob] += size
    for (level, knob), size in totals.items():
        wanted[layout.group(level)][knob] = size

    for level, qos in ((KubeQoS.BURSTABLE, QoS.LS), (KubeQoS.BEST_EFFORT, QoS.BE)):
        wanted[layout.group(level)] |= _identity(qos, rules)
    return wanted, stock


def resctrl_shares(rules: Rules) -> dict[str, Share]:
    settings = {qos.value: rules.qos.of(qos).resctrl for qos in (QoS.LSR, QoS.LS, QoS.BE)}
    return {
        name: Share(each.cat_range_start_percent, each.cat_range_end_percent, each.mba_percent)
        for name, each in settings.items()
        if each.enable and Feature.RESCTRL in rules.active
    }


def _protection(request_bytes: int, memory: MemoryQoS, rules: Rules) -> dict[Knob, int]:
    if not memory.enable or Feature.MEMORY_QOS not in rules.active:
        return {}
    hard = int(request_bytes * memory.min_limit_percent / 100)
    soft = int(request_bytes * memory.low_limit_percent / 100) if rules.has_tier_pods else 0
    sizes = {Knob.MEMORY_MIN: hard, Knob.MEMORY_LOW: soft and max(soft, hard)}
    return {knob: size for knob, size in sizes.items() if size}


def _container_memory(running: RunningPod, container: Container, memory: MemoryQoS, rules: Rules) -> Values:
    name = RESOURCES[running.pod.tier][1]
    request, limit = container.requests.get(name, 0), container.limits.get(name, rules.memory_bytes)
    values: Values = {**_protection(request, memory, rules)}
    if memory.enable and memory.throttling_percent and Feature.MEMORY_QOS in rules.active and request < limit:
        values[Knob.MEMORY_HIGH] = request + int((limit - request) * memory.throttling_percent / 100)
    if memory.enable and rules.has_tier_pods and Feature.ASYNC_RECLAIM in rules.active:
        values[Knob.RECLAIM_RATIO] = memory.wmark_ratio
        values[Knob.RECLAIM_SCALE] = memory.wmark_scale_permill
        values[Knob.RECLAIM_BIAS] = memory.wmark_min_adj
    return values


def _identity(qos: QoS, rules: Rules) -> Values:
    cpu = rules.qos.of(qos).cpu
    return (
        {Knob.GROUP_IDENTITY: cpu.group_identity}
        if cpu.enable and Feature.GROUP_IDENTITY in rules.active
        else {}
    )


def _scheduling(running: RunningPod, rules: Rules) -> Values:
    values = _identity(running.pod.qos, rules)
    # An idle cgroup's weight is locked, so it is set only where the kubelet has no weight to update.
    unweighted = running.group.kube_qos is KubeQoS.BEST_EFFORT
    if running.best_effort and unweighted and Feature.CPU_IDLE in rules.active:
        values |= {Knob.IDLE: 1, Knob.WEIGHT: ANY}
    return values


def _processes(running: RunningPod, rules: Rules) -> Values:
    qos = running.pod.qos
    values: Values = {}
    if running.best_effort and Feature.CORE_SCHEDULING in rules.active:
        values[Knob.CORE_COOKIE] = 1
    if rules.qos.of(qos).resctrl.enable and Feature.RESCTRL in rules.active:
        values[Knob.RESCTRL_GROUP] = _RESCTRL_GROUPS.get(qos, qos).value
    return values


def _oom_scores(running: RunningPod, container: Container, rules: Rules) -> tuple[Rescore | None, Rescore]:
    """The change, and its undoing.

    The kubelet scores production up to 1000, the top of the scale. Halving its scores keeps their order
    and makes room for the tiers above them.
    """
    stock = kubelet.oom_score(running, container, rules.memory_bytes)
    if running.pod.is_production:
        change = Rescore(range(stock // 2 + 1, _EVERY_SCORE.stop), stock // 2) if stock > 0 else None
    else:
        change = Rescore(_EVERY_SCORE, _OOM_SCORES[running.pod.tier])
    undo = Rescore(range(change.to, change.to + 1) if change else range(0), stock)
    return change if rules.has_tier_pods and Feature.OOM_BIAS in rules.active else None, undo

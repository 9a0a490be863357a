"""The eviction rule. The agent acts on it, offers stay under its `ceiling`, and replay rehearses it.

pressure = assess(load, policy, pressure, now)  # at every sample
victims = plan_evictions(load, pressure, policy)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sublet.model.policy.thresholds import Thresholds
from sublet.model.quantity import approximate_bytes
from sublet.model.reasons import Reason
from sublet.model.tiers import Tier

_EVICTION_ORDER = {Tier.FREE: 1, Tier.BATCH: 2, Tier.MID: 3}


class PressureReason(Reason):
    MEMORY = "MemoryPressure"
    LS_CPU = "LSCPUPressure"
    NODE_CPU = "NodeCPUPressure"
    BE_STARVED = "BEStarved"


@dataclass(frozen=True, slots=True)
class TierPod:
    """A tier pod and what it uses. Production pods never appear here, so they cannot be chosen."""

    uid: str
    tier: Tier
    best_effort: bool
    cpu_milli: int
    memory_bytes: int
    cpu_request_milli: int = 0
    priority: int = 0
    leaving: bool = False  # what it uses counts as freed
    stuck: bool = False  # it should have gone long ago, so it is neither counted on nor evicted again
    blocked: bool = False  # its eviction has just been refused, usually by a disruption budget


@dataclass(frozen=True, slots=True)
class Pool:
    """Some CPUs, and how much of them is in use."""

    capacity_milli: int
    used_milli: int

    @property
    def percent(self) -> float:
        return 100 * self.used_milli / self.capacity_milli


@dataclass(frozen=True, slots=True)
class Load:
    """A node at one moment. Its usage includes the system, production and the tier pods."""

    cpu_capacity_milli: int
    memory_capacity_bytes: int
    cpu_milli: int
    memory_bytes: int
    tier_pods: Sequence[TierPod] = ()
    be_limit_milli: int | None = None  # what suppression leaves BE pods; None while it is not engaged
    shared_pool: Pool | None = None  # the CPUs that pinning leaves to LS pods, and their use of them

    def is_critical(self, policy: Thresholds) -> bool:
        """Whether memory is too short to wait for a window, a disruption budget or a long grace."""
        return 100 * self.memory_bytes >= policy.memory_critical_percent * self.memory_capacity_bytes


@dataclass(frozen=True, slots=True)
class Shortage:
    """One measure that is past its lower watermark."""

    reason: PressureReason
    percent: float
    threshold_percent: float
    excess: int  # bytes or millicores to free
    window_seconds: float
    over_threshold: bool  # False between the lower watermark and the threshold
    critical: bool = False


@dataclass(frozen=True, slots=True)
class Pressure:
    since: Mapping[PressureReason, float] = field(default_factory=dict)  # when each passed its threshold
    sustained: tuple[Shortage, ...] = ()  # the node is hot while there is any

    @property
    def reasons(self) -> tuple[PressureReason, ...]:
        """Why the node is hot."""
        return tuple(shortage.reason for shortage in self.sustained)


@dataclass(frozen=True, slots=True)
class Eviction:
    victim: TierPod
    shortage: Shortage
    freed: int  # in the unit of the shortage's excess

    @property
    def message(self) -> str:
        shortage = self.shortage
        level = f"{shortage.percent:.0f}% (threshold {shortage.threshold_percent:g}%)"
        if shortage.reason is PressureReason.MEMORY:
            excess, freed = approximate_bytes(shortage.excess), approximate_bytes(self.freed)
            return f"node memory is at {level}; {excess} must be freed, and it uses {freed}"
        if shortage.reason is PressureReason.BE_STARVED:
            remedy = f"{shortage.excess}m of requests must go, and it holds {self.freed}m"
            return f"BE pods can get {level} of the CPU they request; {remedy}"
        what = "node CPU" if shortage.reason is PressureReason.NODE_CPU else "CPU outside BE pods"
        return f"{what} is at {level}; {shortage.excess}m must be freed, and it uses {self.freed}m"


@dataclass(frozen=True, slots=True)
class Ceiling:
    """The usage that eviction brings a node back to. Whatever is offered above it would be taken back."""

    memory_bytes: int
    ls_cpu_milli: int  # the system, production and Mid+LS together
    cpu_milli: int  # those and BE pods


def ceiling(cpu_capacity_milli: int, memory_capacity_bytes: int, policy: Thresholds) -> Ceiling:
    cpu_percent = 100 if policy.cpu_lower_percent is None else policy.cpu_lower_percent
    return Ceiling(
        memory_bytes=int(memory_capacity_bytes * policy.memory_lower_percent / 100),
        ls_cpu_milli=int(cpu_capacity_milli * min(policy.ls_cpu_lower_percent, cpu_percent) / 100),
        cpu_milli=int(cpu_capacity_milli * cpu_percent / 100),
    )


def assess(load: Load, policy: Thresholds, previous: Pressure, now: float) -> Pressure:
    """A shortage counts once it has outlasted its window, and then until its lower watermark is reached."""
    since: dict[PressureReason, float] = {}
    sustained = []
    for shortage in _shortages(load, policy) if policy.enable else ():
        continuing = shortage.reason in previous.reasons
        if shortage.over_threshold or continuing:
            start = since[shortage.reason] = previous.since.get(shortage.reason, now)
            if continuing or shortage.critical or now - start >= shortage.window_seconds:
                sustained.append(shortage)
    return Pressure(since, tuple(sustained))


def plan_evictions(load: Load, pressure: Pressure, policy: Thresholds) -> list[Eviction]:
    """The first tier pods, in eviction order, that cover what pods already leaving will not free."""
    plan: list[Eviction] = []
    going = {pod.uid for pod in load.tier_pods if pod.leaving}
    for shortage in pressure.sustained:
        relief = {pod.uid: _relief(pod, shortage.reason) for pod in load.tier_pods}
        missing = shortage.excess - sum(relief[uid] for uid in going)
        for pod in sorted(load.tier_pods, key=lambda each: (_rank(each, policy), -relief[each.uid])):
            if missing <= 0:
                break
            passed_over = pod.stuck or (pod.blocked and not shortage.critical)
            if relief[pod.uid] and pod.uid not in going and not passed_over:
                plan.append(Eviction(pod, shortage, relief[pod.uid]))
                going.add(pod.uid)
                missing -= relief[pod.uid]
    return plan


def _rank(pod: TierPod, policy: Thresholds) -> tuple[int, int]:
    moves_first = policy.evict_mid_ls_first and pod.tier is Tier.MID and not pod.best_effort
    return 0 if moves_first else _EVICTION_ORDER[pod.tier], pod.priority


def _relief(pod: TierPod, reason: PressureReason) -> int:
    match reason:
        case PressureReason.MEMORY:
            return pod.memory_bytes
        case PressureReason.NODE_CPU:
            return pod.cpu_milli
        case PressureReason.LS_CPU:
            return 0 if pod.best_effort else pod.cpu_milli
        case PressureReason.BE_STARVED:
            return pod.cpu_request_milli if pod.best_effort else 0


def _shortages(load: Load, policy: Thresholds) -> Iterator[Shortage]:
    limit = ceiling(load.cpu_capacity_milli, load.memory_capacity_bytes, policy)
    if load.memory_bytes > limit.memory_bytes:
        percent = 100 * load.memory_bytes / load.memory_capacity_bytes
        yield Shortage(
            PressureReason.MEMORY,
            percent,
            policy.memory_evict_threshold_percent,
            load.memory_bytes - limit.memory_bytes,
            policy.memory_evict_time_window_seconds,
            over_threshold=percent >= policy.memory_evict_threshold_percent,
            critical=load.is_critical(policy),
        )
    # BE pods fill every idle core by design, so by default only the CPU that cannot yield makes a node hot.
    be_milli = sum(pod.cpu_milli for pod in load.tier_pods if pod.best_effort)
    node = Pool(load.cpu_capacity_milli, load.cpu_milli)
    ls = Pool(load.cpu_capacity_milli, load.cpu_milli - be_milli)
    # Beside idle pinned CPUs, LS pods can be short of the rest on a node that looks quiet.
    if load.shared_pool and load.shared_pool.percent > ls.percent:
        ls = load.shared_pool
    ls_limit = ceiling(ls.capacity_milli, load.memory_capacity_bytes, policy)
    for reason, pool, allowed, threshold in (
        (PressureReason.LS_CPU, ls, ls_limit.ls_cpu_milli, policy.ls_cpu_evict_threshold_percent),
        (PressureReason.NODE_CPU, node, limit.cpu_milli, policy.cpu_evict_threshold_percent),
    ):
        if threshold is not None and (excess := pool.used_milli - allowed) > 0:
            window = policy.cpu_evict_time_window_seconds
            yield Shortage(reason, pool.percent, threshold, excess, window, pool.percent >= threshold)
    yield from _starvation(load, policy, be_milli)


def _starvation(load: Load, policy: Thresholds, be_milli: int) -> Iterator[Shortage]:
    """BE pods are starved when they use all that is left to them, and that is far less than they request."""
    requested = sum(pod.cpu_request_milli for pod in load.tier_pods if pod.best_effort)
    available = max(load.cpu_capacity_milli - (load.cpu_milli - be_milli), 0)
    if load.be_limit_milli is not None:
        available = min(available, load.be_limit_milli)
    lower = policy.cpu_evict_be_satisfaction_lower_percent
    if not requested or not lower or 100 * be_milli < available * policy.cpu_evict_be_usage_threshold_percent:
        return
    excess = requested - int(100 * available / policy.satisfaction_upper_percent)
    if excess > 0:
        percent = 100 * available / requested
        window = policy.cpu_evict_time_window_seconds
        yield Shortage(PressureReason.BE_STARVED, percent, lower, excess, window, percent <= lower)

"""CPUs of their own for LSE and LSR pods, and what that leaves for the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.kernel.topology import Core, Cpus
from sublet.model.tiers import QoS


@dataclass(frozen=True, slots=True)
class PinRequest:
    """A pod that is to have `count` CPUs of its own."""

    uid: str
    qos: QoS
    count: int
    held: Cpus  # where it runs now


@dataclass(frozen=True, slots=True)
class Pins:
    own: Mapping[str, Cpus] = field(default_factory=dict)
    ls_pool: Cpus | None = None  # None while that is every CPU
    be_pool: Cpus | None = None  # BE work yields at once, so it may use LSR's CPUs, but never LSE's


def pin(requests: Sequence[PinRequest], cores: Sequence[Core], cpus: Cpus) -> Pins:
    """A pod keeps the CPUs that it has. One CPU always stays shared, so a request can go unmet."""
    own: dict[str, Cpus] = {}
    free = cpus
    for request in requests:
        if len(request.held) == request.count and request.held < free:
            own[request.uid] = request.held
            free -= request.held
    for request in requests:
        if request.uid not in own and request.count < len(free):
            own[request.uid] = pick(cores, free, request.count)
            free -= own[request.uid]
    exclusive = {cpu for request in requests if request.qos is QoS.LSE for cpu in own.get(request.uid, ())}
    return Pins(own, free if own else None, cpus - exclusive if exclusive else None)


def pick(cores: Sequence[Core], free: Cpus, count: int) -> Cpus:
    """Whole cores of one NUMA node where possible, from the top: CPU 0 takes most of the interrupts."""
    room = Counter(core.numa_node for core in cores for _ in core.threads & free)
    # The tightest node that fits; failing that, the roomiest.
    rank = {node: (0, size) if size >= count else (1, -size) for node, size in room.items()}
    chosen: set[int] = set()

    def cost(core: Core) -> tuple[object, ...]:
        is_whole, whole_wanted = core.threads <= free, count - len(chosen) >= len(core.threads)
        return rank[core.numa_node], -core.numa_node, is_whole != whole_wanted, -min(core.threads)

    candidates = [core for core in cores if core.threads & free]
    while candidates and len(chosen) < count:
        core = min(candidates, key=cost)
        candidates.remove(core)
        chosen.update(sorted(core.threads & free)[: count - len(chosen)])
    return frozenset(chosen)

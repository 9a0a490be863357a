"""Where a pending tier pod comes closest to fitting, and what refuses it there."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from sublet.capacity.breakdown import Breakdown, Terms, break_down
from sublet.capacity.inputs import Inputs
from sublet.capacity.standing import Standing
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.policy.colocation import for_node
from sublet.model.reasons import Reason
from sublet.model.report import ReportStatus, Usage
from sublet.model.tiers import RESOURCES, Tier
from sublet.operations.explain.node import load_message, standing_finding
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import TIER_NAMES, counted, cpu_and_memory

# The extender's verdict on each of the inputs' nodes that it refuses.
Judge = Callable[[Inputs, Pod, float], Mapping[str, Reason]]

_NODES_SHOWN = 3
_SHORT = "request less, wait for pods to finish, or see what limits the offer: sublet explain node/{node}"
_REMEDIES = {
    "OfferAboutToFall": "the offer is being lowered; the node takes pods again in a few seconds",
    "NodeWouldRunHot": "a new workload counts in full; request less, or wait for the load to fall",
    "PodSlotsKeptForProduction": "the last tenth of the pod slots is production's; raise maxPods",
}


def roomiest(pod: Pod, nodes: Iterable[Node], same_tier: Iterable[Pod]) -> list[Node]:
    """The few nodes with the most room for the pod, of those that its selectors and tolerations allow."""
    bound: dict[str, Counter[str]] = defaultdict(Counter)
    for other in same_tier:
        bound[other.node].update(other.requests)

    def fit(node: Node) -> float:
        return min(
            (node.allocatable.get(name, 0) - bound[node.name][name]) / max(pod.requests.get(name, 0), 1)
            for name in RESOURCES[pod.tier]
        )

    return heapq.nlargest(_NODES_SHOWN, filter(pod.constraints.allows, nodes), key=fit)


def about_room(
    pod: Pod, nodes_in_all: int, inputs: Inputs, reports: Mapping[str, ReportStatus], judge: Judge, now: float
) -> Iterator[Finding]:
    """`inputs` holds the `roomiest` nodes."""
    nodes = list(inputs.state.nodes.values())
    if not nodes:
        message = (
            f"Of {counted(nodes_in_all, 'node')}, none is ready and allowed by its selectors and tolerations"
        )
        yield Finding("room", Level.WARNING, message, "correct its nodeSelector, affinity or tolerations")
        return
    refusals = judge(inputs, pod, now)
    for node, breakdown in zip(nodes, break_down(inputs, nodes, now), strict=True):
        reason, topic = refusals.get(node.name), f"on {node.name}"
        offers_nothing = breakdown.standing is Standing.UNMANAGED and not _free(pod, breakdown).cpu_milli
        if isinstance(reason, Standing) or (reason and offers_nothing):
            policy = for_node(inputs.colocation.scoped, node)
            closed = standing_finding(breakdown, reports.get(node.name), policy, now)
            yield Finding(topic, Level.WARNING, closed.message, closed.remedy, closed.reason)
        elif reason:
            remedy = _REMEDIES.get(reason, _SHORT).format(node=node.name)
            yield Finding(topic, Level.WARNING, _numbers(pod, breakdown), remedy, reason)
        else:
            remedy = "if it stays pending, the cause is one that only the scheduler judges; see its message"
            yield Finding(topic, Level.OK, f"Sublet would let it run. {_numbers(pod, breakdown)}", remedy)


def _free(pod: Pod, breakdown: Breakdown) -> Usage:
    """What is left of the offer to the pod's tier."""

    def left(terms: Terms) -> int:
        tier = terms.mid if pod.tier is Tier.MID else terms.batch
        is_managed = breakdown.standing is not Standing.UNMANAGED
        return max((min(tier.offer, tier.published) if is_managed else tier.published) - tier.bound, 0)

    return Usage(left(breakdown.cpu), left(breakdown.memory))


def _numbers(pod: Pod, breakdown: Breakdown) -> str:
    needs = f"It needs {cpu_and_memory(pod.cpu_milli, pod.memory_bytes)}"
    if pod.tier is not Tier.FREE:
        free = _free(pod, breakdown)
        amounts = cpu_and_memory(free.cpu_milli, free.memory_bytes)
        needs += f"; {amounts} of the {TIER_NAMES[pod.tier]} offer is free"
    return f"{needs}. As for the node, {load_message(breakdown)}"

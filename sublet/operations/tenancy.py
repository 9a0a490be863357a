"""What each tier is offered, holds and uses on a node."""

from collections.abc import Sequence

from msgspec import Struct

from sublet.capacity.breakdown import Breakdown, break_down
from sublet.capacity.inputs import Inputs
from sublet.capacity.standing import Standing
from sublet.model.nodes import Node
from sublet.model.report import NodeUsage, Usage
from sublet.model.tiers import RESOURCES, Tier

TIER_NAMES = {tier: tier.name.capitalize() for tier in Tier}


class Figures(Struct, frozen=True):
    offered: int | None  # Free is offered nothing of its own
    allocated: int
    used: int | None  # not known without a report


class Share(Struct, frozen=True, rename="camel"):
    pods: int
    cpu_milli: Figures
    memory_bytes: Figures


class Tenancy(Struct, frozen=True):
    node: str
    standing: Standing
    tiers: dict[Tier, Share]


def usage_by_tier(usage: NodeUsage) -> dict[Tier, Usage]:
    mid = usage.mid_ls + usage.mid_be
    return {Tier.PROD: usage.production, Tier.MID: mid, Tier.BATCH: usage.batch, Tier.FREE: usage.free}


def tenancies(inputs: Inputs, nodes: Sequence[Node], now: float) -> list[Tenancy]:
    return [tenancy_of(inputs, breakdown) for breakdown in break_down(inputs, nodes, now)]


def tenancy_of(inputs: Inputs, breakdown: Breakdown) -> Tenancy:
    """An offer is the figure on the Node, which is what the scheduler goes by."""
    node, report = inputs.state.nodes[breakdown.node], inputs.reports.get(breakdown.node)
    current = report is not None and breakdown.standing is not Standing.STALE
    used = usage_by_tier(report.status.usage) if report and current else {}
    held = {tier: [0, 0, 0] for tier in Tier}
    for pod in inputs.state.pods_on(node.name):
        sums = held[pod.tier]
        sums[0] += 1
        sums[1] += pod.cpu_milli
        sums[2] += pod.memory_bytes
    tiers = {}
    for tier, (pods, cpu_milli, memory_bytes) in held.items():
        cpu, memory = (
            None if tier is Tier.FREE else node.allocatable.get(name, 0) for name in RESOURCES[tier]
        )
        usage = used.get(tier)
        tiers[tier] = Share(
            pods,
            Figures(cpu, cpu_milli, usage.cpu_milli if usage else None),
            Figures(memory, memory_bytes, usage.memory_bytes if usage else None),
        )
    return Tenancy(node.name, breakdown.standing, tiers)

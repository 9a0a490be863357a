"""What each tier is offered, has allocated and uses on a node."""

from msgspec import Struct

from sublet.capacity.inputs import Inputs
from sublet.capacity.standing import Standing
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.report import NodeUsage, Usage
from sublet.model.tiers import RESOURCES, Tier


class ResourceTotals(Struct, frozen=True):
    offered: int | None  # the figure on the Node, which the scheduler goes by; Free has none
    allocated: int
    used: int | None  # not known without a fresh report


class TierTotals(Struct, frozen=True, rename="camel"):
    pods: int
    cpu_milli: ResourceTotals
    memory_bytes: ResourceTotals


class NodeTotals(Struct, frozen=True):
    node: str
    standing: Standing
    tiers: dict[Tier, TierTotals]


def usage_by_tier(usage: NodeUsage) -> dict[Tier, Usage]:
    mid = usage.mid_ls + usage.mid_be
    return {Tier.PROD: usage.production, Tier.MID: mid, Tier.BATCH: usage.batch, Tier.FREE: usage.free}


def totals_of(inputs: Inputs, node: Node, standing: Standing) -> NodeTotals:
    report = inputs.reports.get(node.name)
    used = usage_by_tier(report.status.usage) if report and standing is not Standing.STALE else {}
    pods: dict[Tier, list[Pod]] = {tier: [] for tier in Tier}
    for pod in inputs.state.pods_on(node.name):
        pods[pod.tier].append(pod)
    tiers = {tier: _tier_totals(node, tier, pods[tier], used.get(tier)) for tier in Tier}
    return NodeTotals(node.name, standing, tiers)


def _tier_totals(node: Node, tier: Tier, pods: list[Pod], used: Usage | None) -> TierTotals:
    cpu, memory = (None if tier is Tier.FREE else node.allocatable.get(name, 0) for name in RESOURCES[tier])
    return TierTotals(
        len(pods),
        ResourceTotals(cpu, sum(pod.cpu_milli for pod in pods), used.cpu_milli if used else None),
        ResourceTotals(memory, sum(pod.memory_bytes for pod in pods), used.memory_bytes if used else None),
    )

"""Whether a node takes new tier pods, and whether its figures are ours to write."""

from sublet.capacity.inputs import Report
from sublet.model.names import PUBLISHED_ANNOTATION
from sublet.model.nodes import Node
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.reasons import Reason
from sublet.model.report import Phase


class Standing(Reason):
    OPEN = "NodeOpen"
    UNMANAGED = "NodeUnmanaged"  # it keeps whatever its operator wrote
    HOT = "NodeHot"
    COOLING = "NodeCoolingDown"
    STALE = "NodeReportStale"
    UNPROTECTED = "NodeUnprotected"
    OFF = "ColocationOff"


STANDINGS = tuple(Standing)
FIRST_CLOSED = STANDINGS.index(Standing.HOT)  # this one and all after it


def stale_at(report: Report, policy: ColocationPolicy) -> float:
    return report.status.sampled_at.timestamp() + policy.stale_seconds


def is_fresh(report: Report, policy: ColocationPolicy, now: float) -> bool:
    """A report from far in the future is no better than an old one: the node's clock is wrong."""
    return abs(now - report.status.sampled_at.timestamp()) < policy.stale_seconds


def standing_of(node: Node, report: Report | None, policy: ColocationPolicy, now: float) -> Standing:
    """By the agent's own account. A survey also finds a node hot once its load is over the ceiling."""
    ours = PUBLISHED_ANNOTATION in node.annotations
    if node.excluded:
        return Standing.OFF
    if not policy.enable:
        return Standing.OFF if ours else Standing.UNMANAGED
    if report is None:
        return Standing.STALE if ours else Standing.UNMANAGED
    status = report.status
    if status.phase in (Phase.RESTORING, Phase.RESTORED):
        return Standing.OFF
    if not is_fresh(report, policy, now):
        return Standing.STALE
    if status.phase is not Phase.ENFORCING:
        return Standing.UNPROTECTED
    if status.hot:
        return Standing.HOT
    return Standing.COOLING if status.cooling_until else Standing.OPEN

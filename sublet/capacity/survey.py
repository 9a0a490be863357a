"""From the inputs to each node's forecast, offers and load: the one path for service and commands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from sublet.capacity.forecast.calibrated import calibrated_peak
from sublet.capacity.forecast.features import Outlooks
from sublet.capacity.forecast.simple import node_resource_peak, pod_profile_peak
from sublet.capacity.forecast.sums import ProfileSums
from sublet.capacity.inputs import Inputs, Report
from sublet.capacity.occupants import Occupants, read_occupants
from sublet.capacity.offers import Loads, OfferRules, Offers, compute_offers, rules_of
from sublet.capacity.reservation import reserved_on
from sublet.capacity.standing import STANDINGS, Standing, is_fresh, standing_of
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.nodes import Node
from sublet.model.outlook import Outlook
from sublet.model.policy.colocation import ColocationPolicy, Method, resolve
from sublet.model.state import ClusterState
from sublet.model.tiers import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY

FIGURES = (MID_CPU, MID_MEMORY, BATCH_CPU, BATCH_MEMORY)
MID, BATCH = slice(0, 2), slice(2, 4)  # of the figures


class Survey(NamedTuple):
    """A row for each node that was asked about."""

    nodes: Sequence[Node]
    rows: Rows  # in the `ClusterState`
    policies: list[ColocationPolicy]
    reports: list[Report | None]
    problems: list[str]  # with the node's own settings
    standing: Rows  # places in `STANDINGS`
    outlooks: Outlooks
    occupants: Occupants
    rules: OfferRules
    loads: Loads
    offers: Offers
    measured: Floats  # the load that cannot yield: the system, production and Mid
    expected: Floats  # that, with the pods that are not yet measured


def published_and_bound(state: ClusterState, rows: Rows) -> tuple[Floats, Floats]:
    """What is published and what is bound, as (nodes, FIGURES)."""
    published, bound = (
        np.array([columns[name].take(rows) for name in FIGURES]).T
        for columns in (state.allocatable, state.bound)
    )
    return published, bound


def survey(inputs: Inputs, nodes: Sequence[Node], now: float) -> Survey:
    """`nodes` must not be empty."""
    names = [node.name for node in nodes]
    rows = inputs.state.rows_of(names)
    resolved = [resolve(inputs.colocation.scoped, node) for node in nodes]
    policies = [policy for policy, _ in resolved]
    reports = [inputs.reports.get(name) for name in names]
    reserved = [reserved_on(node) for node in nodes]
    by_node = [
        rules_of(p, inputs.thresholds.for_node(n.labels)) for p, n in zip(policies, nodes, strict=True)
    ]
    rules = OfferRules(*np.array(by_node).swapaxes(0, 1))

    periods = np.array([policy.profile_period_seconds for policy in policies])
    occupants = read_occupants(inputs, names, reports, periods)
    system, production, recent_system, recent_production = (
        np.array([_usage(report) for report in reports], float).clip(0).reshape(-1, 4, 2).swapaxes(0, 1)
    )
    set_aside = np.array([each[:2] for each in reserved], float)
    outlooks = Outlooks.of([_outlook(*each, now) for each in zip(reports, policies, strict=True)])
    forecast = _forecast(inputs, policies, outlooks, occupants.sums, recent_production)
    loads = Loads(
        capacity=np.array(
            [(node.capacity.get(CPU, 0), node.capacity.get(MEMORY, 0)) for node in nodes], float
        ),
        system=np.maximum(recent_system, set_aside),
        requested=occupants.sums.requests,
        forecast=forecast + np.clip(occupants.sums.requests - forecast, 0, occupants.pinned_idle),
        production=recent_production + occupants.unmeasured_production + occupants.exclusive_idle,
        mid_bound=published_and_bound(inputs.state, rows)[1][:, MID],
        mid_used=occupants.mid_expected,
    )

    base = np.maximum(system, set_aside) + production
    measured = base + occupants.mid_measured
    expected = base + occupants.unmeasured_production + occupants.mid_expected
    standing = np.array(
        [STANDINGS.index(standing_of(*each, now)) for each in zip(nodes, reports, policies, strict=True)]
    )
    over: Mask = np.any(measured > loads.capacity * rules.mid_ceiling, axis=1)
    standing[over & (standing == STANDINGS.index(Standing.OPEN))] = STANDINGS.index(Standing.HOT)
    problems = ["; ".join(filter(None, (a[1], b[2]))) for a, b in zip(resolved, reserved, strict=True)]
    offers = compute_offers(loads, rules)
    return Survey(
        nodes,
        rows,
        policies,
        reports,
        problems,
        standing,
        outlooks,
        occupants,
        rules,
        loads,
        offers,
        measured,
        expected,
    )


def _usage(report: Report | None) -> tuple[int, ...]:
    """CPU and memory of the system, then of production; then the recent highs of all four."""
    if report is None:
        return (0,) * 8
    usage, history = report.status.usage, report.status.history
    now = (*astuple(usage.system), *astuple(usage.production))
    return (*now, *(map(max, now, history.recent_system + history.recent_production) if history else now))


def _outlook(report: Report | None, policy: ColocationPolicy, now: float) -> Outlook | None:
    if report is None or report.status.history is None or not is_fresh(report, policy, now):
        return None
    return report.status.history.outlook


def _forecast(
    inputs: Inputs, policies: list[ColocationPolicy], outlooks: Outlooks, sums: ProfileSums, usage: Floats
) -> Floats:
    """Production's peak by each node's own method. With no fresh history it is all that was requested."""
    forecast = sums.requests.copy()
    for policy in set(policies):
        match policy.over_subscription_method:
            case Method.CALIBRATED:
                peak = calibrated_peak(outlooks, sums, inputs.calibration(policy))
            case Method.POD_PROFILE:
                peak = pod_profile_peak(sums, policy.confidence)
            case Method.NODE_RESOURCE:
                peak = node_resource_peak(usage, sums)
        chosen = outlooks.reported & [each == policy for each in policies]
        forecast[chosen] = peak[chosen]
    return forecast

"""What the pods on some nodes request, use and are expected to use, summed by node."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.forecast.sums import ProfileSums, sum_profiles
from sublet.capacity.inputs import Inputs, Report
from sublet.capacity.profiles import SLOTS
from sublet.model.arrays import Floats, Mask
from sublet.model.pods import Pod
from sublet.model.report import Usage
from sublet.model.tiers import CPU, RESOURCES, QoS, Tier

_WARM_UP_SECONDS = 30  # what a pod uses as it starts says little about what it will use
_UNREPORTED = Usage()


class Occupants(NamedTuple):
    """Amounts are (nodes, 2) and days are (nodes, SLOTS, 2). `lower` is Batch and Free together."""

    sums: ProfileSums  # of production
    unmeasured_production: Floats
    pinned_idle: Floats  # on pods' own CPUs, where Mid+LS cannot run
    exclusive_idle: Floats  # on those that LSE or the kubelet gave them, where nothing else can
    mid_measured: Floats  # without BE pods' CPU, which yields
    mid_expected: Floats
    lower_expected: Floats
    production_day: Floats
    mid_day: Floats
    lower_day: Floats


def most_claimed(pod: Pod) -> tuple[float, float]:
    """Its limits, whatever its workload once used. A BE pod gives back the CPU beyond its request."""
    limits, (cpu, memory) = pod.footprint.limits, RESOURCES[pod.tier]
    return pod.cpu_milli if pod.qos is QoS.BE else limits.get(cpu, np.inf), limits.get(memory, np.inf)


def read_occupants(
    inputs: Inputs, nodes: Sequence[str], reports: Sequence[Report | None], periods: Floats
) -> Occupants:
    """`periods` is each node's profile period."""
    pods = [list(inputs.state.pods_on(node)) for node in nodes]
    facts = np.array([fact for each in zip(pods, reports, strict=True) for fact in _facts(*each)], float)
    facts = facts.reshape(-1, 12)
    requests, reported, most = facts[:, 0:2], facts[:, 2:4], facts[:, 4:6]
    is_production, is_mid, best_effort, pinned, exclusive, measured = facts[:, 6:].T.astype(bool)
    is_lower = ~(is_production | is_mid)
    node = np.repeat(np.arange(len(nodes)), [len(each) for each in pods])
    rows = inputs.workloads.rows_of(pod.workload for each in pods for pod in each)
    profiles, period = inputs.workloads.profiles, periods[node]

    estimate = np.where(
        measured[:, None], 0, np.minimum(profiles.expected_load(rows, requests, period), most)
    )
    expected = np.minimum(np.maximum(reported, estimate), most)
    firm = np.where(best_effort[:, None], reported * (0, 1), reported)
    days = np.minimum(profiles.expected_shape(rows, requests, period), most[:, None])
    # One pass for the days of all three kinds of pod: a cell for each kind, node, slot and resource.
    cells = ((is_mid + 2 * is_lower) * len(nodes) + node)[:, None] * 2 * SLOTS + np.arange(2 * SLOTS)
    day_sums = np.bincount(cells.ravel(), days.ravel(), 3 * len(nodes) * 2 * SLOTS)

    def total(amounts: Floats, chosen: Mask) -> Floats:
        return sum_by_node(node, amounts * chosen[:, None], len(nodes))

    idle_cpu = np.maximum(requests - np.maximum(profiles.mean[rows], estimate), 0) * (1, 0)
    known = rows[is_production]
    sums = sum_profiles(
        node[is_production],
        requests[is_production],
        profiles.mean[known],
        profiles.deviation[known],
        profiles.peak[known],
        profiles.observed_s[known],
        period[is_production],
        nodes=len(nodes),
    )
    return Occupants(
        sums,
        total(estimate, is_production),
        total(idle_cpu, pinned),
        total(idle_cpu, exclusive),
        total(firm, is_mid),
        total(expected, is_mid),
        total(expected, is_lower),
        *day_sums.reshape(3, len(nodes), SLOTS, 2),
    )


def _facts(pods: list[Pod], report: Report | None) -> Iterator[tuple[float, ...]]:
    tier_usage = report.tier_usage if report else {}
    measured_until = report.status.sampled_at.timestamp() - _WARM_UP_SECONDS if report else -1.0
    has_cpu_manager = report is not None and report.status.static_cpu_manager
    for pod in pods:
        is_production, qos = pod.tier is Tier.PROD, pod.qos
        usage = tier_usage.get(pod.uid, _UNREPORTED)
        exclusive = qos is QoS.LSE or (has_cpu_manager and _gets_own_cpus(pod))
        settled = pod.phase == "Running" and (pod.scheduled_at or 0) <= measured_until
        yield (
            pod.cpu_milli,
            pod.memory_bytes,
            usage.cpu_milli,
            usage.memory_bytes,
            *most_claimed(pod),
            is_production,
            pod.tier is Tier.MID,
            qos is QoS.BE,
            exclusive or qos is QoS.LSR,
            exclusive,
            settled and (is_production or usage is not _UNREPORTED),  # production is reported as one sum
        )


def _gets_own_cpus(pod: Pod) -> bool:
    """The static CPU manager's rule: a container with whole CPUs, in a Guaranteed pod."""
    footprint = pod.footprint
    return footprint.guaranteed and any(
        each.requests.get(CPU, 1) % 1000 == 0 for each in footprint.containers
    )

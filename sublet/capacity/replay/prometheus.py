"""Reads recorded usage from the cAdvisor and kube-state-metrics series in Prometheus."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sublet.capacity.replay.samples import MAX_SAMPLES, MILLI, Names, Samples
from sublet.cluster.prometheus import Prometheus, TimeSeries, string_literal
from sublet.model.arrays import Floats
from sublet.model.durations import DAY
from sublet.model.errors import SubletError, quoted
from sublet.model.objects import Metadata, Owner
from sublet.model.pods import workload_of
from sublet.model.tiers import Tier

STEP_SECONDS = 300
CHUNK_SECONDS = DAY // 2  # keeps each query well under Prometheus's limit on samples

_TIER_CLASSES = "|".join(tier.value for tier in Tier if tier is not Tier.PROD)
_CONTAINERS = 'container!="",container!="POD"'
_NODE_SIZES = "kube_node_status_allocatable"  # the one series that may be missing
_PodKey = tuple[str, str]


class _Piece(NamedTuple):
    """One pod's samples in one chunk."""

    workload: str
    pod: str
    node: str
    times: Floats
    amounts: Floats  # [sample, (cpu, memory, cpu request, memory request)]


def chunk_starts(start: float, end: float) -> range:
    return range(-(-int(start) // STEP_SECONDS) * STEP_SECONDS, int(end) + 1, CHUNK_SECONDS)


async def fetch_samples(
    prometheus: Prometheus, start: float, end: float, labels: Sequence[str], on_chunk: Callable[[], object]
) -> Samples:
    """Production pods' usage between two Unix times. `labels`, each `name=value`, select one cluster."""
    queries = _queries("".join(map(_matcher, labels)))
    pieces: list[_Piece] = []
    sizes: dict[str, dict[str, float]] = {}
    answered: set[str] = set()
    rows = 0
    for first in chunk_starts(start, end):
        last = min(first + CHUNK_SECONDS - STEP_SECONDS, end)
        answers = await asyncio.gather(
            *(prometheus.query_range(query, first, last, STEP_SECONDS) for query in queries.values())
        )
        answered.update(metric for metric, answer in zip(queries, answers, strict=True) if answer)
        pods, cpu, memory, requests, allocatable = answers
        joined = _joined(pods, cpu, memory, requests)
        pieces += joined
        rows += sum(len(piece.times) for piece in joined)
        for series in allocatable:
            sizes.setdefault(series.labels["node"], {})[series.labels["resource"]] = series.values[-1]
        if rows > MAX_SAMPLES:
            raise SubletError(f"that is more than {MAX_SAMPLES:,} samples; choose a shorter --since")
        on_chunk()
    if missing := [metric for metric in queries if metric not in answered and metric != _NODE_SIZES]:
        raise SubletError(
            f"{prometheus.address} has no {', '.join(missing)} for that time; check --since, --until and "
            "--label, and that it scrapes cAdvisor and kube-state-metrics"
        )
    if not pieces:
        raise SubletError(f"{prometheus.address} has no usage whose namespace and pod match kube_pod_info")
    return _samples(pieces, sizes)


def _matcher(label: str) -> str:
    name, equals, value = label.partition("=")
    if not equals or not re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII):
        raise SubletError(f"--label is {quoted(label)}; write it like cluster=prod")
    return f",{name}={string_literal(value)}"


def _queries(only: str) -> dict[str, str]:
    """By the metric that each needs. The inner `max` folds series that are scraped twice into one."""

    def by_pod(expression: str) -> str:
        return f"sum by (namespace,pod,resource) (max by (namespace,pod,container,resource) ({expression}))"

    def over_step(function: str, metric: str) -> str:
        return by_pod(f"{function}({metric}{{{_CONTAINERS}{only}}}[{STEP_SECONDS}s])")

    cpu, memory = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
    requests, resources = "kube_pod_container_resource_requests", f'resource=~"cpu|memory"{only}'
    return {
        "kube_pod_info": (
            "max by (namespace,pod,node,created_by_kind,created_by_name) "
            f'(kube_pod_info{{node!="",priority_class!~"{_TIER_CLASSES}"{only}}}) '
            f'unless on (namespace,pod) (kube_pod_status_phase{{phase=~"Succeeded|Failed"{only}}} == 1)'
        ),
        cpu: over_step("rate", cpu),
        memory: over_step("max_over_time", memory),
        requests: by_pod(f"{requests}{{{resources}}}"),
        _NODE_SIZES: f'max by (node,resource) ({_NODE_SIZES}{{node!="",{resources}}})',
    }


def _joined(
    pods: list[TimeSeries], cpu: list[TimeSeries], memory: list[TimeSeries], requests: list[TimeSeries]
) -> list[_Piece]:
    columns = [
        {_key(series.labels): series for series in answer}
        for answer in (
            cpu,
            memory,
            [series for series in requests if series.labels["resource"] == "cpu"],
            [series for series in requests if series.labels["resource"] == "memory"],
        )
    ]
    pieces = []
    for pod in pods:
        key = _key(pod.labels)
        amounts = np.column_stack([_at(pod.times, column.get(key)) for column in columns])
        measured = np.isfinite(amounts[:, :2]).all(axis=1)
        if measured.any():
            # Here a missing request is known to be none.
            amounts = np.nan_to_num(amounts[measured]).astype(np.float32)
            pieces.append(
                _Piece(_workload(pod.labels), key[1], pod.labels["node"], pod.times[measured], amounts)
            )
    return pieces


def _key(labels: Mapping[str, str]) -> _PodKey:
    return labels.get("namespace", ""), labels.get("pod", "")


def _at(times: Floats, series: TimeSeries | None) -> Floats:
    if series is None:
        return np.full(len(times), np.nan)
    places = np.minimum(np.searchsorted(series.times, times), len(series.times) - 1)
    return np.where(series.times[places] == times, series.values[places], np.nan)


def _workload(labels: Mapping[str, str]) -> str:
    """The name that a live cluster would use. A Deployment's ReplicaSets end in their template's hash."""
    namespace, pod = _key(labels)
    kind, name = labels.get("created_by_kind", "<none>"), labels.get("created_by_name", "")
    metadata = Metadata(name=pod, labels={"pod-template-hash": name.rpartition("-")[2]})
    return f"{namespace}/{workload_of(metadata, None if kind == '<none>' else Owner(kind=kind, name=name))}"


def _samples(pieces: list[_Piece], sizes: Mapping[str, Mapping[str, float]]) -> Samples:
    workloads, pods, nodes, times, amounts = zip(*pieces, strict=True)
    piece_of_row = np.repeat(np.arange(len(pieces)), [len(each) for each in times])
    columns = np.concatenate(amounts)
    return Samples(
        time_s=np.concatenate(times),
        workload=Names.of(list(workloads), piece_of_row),
        usage=columns[:, :2] * MILLI,
        requests=columns[:, 2:] * MILLI,
        pod=Names.of(list(pods), piece_of_row),
        node=Names.of(list(nodes), piece_of_row),
        node_sizes={
            node: (1000 * size["cpu"], size["memory"]) for node, size in sizes.items() if len(size) == 2
        },
    )

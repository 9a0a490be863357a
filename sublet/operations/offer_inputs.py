"""The inputs of the offers, read for as few nodes as a command needs."""

import asyncio
from collections.abc import Iterable, Sequence

from sublet.capacity.inputs import Inputs, Report
from sublet.cluster.api import Api
from sublet.cluster.inspection import list_nodes, list_pods_on, watch_bound_pods
from sublet.cluster.reports import read_report
from sublet.model.nodes import Node
from sublet.model.report import ReportStatus
from sublet.model.state import ClusterState
from sublet.operations.concurrency import map_concurrently


async def read_nodes(api: Api, nodes: Sequence[Node]) -> tuple[Inputs, dict[str, ReportStatus]]:
    """Reads only their own pods and reports. `Inputs` trims a report, so they are also returned whole."""
    inputs, reports = inputs_of(nodes), {}

    async def read(node: Node) -> None:
        for pod in await list_pods_on(api, node.name):
            inputs.state.pods.put(pod.key, pod)
        if status := await read_report(api, node.name):
            reports[node.name] = status
            inputs.reports.put(node.name, Report.of(node.name, status))

    await asyncio.gather(read_policy_and_profiles(api, inputs), map_concurrently(read, nodes))
    return inputs, reports


async def read_all_nodes(api: Api) -> Inputs:
    inputs = inputs_of(await list_nodes(api))
    await watch_bound_pods(api, inputs.state.pods).list_once(cached=True)
    # Last, so that no report goes stale while the pods are read.
    await asyncio.gather(*(watch.list_once(cached=True) for watch in inputs.watches(api)))
    return inputs


async def read_policy_and_profiles(api: Api, inputs: Inputs) -> None:
    """Fill in what all nodes share."""
    shared = (watch for watch in inputs.watches(api) if watch.store is not inputs.reports)
    await asyncio.gather(*(watch.list_once(cached=True) for watch in shared))


def inputs_of(nodes: Iterable[Node]) -> Inputs:
    state = ClusterState()
    for node in nodes:
        state.nodes.put(node.name, node)
    return Inputs(state)

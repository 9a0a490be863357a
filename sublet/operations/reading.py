"""The inputs of the offers, read for as few nodes as a question needs."""

import asyncio
from collections.abc import Sequence

from sublet.capacity.inputs import Inputs, Report
from sublet.cluster.api import Api
from sublet.cluster.errors import NotFound
from sublet.cluster.inspection import find_node, list_pods, watch_unfinished_pods
from sublet.cluster.reports import read_report
from sublet.model.errors import quoted
from sublet.model.nodes import Node
from sublet.model.report import NodeStatus
from sublet.model.state import ClusterState

_FEW_NODES = 32  # for more, one listing of all pods is quicker than one for each node


async def require_node(api: Api, name: str) -> Node:
    if node := await find_node(api, name):
        return node
    raise NotFound(f"there is no node {quoted(name)}; `sublet nodes` lists them")


async def read_few(api: Api, nodes: Sequence[Node]) -> tuple[Inputs, dict[str, NodeStatus]]:
    """With their reports in full."""
    inputs, reports = _inputs_of(nodes), {}

    async def read(node: str) -> None:
        for pod in await list_pods(api, node=node):
            inputs.state.pods.put(pod.key, pod)
        if status := await read_report(api, node):
            reports[node] = status
            inputs.reports.put(node, Report.of(node, status))

    shared = (watch for watch in inputs.watches(api) if watch.store is not inputs.reports)
    await asyncio.gather(*(watch.list_once() for watch in shared), *(read(node.name) for node in nodes))
    return inputs, reports


async def read_many(api: Api, nodes: Sequence[Node]) -> Inputs:
    if len(nodes) <= _FEW_NODES:
        return (await read_few(api, nodes))[0]
    inputs = _inputs_of(nodes)
    await watch_unfinished_pods(api, inputs.state.pods).list_once()
    # Last, so that no report goes stale while the pods are read.
    await asyncio.gather(*(watch.list_once() for watch in inputs.watches(api)))
    return inputs


def _inputs_of(nodes: Sequence[Node]) -> Inputs:
    state = ClusterState()
    for node in nodes:
        state.nodes.put(node.name, node)
    return Inputs(state)

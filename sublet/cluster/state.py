"""The watches behind a `ClusterState`."""

import asyncio
from typing import Any

from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch
from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject, Object, PodObject
from sublet.model.pods import read_pod
from sublet.model.state import ClusterState


def state_watches(api: Api, state: ClusterState) -> list[Watch[Any]]:
    return [
        Watch(api, path_of("v1", "namespaces"), Object, state.namespaces),
        Watch(api, path_of("v1", "nodes"), NodeObject, state.nodes, read_node),
        Watch(api, path_of("v1", "pods"), PodObject, state.pods, read_pod),
    ]


async def read_state(api: Api) -> ClusterState:
    """The cluster as the API server's cache has it, for a command that looks once."""
    state = ClusterState()
    await asyncio.gather(*(watch.list_once(cached=True) for watch in state_watches(api, state)))
    return state

"""The watches of one node: itself, and the pods bound to it."""

from collections.abc import Callable
from typing import TypeVar

from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch, watch_one
from sublet.model.objects import NodeObject, PodObject
from sublet.model.store import Store

T = TypeVar("T")


def watch_node(api: Api, name: str, store: Store[T], read: Callable[[NodeObject], T]) -> Watch[T]:
    return watch_one(api, path_of("v1", "nodes", name), NodeObject, store, read)


def watch_pods_on(api: Api, node: str, store: Store[T], read: Callable[[PodObject], T]) -> Watch[T]:
    query = {"fieldSelector": f"spec.nodeName={node}"}
    return Watch(api, path_of("v1", "pods"), PodObject, store, read, query=query)

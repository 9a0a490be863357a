"""A node, as the policies see it."""

from collections.abc import Mapping

from msgspec import Struct

from sublet.model.names import EXCLUDE_LABEL
from sublet.model.objects import NodeObject, Taint
from sublet.model.resources import Amounts, amounts
from sublet.model.sharing import shared, shared_text


class Node(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    capacity: Amounts
    allocatable: Amounts
    taints: tuple[Taint, ...]
    ready: bool
    unschedulable: bool

    @property
    def excluded(self) -> bool:
        return self.labels.get(EXCLUDE_LABEL, "").lower() == "true"


def read_node(node: NodeObject) -> Node:
    return Node(
        name=shared_text(node.metadata.name),
        uid=node.metadata.uid,
        labels=node.metadata.labels or {},
        annotations=shared(node.metadata.annotations),
        capacity=amounts(node.status.capacity),
        # The API server defaults it likewise.
        allocatable=amounts(node.status.allocatable or node.status.capacity),
        taints=tuple(node.spec.taints or ()),
        ready=any(c.type == "Ready" and c.status == "True" for c in node.status.conditions or ()),
        unschedulable=node.spec.unschedulable,
    )

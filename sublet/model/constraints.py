"""Where a pod may run, as far as the node's own labels and taints decide it."""

from functools import lru_cache

import msgspec

from sublet.model.nodes import Node
from sublet.model.objects import Json, PodSpec, Taint, Wire
from sublet.model.selectors import Requirement

_encode = msgspec.json.Encoder().encode


class Toleration(Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeTerm(Wire):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    def matches(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(node.labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": node.name}) for requirement in self.match_fields)
        )


class Constraints(Wire):
    """Pods with equal constraints usually share one object, so `id()` is a cheap cache key."""

    node_selector: dict[str, str]
    node_terms: list[NodeTerm]  # required node affinity; any one must match
    tolerations: list[Toleration]
    has_preferences: bool  # soft affinity or spreading, which only the scheduler can weigh
    depends_on_pods: bool  # required pod affinity or spreading, which `allows` does not judge

    def allows(self, node: Node) -> bool:
        return (
            node.ready
            and not node.unschedulable
            and self.node_selector.items() <= node.labels.items()
            and (not self.node_terms or any(term.matches(node) for term in self.node_terms))
            and all(
                taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in self.tolerations)
                for taint in node.taints
            )
        )


class _NodeTerms(Wire):
    node_selector_terms: list[NodeTerm] | None = None


class _NodeAffinity(Wire):
    required: _NodeTerms | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


_Parts = tuple[
    dict[str, str] | None, dict[str, Json | None] | None, list[Toleration] | None, list[Json] | None
]


def constraints_of(spec: PodSpec) -> Constraints:
    return _constraints(
        _encode((spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints))
    )


@lru_cache(maxsize=4096)
def _constraints(encoded: bytes) -> Constraints:
    selector, affinity, tolerations, spreads = msgspec.json.decode(encoded, type=_Parts)
    rules = {kind: rule for kind, rule in (affinity or {}).items() if rule}
    required = msgspec.convert(rules.get("nodeAffinity", {}), _NodeAffinity).required or _NodeTerms()
    soft_spreads = [spread.get("whenUnsatisfiable") == "ScheduleAnyway" for spread in spreads or ()]
    return Constraints(
        node_selector=selector or {},
        node_terms=required.node_selector_terms or [],
        tolerations=tolerations or [],
        has_preferences=any(soft_spreads)
        or any(rule.get("preferredDuringSchedulingIgnoredDuringExecution") for rule in rules.values()),
        depends_on_pods=not all(soft_spreads)
        or any(
            rule.get("requiredDuringSchedulingIgnoredDuringExecution")
            for kind, rule in rules.items()
            if kind != "nodeAffinity"
        ),
    )

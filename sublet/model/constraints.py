"""Where a pod may run, as far as the node's own labels and taints decide it."""

from functools import lru_cache

import msgspec

from sublet.model.errors import SubletError
from sublet.model.nodes import Node
from sublet.model.objects import Json, PodSpec, Taint, Wire
from sublet.model.selectors import Requirement, Selector

_encode = msgspec.json.Encoder().encode
_AFFINITY_FIELDS = {
    kind: f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred")
}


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
    minded: list[Selector]  # the pods that this one would rather have near it, or away from it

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


class _NodeAffinity(Wire, rename=_AFFINITY_FIELDS):
    required: _NodeTerms | None = None
    preferred: list[Json] | None = None


class _PodTerm(Wire):
    label_selector: Selector | None = None


class _WeightedPodTerm(Wire):
    pod_affinity_term: _PodTerm


class _PodAffinity(Wire, rename=_AFFINITY_FIELDS):
    required: list[_PodTerm] | None = None
    preferred: list[_WeightedPodTerm] | None = None


class _Affinity(Wire):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Spread(Wire):
    when_unsatisfiable: str = ""


_Parts = tuple[dict[str, str] | None, _Affinity | None, list[Toleration] | None, list[_Spread] | None]


def constraints_of(spec: PodSpec) -> Constraints:
    return _constraints(
        _encode((spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints))
    )


@lru_cache(maxsize=4096)
def _constraints(encoded: bytes) -> Constraints:
    try:
        selector, affinity, tolerations, spreads = msgspec.json.decode(encoded, type=_Parts)
    except msgspec.ValidationError as error:
        raise SubletError(f"the pod's affinity or tolerations are malformed: {error}") from error
    affinity = affinity or _Affinity()
    nodes = affinity.node_affinity or _NodeAffinity()
    near, away = affinity.pod_affinity or _PodAffinity(), affinity.pod_anti_affinity or _PodAffinity()
    preferred = [term.pod_affinity_term for term in (*(near.preferred or ()), *(away.preferred or ()))]
    soft_spreads = [spread.when_unsatisfiable == "ScheduleAnyway" for spread in spreads or ()]
    return Constraints(
        node_selector=selector or {},
        node_terms=(nodes.required or _NodeTerms()).node_selector_terms or [],
        tolerations=tolerations or [],
        has_preferences=bool(any(soft_spreads) or nodes.preferred or preferred),
        depends_on_pods=bool(not all(soft_spreads) or near.required or away.required),
        minded=[term.label_selector for term in (*preferred, *(near.required or ())) if term.label_selector],
    )

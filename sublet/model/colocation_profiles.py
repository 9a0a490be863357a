"""Koordinator's ClusterColocationProfile."""

import re
from collections.abc import Mapping

from msgspec import field

from sublet.model.errors import quoted
from sublet.model.objects import Json, Object, Wire
from sublet.model.selectors import Selector
from sublet.model.tiers import QOS_LABEL, Tier, tier_of

PROFILE_API_VERSION = "config.koordinator.sh/v1alpha1"
_SKIP_RESOURCES = "config.koordinator.sh/skip-update-resources"


class ProfileSpec(Wire):
    namespace_selector: Selector | None = None
    selector: Selector | None = None
    probability: int | str = 100
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    label_keys_mapping: dict[str, str] = {}
    annotation_keys_mapping: dict[str, str] = {}
    label_suffixes: dict[str, str] = {}
    scheduler_name: str = ""
    qos_class: str = ""
    priority_class_name: str = ""
    koordinator_priority: int | None = None
    patch: Json | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(100|\d{1,2})%?", str(self.probability)):
            raise ValueError(f'probability is {quoted(self.probability)}; use 0 to 100, or like "50%"')

    @property
    def percent(self) -> int:
        return int(str(self.probability).rstrip("%"))


class ColocationProfile(Object):
    spec: ProfileSpec = field(default_factory=ProfileSpec)

    @property
    def keeps_resources(self) -> bool:
        return _SKIP_RESOURCES in (self.metadata.annotations or {})

    def matches(self, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        pods, namespaces = self.spec.selector, self.spec.namespace_selector
        return (pods is None or pods.matches(labels)) and (
            namespaces is None or namespaces.matches(namespace_labels)
        )

    def tier(self, class_priority: int | None) -> Tier:
        """Where this profile alone puts a pod, given the value of the PriorityClass that it names."""
        labels = self.spec.labels | ({QOS_LABEL: self.spec.qos_class} if self.spec.qos_class else {})
        return tier_of(labels, self.spec.priority_class_name, class_priority)[0]

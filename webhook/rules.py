"""The cluster's objects that bear on admission."""

from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.objects import LimitRange, Metadata, PriorityClass
from sublet.model.store import Store
from sublet.model.tiers import SHIPPED_PRIORITY, Tier


class Rules:
    def __init__(self) -> None:
        self.profiles = Store[ColocationProfile]()
        self.priority_classes = Store[PriorityClass]()
        self.limit_ranges = Store[LimitRange]()
        self._limit_ranges_by_namespace: dict[str, dict[str, LimitRange]] = {}
        self.limit_ranges.listen(self._index)

    def limit_ranges_in(self, namespace: str) -> list[LimitRange]:
        return list(self._limit_ranges_by_namespace.get(namespace, {}).values())

    def tier_set_by(self, profile: ColocationProfile) -> Tier:
        named = self.priority_classes.get(profile.spec.priority_class_name)
        return profile.tier(named.value if named else None)

    def _index(self, old: LimitRange | None, new: LimitRange | None) -> None:
        index = self._limit_ranges_by_namespace
        if new is not None:
            index.setdefault(new.metadata.namespace, {})[new.metadata.name] = new
        elif old is not None:
            del index[old.metadata.namespace][old.metadata.name]
            if not index[old.metadata.namespace]:
                del index[old.metadata.namespace]


def shipped_priority_classes() -> list[PriorityClass]:
    """What the manifests install, for where there is no cluster to ask."""
    return [
        PriorityClass(
            metadata=Metadata(name=tier.value),
            value=value,
            preemption_policy="Never" if tier is Tier.FREE else "PreemptLowerPriority",
        )
        for tier, value in SHIPPED_PRIORITY.items()
    ]

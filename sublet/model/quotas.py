"""The API objects that bear on queues: ResourceQuotas and PodGroups."""

from typing import Literal

from msgspec import field

from sublet.model.objects import Object, ResourceList, Wire
from sublet.model.selectors import Requirement


class Scope(Wire):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: list[str] = []

    def matches(self, value: str) -> bool:
        requirement = Requirement(key=self.scope_name, operator=self.operator, values=self.values)
        return requirement.matches({self.scope_name: value} if value else {})


class ScopeSelector(Wire):
    match_expressions: list[Scope] = []


class QuotaSpec(Wire):
    hard: ResourceList = {}
    scopes: list[str] = []
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)

    @property
    def all_scopes(self) -> list[Scope]:
        return [Scope(scope_name=name) for name in self.scopes] + self.scope_selector.match_expressions


class QuotaStatus(Wire):
    used: ResourceList = {}


class ResourceQuota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class PodGroupSpec(Wire):
    min_member: int = 1
    schedule_timeout_seconds: int | None = None


class PodGroup(Object):
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)

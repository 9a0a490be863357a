"""Moving a Mid or Batch pod's CPU and memory from production's ledger to its tier's.

Native values become an explicit "0" and are never removed: the API server would fill a missing request from
the limit, and a LimitRange would fill both, putting the pod back on production's ledger.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from sublet.model.objects import Json, Requirements, ResourceList, Wire
from sublet.model.quantity import format_bytes, format_cpu, whole
from sublet.model.record import FORMAT_VERSION, AdmissionRecord
from sublet.model.resources import amount
from sublet.model.tiers import CPU, MEMORY, RESOURCES, TIER_OF_RESOURCE, TRANSLATED_TIERS, QoS, Tier

DEFAULT_CPU_MILLI = 250
DEFAULT_MEMORY_BYTES = 200 * 2**20
GENEROUS_CPU_MILLI = 64_000

_encode = msgspec.json.Encoder().encode


class _Resource(NamedTuple):
    native: str
    name: str  # in the tier's ledger
    default: int

    def spell(self, value: int) -> str:
        return str(value) if self.native == CPU else format_bytes(value)

    def spell_native(self, value: int) -> str:
        return format_cpu(value) if self.native == CPU else format_bytes(value)


_TRANSLATIONS = {
    tier: (
        _Resource(CPU, RESOURCES[tier][0], DEFAULT_CPU_MILLI),
        _Resource(MEMORY, RESOURCES[tier][1], DEFAULT_MEMORY_BYTES),
    )
    for tier in TRANSLATED_TIERS
}


class _AskingContainer(Wire):
    name: str = ""
    restart_policy: str | None = None
    resources: Any = None


class _Asking(Wire):
    """All of a pod's spec that translation reads."""

    containers: list[_AskingContainer] | None = None
    init_containers: list[_AskingContainer] | None = None
    resources: Any = None


class _Container:
    """A container's resources, being edited."""

    def __init__(self, container: Json, *, stays: bool) -> None:
        self._container = container
        self.name: str = container.get("name", "")
        self.stays = stays  # runs for as long as the pod does
        written = container.get("resources") or {}
        self.asked = Requirements(requests=written.get("requests"), limits=written.get("limits"))
        self.requests: ResourceList = dict(self.asked.requests or ())
        self.limits: ResourceList = dict(self.asked.limits or ())

    def save(self) -> None:
        lists = {"requests": self.requests} | ({"limits": self.limits} if self.limits else {})
        self._container["resources"] = (self._container.get("resources") or {}) | lists


def translate(spec: Json, tier: Tier, qos: QoS, earlier: AdmissionRecord, record: AdmissionRecord) -> None:
    """Edits `spec`, and notes in `record` what it held. Translating the result again changes nothing."""
    # Replicas ask alike, so each shape is worked out once. They then share the result: never edit it.
    spec_after, noted = _translated(_encode((msgspec.convert(spec, _Asking), earlier)), tier, qos)
    for field in ("containers", "initContainers"):
        for container, after in zip(spec.get(field) or (), spec_after.get(field) or (), strict=True):
            container["resources"] = after["resources"]
    if "resources" in spec_after:
        spec["resources"] = spec_after["resources"]
    else:
        spec.pop("resources", None)
    record.asked, record.asked_for_pod = noted.asked, noted.asked_for_pod
    record.defaulted, record.injected_cpu_limit = noted.defaulted, noted.injected_cpu_limit


@lru_cache(maxsize=256)
def _translated(asked: bytes, tier: Tier, qos: QoS) -> tuple[Json, AdmissionRecord]:
    spec, earlier = msgspec.json.decode(asked, type=tuple[Json, AdmissionRecord])
    record = AdmissionRecord(version=FORMAT_VERSION)
    containers = [_Container(container, stays=True) for container in spec.get("containers") or ()]
    for container in spec.get("initContainers") or ():
        containers.append(_Container(container, stays=container.get("restartPolicy") == "Always"))
    pod_level = _Container(spec, stays=True)
    _note_what_was_asked(containers, pod_level, earlier, record)

    for resource in _TRANSLATIONS[tier]:
        for container in containers:
            _move(container, resource, qos)
        _move_pod_level(pod_level, containers, resource, qos)
        if not any(whole(container.requests.get(resource.name)) for container in containers):
            _top_up(containers, resource, resource.default)
            record.defaulted = sorted({*record.defaulted, resource.name})

    if pod_level.limits:
        pod_level.save()
    else:
        spec.pop("resources", None)  # while it is there, it alone decides the QoS class
        if qos is QoS.LS:
            _make_burstable(containers, RESOURCES[tier][0], record)
    for container in containers:
        container.save()
    return spec, record


def _note_what_was_asked(
    containers: list[_Container], pod_level: _Container, earlier: AdmissionRecord, record: AdmissionRecord
) -> None:
    seen_before = False
    for container in containers:
        translated = container.name in earlier.asked and (
            container.requests.get(CPU) == "0" or not TIER_OF_RESOURCE.keys().isdisjoint(container.requests)
        )
        record.asked[container.name] = earlier.asked[container.name] if translated else container.asked
        seen_before |= translated
    if pod_level.requests or pod_level.limits:
        record.asked_for_pod = pod_level.asked
    if seen_before:
        record.asked_for_pod = earlier.asked_for_pod or record.asked_for_pod
        record.defaulted, record.injected_cpu_limit = earlier.defaulted, earlier.injected_cpu_limit


def _move(container: _Container, resource: _Resource, qos: QoS) -> None:
    """What is already written under the tier's name wins: a native value may be a LimitRange's default."""
    requests, limits, native, name = container.requests, container.limits, resource.native, resource.name
    native_limit = amount(native, limits.get(native))
    native_request = amount(native, requests[native]) if native in requests else native_limit
    written = name in requests or name in limits

    if name in limits:
        requests.setdefault(name, limits[name])
    if not whole(requests.get(name)) and (native_request or (native_limit and not written)):
        requests[name] = resource.spell(native_request)
    # An LS pod's native limit stays, so seeing one beside a tier request is no reason to copy it.
    if native_limit and name not in limits and (qos is QoS.BE or not written):
        limits[name] = resource.spell(max(native_limit, whole(requests.setdefault(name, "0"))))

    requests[native] = "0"
    if qos is QoS.BE:
        limits[native] = "0"
        return
    limit = whole(limits.get(name)) or (native_limit and max(native_limit, whole(requests.get(name))))
    if limit != native_limit:
        limits[native] = resource.spell_native(limit)


def _move_pod_level(pod: _Container, containers: list[_Container], resource: _Resource, qos: QoS) -> None:
    """Tier names are not allowed at pod level, so the containers carry the charge."""
    native, name = resource.native, resource.name
    limit = amount(native, pod.limits.get(native))
    charged = sum(whole(container.requests.get(name)) for container in containers if container.stays)
    request = amount(native, pod.requests[native]) if native in pod.requests else charged or limit
    if limit and qos is QoS.BE:
        for container in containers:
            container.requests.setdefault(name, "0")
            container.limits.setdefault(name, resource.spell(limit))
    if qos is QoS.BE or not limit:
        pod.limits.pop(native, None)
    pod.requests[native] = "0"
    _top_up(containers, resource, request - charged)


def _top_up(containers: list[_Container], resource: _Resource, missing: int) -> None:
    """Add to the first containers' requests, each up to its limit."""
    for container in containers:
        if missing > 0 and container.stays:
            request = whole(container.requests.get(resource.name))
            limit = whole(container.limits.get(resource.name))
            added = min(missing, limit - request) if limit else missing
            if added > 0:
                container.requests[resource.name] = resource.spell(request + added)
                missing -= added


def _make_burstable(containers: list[_Container], cpu_name: str, record: AdmissionRecord) -> None:
    """With no limit at all it would be BestEffort. A made-up CPU limit is harmless; a memory limit kills."""
    if any(amount(name, container.limits.get(name)) for container in containers for name in (CPU, MEMORY)):
        return
    for container in containers:
        if request := whole(container.requests.get(cpu_name)):
            container.limits[CPU] = format_cpu(max(GENEROUS_CPU_MILLI, request))
            record.injected_cpu_limit = container.name
            return

"""What a pod's spec asks of a node."""

from functools import lru_cache

import msgspec
from msgspec import Struct

from sublet.model.objects import ContainerSpec, PodObject, PodSpec, Requirements, ResourceList
from sublet.model.resources import Amounts, Container, Role, amounts, effective
from sublet.model.tiers import CPU, MEMORY

_Parts = tuple[
    list[ContainerSpec] | None, list[ContainerSpec] | None, Requirements | None, ResourceList | None
]
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Parts).decode


class Footprint(Struct, frozen=True, gc=False):
    containers: tuple[Container, ...]  # init containers and sidecars first
    requests: Amounts  # what the scheduler charges; no zeros
    limits: Amounts  # a pod-level limit, or the total where every container has one
    overhead: Amounts  # the RuntimeClass's, included in `requests`
    guaranteed: bool  # whether Kubernetes classes it so
    has_host_ports: bool


def footprint_of(spec: PodSpec) -> Footprint:
    # Replicas encode alike, so each shape is worked out once and held once.
    return _footprint(_encode((spec.init_containers, spec.containers, spec.resources, spec.overhead)))


def resized_requests(pod: PodObject) -> Amounts | None:
    """During an in-place resize, the scheduler charges each container the larger of wanted and held."""
    resize = [c for c in pod.status.conditions or () if c.type.startswith("PodResize")]
    if not resize:
        return None
    infeasible = any(condition.reason == "Infeasible" for condition in resize)
    statuses = {
        status.name: status
        for status in (*(pod.status.container_statuses or ()), *(pod.status.init_container_statuses or ()))
    }
    steps = []
    for container in footprint_of(pod.spec).containers:
        candidates = [container.requests]
        if (status := statuses.get(container.name)) and status.resources and container.role is not Role.INIT:
            held: list[Amounts] = [amounts(status.resources.requests), amounts(status.allocated_resources)]
            candidates = held if infeasible else candidates + held
        steps.append((container.role, effective((Role.INIT, candidate) for candidate in candidates)))
    return _pod_requests(effective(steps), pod.spec.resources, pod.spec.overhead)


@lru_cache(maxsize=8192)
def _footprint(encoded: bytes) -> Footprint:
    init_specs, main_specs, pod_level, overhead = _decode(encoded)
    specs = [(s, Role.SIDECAR if s.restart_policy == "Always" else Role.INIT) for s in init_specs or ()]
    specs += [(spec, Role.MAIN) for spec in main_specs or ()]
    containers = tuple(_container(spec, role) for spec, role in specs)
    limits = effective((container.role, container.limits) for container in containers)
    limits = {name: total for name, total in limits.items() if all(name in c.limits for c in containers)}
    return Footprint(
        containers,
        _pod_requests(effective((c.role, c.requests) for c in containers), pod_level, overhead),
        limits | _positive(amounts(pod_level.limits if pod_level else None)),
        overhead=amounts(overhead),
        guaranteed=all(
            holder.requests.get(name) == holder.limits.get(name, -1)
            for holder in (
                [_container(ContainerSpec(resources=pod_level), Role.MAIN)] if pod_level else containers
            )
            for name in (CPU, MEMORY)
        ),
        has_host_ports=any(port.host_port for spec, _ in specs for port in spec.ports or ()),
    )


def _container(spec: ContainerSpec, role: Role) -> Container:
    resources = spec.resources or Requirements()
    limits = amounts(resources.limits)
    # The API server fills a missing request from the limit; a hand-written pod has not been there.
    return Container(spec.name, role, limits | amounts(resources.requests), _positive(limits))


def _pod_requests(
    total: dict[str, int], pod_level: Requirements | None, overhead: ResourceList | None
) -> Amounts:
    total = total | amounts(pod_level.requests if pod_level else None)
    return _positive(effective([(Role.MAIN, total), (Role.MAIN, amounts(overhead))]))


def _positive(values: Amounts) -> dict[str, int]:
    return {name: value for name, value in values.items() if value}

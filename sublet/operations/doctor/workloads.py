"""Users' objects that do not work with the tiers."""

from collections.abc import Iterable, Iterator, Sequence

from sublet.cluster.inspection import Autoscaler
from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.limit_ranges import conflicts
from sublet.model.names import ADMISSION_ANNOTATION, EXEMPT_NAMESPACES
from sublet.model.objects import LimitRange
from sublet.model.pods import Pod
from sublet.model.state import ClusterState
from sublet.model.tiers import CPU, RESOURCES, TRANSLATED_TIERS, Tier
from sublet.operations.explain.pod import missed_admission
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import counted, name_some

_RESTART = "delete them, so that their controllers create them again"


def about_admission(state: ClusterState, profiles: Sequence[ColocationProfile]) -> Iterator[Finding]:
    if missed := [pod.key for pod in state.pods.values() if missed_admission(pod)]:
        message = f"{counted(len(missed), 'tier pod')} never passed the webhook: {name_some(missed)}"
        yield Finding("admission", Level.WARNING, message, _RESTART)
    unseen = [
        pod
        for pod in (state.pods.values() if profiles else ())
        if pod.is_production
        and ADMISSION_ANNOTATION not in pod.annotations
        and pod.namespace not in EXEMPT_NAMESPACES
    ]
    for profile in profiles:
        if matching := [
            p.key for p in unseen if profile.matches(p.labels, state.namespace_labels(p.namespace))
        ]:
            message = (
                f"The colocation profile {profile.metadata.name} was never applied to {name_some(matching)}"
            )
            yield Finding("admission", Level.WARNING, message, _RESTART)


def about_limit_ranges(limit_ranges: Iterable[LimitRange], pods: Iterable[Pod]) -> Iterator[Finding]:
    """`pods` include templates: where a LimitRange conflicts, the pods themselves are never created."""
    wanted_in = {pod.namespace for pod in pods if pod.tier in TRANSLATED_TIERS}
    for limit_range in limit_ranges:
        if (namespace := limit_range.metadata.namespace) not in EXEMPT_NAMESPACES:
            for conflict in conflicts([limit_range]):
                message, _, remedy = conflict.rpartition("; ")
                yield Finding(
                    "limit ranges", Level.BROKEN if namespace in wanted_in else Level.WARNING, message, remedy
                )


def about_autoscalers(autoscalers: Iterable[Autoscaler], pods: Iterable[Pod]) -> Iterator[Finding]:
    translated = {
        pod.workload
        for pod in pods
        # A profile can have admission leave a pod's native requests.
        if pod.tier in TRANSLATED_TIERS
        and not (ADMISSION_ANNOTATION in pod.annotations and CPU in pod.requests)
    }
    for autoscaler in autoscalers:
        metadata, target = autoscaler.metadata, autoscaler.spec.scale_target_ref
        workload = f"{metadata.namespace}/{target.get('kind')}/{target.get('name')}"
        for metric in autoscaler.spec.metrics if workload in translated else ():
            source = metric.get("resource") or metric.get("containerResource") or {}
            if source.get("name") in RESOURCES[Tier.PROD] and source["target"]["type"] == "Utilization":
                yield Finding(
                    "autoscalers",
                    Level.BROKEN,
                    f"The HPA {metadata.key} targets the {source['name']} Utilization of {workload}, whose "
                    "native requests are 0, so it cannot scale",
                    f"use AverageValue, or the Pods metric sublet_pod_{source['name']}_request_ratio",
                )

"""What an uninstall drains, removes and keeps."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from sublet.cluster.installation import Part
from sublet.model.names import ADMISSION_ANNOTATION, DEFAULT_SCHEDULER, SCHEDULER, SCHEDULER_NAMES
from sublet.model.pods import Pod
from sublet.model.tiers import Tier
from sublet.operations.phrases import name_some
from sublet.queues.tickets import GATE


class DrainedPod(Struct, frozen=True, rename="camel"):
    pod: str
    tier: Tier
    node: str  # empty for a pending pod
    workload: str  # empty if no controller will replace it


class UninstallPlan(Struct, frozen=True, rename="camel"):
    drain: list[DrainedPod]
    release: list[str]  # pods that only lose our gate
    nodes: list[str]  # whose figures are ours
    delete: list[str]  # as Kind/name
    keep: dict[str, str]  # and why
    edit: dict[str, str]  # workloads whose next pods cannot run without Sublet, and why


def needs_sublet(pod: Pod, nodes: Collection[str]) -> bool:
    """Whether it would run without its limits, or never run, once Sublet has gone.

    `nodes` are those whose figures are ours. Elsewhere, a tier's resources may be Koordinator's.
    What replaces it is not translated: it makes an ordinary reservation, whatever tier it still names.
    """
    admitted = not pod.is_production and ADMISSION_ANNOTATION in pod.annotations
    return admitted or (pod.node in nodes and pod.asks_for_tier_resources)


def _must_leave(pod: Pod, nodes: Collection[str]) -> bool:
    """Also the pending pods that their authors tied to us. Their replacements would be no better."""
    tied = pod.scheduler == SCHEDULER or (bool(nodes) and pod.asks_for_tier_resources)
    return needs_sublet(pod, nodes) or (tied and not pod.node)


def plan_uninstall(
    pods: Iterable[Pod],
    templates: Sequence[Pod],
    nodes: Collection[str],
    parts: Sequence[Part],
    objects_defined: Mapping[str, int],
) -> UninstallPlan:
    """`objects_defined` counts the objects of each definition whose objects users write."""
    leaving: list[Pod] = []
    staying: list[Pod] = []
    for pod in pods:
        (leaving if _must_leave(pod, nodes) else staying).append(pod)
    # A pod that names a missing PriorityClass is refused, and production may name koord-prod.
    # A leaving pod may have had its class from admission, so its template counts instead, if there is one.
    templated = {template.workload for template in templates}
    users = defaultdict(set)  # workloads, by PriorityClass
    for pod in (*staying, *templates, *(p for p in leaving if p.owner and p.workload not in templated)):
        users[pod.priority_class].add(pod.workload)
    keep = {}
    for part in parts:
        if part.kind == "PriorityClass" and users[part.name]:
            keep[part.key] = f"it is named by {name_some(users[part.name])}"
        elif count := objects_defined.get(part.name):
            keep[part.key] = f"deleting it would delete {count} of your own objects"
    stranded = (*templates, *(pod for pod in staying if not pod.node))
    return UninstallPlan(
        drain=[
            DrainedPod(pod.key, pod.tier, pod.node, pod.workload if pod.owner else "")
            for pod in sorted(leaving, key=lambda pod: pod.key)
        ],
        release=sorted(pod.key for pod in staying if GATE in pod.gates),
        nodes=sorted(nodes),
        delete=[part.key for part in parts if part.key not in keep],
        keep=keep,
        edit={pod.workload: why for pod in stranded if (why := _why_stranded(pod))},
    )


def _why_stranded(pod: Pod) -> str:
    if pod.asks_for_tier_resources:
        return "it asks for a tier's resources by name; ask for cpu and memory"
    if pod.scheduler in SCHEDULER_NAMES:
        return f"it names the scheduler {pod.scheduler}; use {DEFAULT_SCHEDULER}, unless you run that one"
    return ""

"""The objects that hold a pod template."""

import msgspec

from sublet.model.objects import Json, PodObject

_TEMPLATE = ("spec", "template")
TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(
        ("Deployment", "StatefulSet", "Job", "DaemonSet", "ReplicaSet", "ReplicationController"), _TEMPLATE
    ),
}


def template_of(workload: Json, kind: str) -> Json:
    """The template itself, not a copy, once its fields are known to be well typed."""
    template = workload
    for key in TEMPLATE_PATHS[kind]:
        template = template.get(key) or {}
        msgspec.convert(template, Json)
    msgspec.convert(template, PodObject)
    return template if template.keys() >= {"metadata", "spec"} else {"metadata": {}, "spec": {}}

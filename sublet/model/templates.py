"""The pods that a cluster's workloads would create next."""

from msgspec import field

from sublet.model.objects import Metadata, Object, Owner, PodObject, Wire
from sublet.model.pods import Pod, read_pod


class _Spec(Wire):
    template: PodObject = field(default_factory=PodObject)
    job_template: "Workload | None" = None


class Workload(Object):
    """A Deployment, StatefulSet, DaemonSet or CronJob."""

    spec: _Spec = field(default_factory=_Spec)


def read_template(kind: str, workload: Workload) -> Pod:
    """As its author wrote it, before admission. It has its workload's name."""
    template = (workload.spec.job_template or workload).spec.template
    metadata = Metadata(
        name=workload.metadata.name,
        namespace=workload.metadata.namespace,
        labels=template.metadata.labels,
        annotations=template.metadata.annotations,
        owner_references=[Owner(kind=kind, name=workload.metadata.name, controller=True)],
    )
    return read_pod(PodObject(metadata=metadata, spec=template.spec))

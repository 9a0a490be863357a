"""Manifests that show only what a test cares about, and the model values read from them."""

import uuid

import msgspec

from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject, PodObject
from sublet.model.pods import read_pod
from sublet.model.quantity import milli
from sublet.model.state import ClusterState
from sublet.model.tiers import QOS_LABEL, RESOURCES, TIER_LABEL, TRANSLATED_TIERS, Tier


def container(name="app", requests=None, limits=None, **fields):
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod_manifest(
    name="web", *, tier=None, qos=None, cpu="1", memory="1Gi", limits=None, namespace="default",
    labels=None, annotations=None, **spec,
):  # fmt: skip
    """A pod as its author writes it. Other keywords are fields of the spec."""
    labels = {k: str(v) for k, v in ((TIER_LABEL, tier), (QOS_LABEL, qos)) if v} | (labels or {})
    requests = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {"containers": [container(requests=requests, limits=limits)], **spec},
    }


def admitted_manifest(name="web", *, tier=Tier.PROD, cpu="1", memory="1Gi", node="", owner=None, **fields):
    """A pod as the API server holds it, charged to its tier. `owner` is like `StatefulSet/db`."""
    cpu_name, memory_name = RESOURCES[tier]
    requests = {cpu_name: str(milli(cpu)) if tier in TRANSLATED_TIERS else cpu, memory_name: memory}
    phase = fields.pop("phase", "Running" if node else "Pending")
    fields.setdefault("containers", [container(requests=requests)])
    pod = pod_manifest(name, tier=None if tier is Tier.PROD else tier, nodeName=node, **fields)
    pod["metadata"]["uid"] = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{pod['metadata']['namespace']}/{name}"))
    if owner:
        kind, owner_name = owner.split("/")
        pod["metadata"]["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": owner, "controller": True}
        ]
    return pod | {"status": {"phase": phase}}


def node_manifest(name="node", *, cpu="16", memory="64Gi", mid=None, batch=None, pods=110, labels=None):
    """A Ready node. `mid` and `batch` are (cores, memory)."""
    figures = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    for tier, offer in ((Tier.MID, mid), (Tier.BATCH, batch)):
        if offer:
            figures |= dict(zip(RESOURCES[tier], (str(milli(offer[0])), offer[1]), strict=True))
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "status": {
            "capacity": figures,
            "allocatable": figures,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def deployment_manifest(pod, replicas=1):
    name = pod["metadata"]["name"]
    labels = pod["metadata"].get("labels", {}) | {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": pod["metadata"]["namespace"]},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def as_pod(manifest):
    return read_pod(msgspec.convert(manifest, PodObject))


def make_pod(name="web", **fields):
    return as_pod(admitted_manifest(name, **fields))


def make_node(name="node", **fields):
    return read_node(msgspec.convert(node_manifest(name, **fields), NodeObject))


def make_state(nodes=(), pods=()):
    state = ClusterState()
    for node in nodes:
        state.nodes.put(node.name, node)
    for pod in pods:
        state.pods.put(pod.key, pod)
    return state


def bound_on(state, node):
    """The node's ledgers, by resource."""
    return {name: int(column[state.row_of(node)]) for name, column in state.bound.items()}

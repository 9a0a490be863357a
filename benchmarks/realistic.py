"""Pods and nodes as large as real ones: sidecars, probes, environment, managed fields and status."""

import hashlib
import uuid

from sublet.model.quantity import milli
from sublet.model.tiers import QOS_LABEL, RESOURCES, TIER_LABEL, TRANSLATED_TIERS, Tier
from tests.support.builders import node_manifest

LONG_AGO = "2026-01-01T00:00:00Z"


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _container(name, cpu, memory, token_volume):
    return {
        "name": name,
        "image": f"registry.example.com/shop/{name}:1.42.7",
        "ports": [{"name": name, "containerPort": 8000 + len(name), "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{n}", "value": f"https://service-{n}.example.com/v1"} for n in range(6)],
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": "2", "memory": "4Gi"}},
        "volumeMounts": [{"name": token_volume, "mountPath": "/var/run/secrets/token", "readOnly": True}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8000}, "periodSeconds": 10},
    }


def written_pod(name, tier=Tier.MID, workload="shop", namespace="default", cpu="500m"):
    """As a ReplicaSet creates it: an application, a log shipper and a proxy sidecar."""
    volume, revision = f"token-{_digest(name)[:5]}", _digest(workload)[:10]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"{workload}-{revision}",
        "controller": True,
    }
    labels = {"app": workload, "team": namespace, "version": "1.42.7", "pod-template-hash": revision}
    spec = {
        "initContainers": [_container("proxy", "100m", "128Mi", volume) | {"restartPolicy": "Always"}],
        "containers": [_container("app", cpu, "1Gi", volume), _container("logs", "50m", "64Mi", volume)],
        "volumes": [{"name": volume, "projected": {"sources": [{"downwardAPI": {"items": []}}]}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels,
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": _digest(workload)},
            "ownerReferences": [owner | {"uid": str(uuid.uuid5(uuid.NAMESPACE_URL, workload))}],
        },
        "spec": spec | ({} if tier is Tier.PROD else {"priorityClassName": tier.value}),
    }


def stored_pod(name, tier=Tier.MID, node="", **fields):
    """As the API server holds it after admission; running, if it has a node."""
    pod = written_pod(name, tier, **fields)
    metadata, spec = pod["metadata"], pod["spec"]
    containers = [*spec["initContainers"], *spec["containers"]]
    metadata |= {"uid": str(uuid.uuid5(uuid.NAMESPACE_URL, name)), "creationTimestamp": LONG_AGO}
    owned = {f'k:{{"name":"{c["name"]}"}}': {f"f:{field}": {} for field in c} for c in containers}
    manager = {"manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1"}
    metadata["managedFields"] = [
        manager | {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:containers": owned}}}
    ]
    if tier in TRANSLATED_TIERS:
        metadata["labels"] |= {TIER_LABEL: tier.value, QOS_LABEL: "LS" if tier is Tier.MID else "BE"}
        spec |= {"schedulerName": "sublet-scheduler", "priority": -3}
        for container in containers:
            requests = container["resources"]["requests"]
            requests |= dict(
                zip(RESOURCES[tier], (str(milli(requests["cpu"])), requests["memory"]), strict=True)
            )
            requests |= {"cpu": "0", "memory": "0"}
    if not node:
        return pod | {"status": {"phase": "Pending"}}
    spec["nodeName"] = node
    statuses = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"{container['image']}@sha256:{_digest(container['name'])}",
            "containerID": f"containerd://{_digest(name + container['name'])}",
            "state": {"running": {"startedAt": LONG_AGO}},
            "ready": True,
            "restartCount": 0,
        }
        for container in containers
    ]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": LONG_AGO} for kind in kinds]
    status = {
        "initContainerStatuses": statuses[:1],
        "containerStatuses": statuses[1:],
        "conditions": conditions,
    }
    return pod | {"status": {"phase": "Running", "startTime": LONG_AGO} | status}


def stored_node(number, **fields):
    labels = {"topology.kubernetes.io/zone": f"zone-{number % 3}", "kubernetes.io/os": "linux"}
    node = node_manifest(f"node-{number:04}", cpu="64", memory="256Gi", labels=labels, **fields)
    node["metadata"] |= {"uid": str(uuid.UUID(int=number + 1)), "creationTimestamp": LONG_AGO}
    node["status"]["images"] = [
        {"names": [f"example.com/{n}@sha256:{_digest(str(n))}"], "sizeBytes": 10**8} for n in range(10)
    ]
    return node

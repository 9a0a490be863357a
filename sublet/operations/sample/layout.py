"""The sample cluster's nodes, workloads, policy and queues."""

import json
from typing import NamedTuple

from sublet.model.objects import Json
from sublet.model.tiers import Tier

CORES, GIB = 32, 128
# The README's curl lines need an answer that never changes: these two take a Mid pod, and node-3 does not.
STEADY_NODES = ("node-1", "node-2")
HOT_NODE = "node-3"
LEAKING_NODE = "node-6"


class App(NamedTuple):
    """Pods that are alike. Usage is a share of the request, and follows the day from `low` to `high`."""

    namespace: str
    name: str
    tier: Tier
    cores: int
    gib: int
    low: float
    high: float
    peak_hour: float = 0
    memory: float = 0.8


WEB = App("shop", "web", Tier.PROD, 6, 16, 0.12, 0.5, 19, 0.4)
CHECKOUT = App("shop", "checkout", Tier.PROD, 4, 12, 0.08, 0.45, 20, 0.35)
SEARCH = App("shop", "search", Tier.PROD, 8, 32, 0.15, 0.45, 13, 0.5)
DATABASE = App("data", "postgres", Tier.PROD, 8, 40, 0.2, 0.4, 2, 0.55)
CACHE = App("data", "cache", Tier.PROD, 4, 40, 0.1, 0.2, 18, 0.3)
ENCODER = App("media", "encoder", Tier.PROD, 10, 24, 0.93, 0.95, 21, 0.6)
INDEXER = App("shop", "indexer", Tier.MID, 2, 6, 0.5, 0.8, 4)
RANKER = App("ml", "ranker", Tier.MID, 4, 12, 0.5, 0.85, 15)
JOBS = (
    App("analytics", "etl", Tier.BATCH, 2, 6, 0.8, 0.95),
    App("analytics", "rollup", Tier.BATCH, 1, 3, 0.7, 0.9),
    App("ml", "train", Tier.BATCH, 4, 10, 0.9, 1),
    App("ci", "build", Tier.BATCH, 2, 4, 0.6, 1),
)

PODS_BY_NODE = {
    "node-1": (WEB, WEB, SEARCH, INDEXER),
    "node-2": (WEB, DATABASE, CHECKOUT, CHECKOUT, INDEXER),
    HOT_NODE: (ENCODER, ENCODER, ENCODER),
    "node-4": (WEB, WEB, WEB, SEARCH, CHECKOUT, RANKER, INDEXER),
    "node-5": (DATABASE, DATABASE, SEARCH, CHECKOUT, RANKER, INDEXER, INDEXER),
    LEAKING_NODE: (CACHE, CACHE, WEB, WEB, CHECKOUT, INDEXER),
    "node-7": (SEARCH, SEARCH, WEB, WEB, RANKER, RANKER),
    "node-8": (WEB, CHECKOUT, CHECKOUT, DATABASE, SEARCH, RANKER, INDEXER),
}
APPS = {app.name: app for apps in (JOBS, *PODS_BY_NODE.values()) for app in apps}

_PACE = {"metricReportIntervalSeconds": 2, "updateTimeThresholdSeconds": 10, "settleSeconds": 2}
_STEADY = {
    "nodeSelector": {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": STEADY_NODES}]
    },
    "midCPUThresholdPercent": 20,
    "midMemoryThresholdPercent": 20,
}
POLICY = {
    "colocation-config": json.dumps(_PACE | {"metricAggregateDurationSeconds": 10, "nodeConfigs": [_STEADY]}),
    "resource-threshold-config": json.dumps({"clusterStrategy": {"evictCoolDownSeconds": 20}}),
}
QUEUES = """
partitions:
  - name: default
    placementrules:
      - {name: provided, create: true}
      - {name: tag, value: namespace, create: true}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: jobs
            resources: {max: {vcore: 64}}
            queues:
              - {name: analytics, resources: {max: {vcore: 30, memory: 96Gi}}}
              - {name: ml, resources: {max: {vcore: 24, memory: 64Gi}}}
              - {name: ci, resources: {max: {vcore: 10, memory: 24Gi}}}
"""


def node_manifest(name: str) -> Json:
    capacity = {"cpu": CORES, "memory": f"{GIB}Gi", "pods": 110}
    return {
        "metadata": {"name": name, "uid": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod_manifest(app: App, number: int) -> Json:
    name, is_job = f"{app.name}-{number}", app in JOBS
    labels = {"app": app.name} | ({"queue": f"root.jobs.{app.namespace}"} if is_job else {})
    owner = {"kind": "Job" if is_job else "StatefulSet", "name": app.name, "controller": True}
    container = {"name": "app", "resources": {"requests": {"cpu": app.cores, "memory": f"{app.gib}Gi"}}}
    metadata = {"namespace": app.namespace, "name": name, "uid": name, "labels": labels}
    return {
        "metadata": metadata | {"ownerReferences": [owner]},
        "spec": {"priorityClassName": app.tier.value, "containers": [container]},
    }

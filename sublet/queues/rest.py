"""The documents of YuniKorn's read-only REST API, so that its dashboards and scripts keep working."""

from collections import Counter

from sublet.model.objects import Json
from sublet.model.state import PODS
from sublet.queues.applications import Application, Ask, Stage
from sublet.queues.config import PARTITION
from sublet.queues.engine import Engine
from sublet.queues.shapes import total_of
from sublet.queues.tree import Queue
from sublet.queues.units import add

# What a route's state selects. A pod that no queue takes is refused outright, so none is ever Rejected.
SELECTIONS = {
    "active": ("Accepted", "Running"),
    "completed": ("Completed", "Failed"),
    "rejected": (),
    **{
        state: (state.title(),)
        for state in ("new", "accepted", "running", "completing", "failing", "resuming")
    },
}


def state_of(application: Application) -> str:
    if application.live:
        return "Running" if application.releases else "Accepted"
    deciding = [ask for ask in application.asks if ask.is_driver] or [next(reversed(application.asks))]
    return "Completed" if deciding[-1].pod.phase == "Succeeded" else "Failed"


def partition_document(engine: Engine, states: Counter[str]) -> Json:
    root = engine.tree.root
    return {
        "clusterId": "sublet",
        "name": PARTITION,
        "state": "Active",
        "capacity": {"capacity": root.size, "usedCapacity": root.used, "utilization": _percentages(root)},
        "applications": {**states, "total": states.total()},
        "totalNodes": len(engine.sources.state.nodes),
        "totalContainers": root.used.get(PODS, 0),
        "preemptionEnabled": engine.tree.config.preemption,
    }


def queue_document(queue: Queue) -> Json:
    """Without its children."""
    limited = [above for above in queue.lineage if above.limit]
    heads = [line.entries[0][-2] for line in queue.lines.values() if line.entries]
    return {
        "queuename": queue.path,
        "status": "Active",
        "partition": PARTITION,
        "parent": queue.parent.path if queue.parent else "",
        "isLeaf": queue.is_leaf,
        "isManaged": queue.config is not None,
        "properties": queue.terms.properties,
        "sortingPolicy": queue.properties.sort_policy,
        "maxResource": queue.limit if queue.parent else queue.size,
        "guaranteedResource": queue.terms.guaranteed,
        "allocatedResource": dict(queue.used),
        "pendingResource": dict(queue.waiting),
        "preemptingResource": dict(queue.leaving),
        "headroom": {
            name: max(0, min(above.room(name) for above in limited if name in above.limit))
            for name in {name for above in limited for name in above.limit}
        },
        "absUsedCapacity": _percentages(queue),
        "maxRunningApps": queue.max_applications,
        "runningApps": queue.applications_running,
        "currentPriority": max(heads, default=0) + queue.properties.priority_offset,
        "childNames": list(queue.children),
        "children": [],
    }


def application_document(application: Application, pods: list[Json]) -> Json:
    """`pods` has the `pod_document` of each of its pods that is not done."""
    pending: dict[str, int] = {}
    requests = [pod for pod in pods if "nodeId" not in pod]
    for request in requests:
        add(pending, request["resource"])
    gang = next(iter(application.asks)).gang if application.asks else None
    booked = [booking.want for bookings in gang.bookings.values() for booking in bookings] if gang else []
    return {
        "applicationID": application.id,
        "partition": PARTITION,
        "namespace": application.namespace,
        "queueName": application.leaf.path,
        "user": application.user.name,
        "groups": application.user.groups,
        "applicationState": state_of(application) if application.asks else "Completed",
        "submissionTime": _nanoseconds(application.submitted_at),
        "finishedTime": None if application.live else _nanoseconds(application.ended_at) or None,
        "usedResource": dict(application.used),
        "pendingResource": pending,
        "placeholderResource": total_of(booked),
        "requests": requests,
        "allocations": [pod for pod in pods if "nodeId" in pod],
        "rejectedMessage": "",
    }


def pod_document(ask: Ask) -> Json:
    document = {
        "allocationKey": ask.pod.uid,
        "allocationTags": {"kubernetes.io/meta/podName": ask.pod.name},
        "applicationId": ask.application.id,
        "resource": ask.shape.charge,
        "priority": str(ask.pod.priority),
        "taskGroupName": ask.part,
        "requestTime": _nanoseconds(ask.pod.created_at),
    }
    if ask.stage is Stage.RELEASED:
        document |= {"nodeId": ask.pod.node, "allocationTime": _nanoseconds(ask.since)}
    return document


def _percentages(queue: Queue) -> dict[str, int]:
    maximum = queue.limit if queue.parent else queue.size
    return {name: 100 * queue.used.get(name, 0) // most for name, most in maximum.items() if most}


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1000) * 1_000_000

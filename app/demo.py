"""The built-in sample cluster."""

import json

import msgspec

from app.service import Service
from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject
from sublet.model.tiers import BATCH_CPU, BATCH_MEMORY, MID_CPU, MID_MEMORY
from webhook.rules import shipped_priority_classes


def populate(service: Service) -> None:
    for priority_class in shipped_priority_classes():
        service.admission.rules.priority_classes.put(priority_class.metadata.name, priority_class)
    for name, cores in (("node-1", 8), ("node-2", 4), ("node-3", 0)):
        figures = {
            "cpu": 32,
            "memory": "128Gi",
            "pods": 110,
            MID_CPU: cores * 1000,
            MID_MEMORY: f"{cores * 4}Gi",
        }
        figures |= {BATCH_CPU: 6000, BATCH_MEMORY: "24Gi"}
        node = {"metadata": {"name": name}, "status": {"allocatable": figures}}
        service.state.nodes.put(name, read_node(msgspec.convert(node, NodeObject)))


def greeting(url: str) -> str:
    container = {"name": "app", "resources": {"requests": {MID_CPU: "2000"}}}
    pod = {"spec": {"priorityClassName": "koord-mid", "containers": [container]}}
    body = json.dumps({"Pod": pod, "NodeNames": ["node-1", "node-2", "node-3"]}, separators=(",", ":"))
    return f"Sublet is serving a sample cluster at {url}. Try:\n\n  curl -s {url}/filter -d '{body}'\n"

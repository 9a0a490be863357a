"""Does memory level off? Half a day of the soak's workloads, in one process and with no API server."""

import asyncio
import os

import msgspec

from app.server import create_service
from app.settings import Settings
from benchmarks.large_cluster import memory_mib
from benchmarks.realistic import stored_node, stored_pod, written_pod
from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject
from sublet.queues.tracker import Tracker
from tests.support.builders import as_pod
from tests.support.reviews import review_of
from webhook.review import Reviewer

WORKLOADS, REPORTS = 40_000, 10


async def main():
    service = create_service(None, Settings())
    state, service.extender.synced = service.state, True
    node = read_node(msgspec.convert(stored_node(0, mid=("16", "64Gi")), NodeObject))
    state.nodes.put(node.name, node)
    for number in range(1, WORKLOADS + 1):
        name, workload = f"pod-{number}", f"job-{number}"
        review = review_of(written_pod(name, workload=workload), namespace="default")
        _, admitted = await service.part(Reviewer).mutate(msgspec.json.encode(review))
        candidates = {"Pod": stored_pod(name, workload=workload), "NodeNames": [node.name]}
        _, filtered = await service.extender.filter(msgspec.json.encode(candidates))
        assert b'"patch"' in admitted, admitted
        assert msgspec.json.decode(filtered)["NodeNames"], filtered
        pod = as_pod(stored_pod(name, node=node.name, workload=workload))
        state.pods.put(pod.key, pod)
        await service.part(Tracker).catch_up()
        state.pods.remove(pod.key)
        if number % (WORKLOADS // REPORTS) == 0:
            print(f"{number:6} workloads: {memory_mib(os.getpid()):.1f} MiB", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

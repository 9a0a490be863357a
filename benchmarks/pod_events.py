"""What one pod event costs the whole service, at 500 nodes and at 5,000."""

import asyncio
import time

import msgspec
from msgspec.structs import replace

from app.server import create_service
from app.settings import Settings
from benchmarks.large_cluster import TIERS
from benchmarks.realistic import stored_node, stored_pod
from sublet.model.nodes import read_node
from sublet.model.objects import NodeObject, PodObject
from sublet.model.pods import read_pod
from tests.support.builders import as_pod

PODS = 2000


async def microseconds(nodes):
    """Each pod is created, bound and deleted. The loops that follow an event get their turn, and count."""
    service = create_service(None, Settings())
    state, kinds = service.state, [as_pod(stored_pod("resident", tier, "node")) for tier in TIERS]
    for number in range(nodes):
        node = read_node(msgspec.convert(stored_node(number, mid=("16", "64Gi")), NodeObject))
        state.nodes.put(node.name, node)
        for place in range(30):
            name = f"{node.name}-{place}"
            workload = f"default/Deployment/{number // 10}-{place}"
            pod = replace(kinds[place % len(kinds)], name=name, uid=name, node=node.name, workload=workload)
            state.pods.put(pod.key, pod)
    events = [
        [msgspec.json.encode(stored_pod(f"new-{n}", node=node)) for node in ("", f"node-{n * 7 % nodes:04}")]
        for n in range(PODS)
    ]
    async with service.running():
        while await busy_share() > 0.05:
            pass
        start = time.process_time()
        for versions in events:
            for version in versions:
                pod = read_pod(msgspec.json.decode(version, type=PodObject))
                state.pods.put(pod.key, pod)
            state.pods.remove(pod.key)
            await asyncio.sleep(0.001)
        return (time.process_time() - start) / (3 * PODS) * 1e6


async def busy_share():
    start = time.process_time()
    await asyncio.sleep(1)
    return time.process_time() - start


def main():
    small, large = (asyncio.run(microseconds(nodes)) for nodes in (500, 5000))
    print(
        f"a pod event: {small:.0f} µs at 500 nodes, {large:.0f} µs at 5,000: {large / small:.2f} (target 1)"
    )


if __name__ == "__main__":
    main()

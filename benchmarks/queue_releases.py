"""How fast pods leave their gates, on a real API server."""

import asyncio
import json
import statistics
import time

from sublet.cluster.api import connect, path_of
from sublet.cluster.pods import remove_gate
from sublet.cluster.watch import Watch
from sublet.model.names import SERVICE
from sublet.model.objects import PodObject
from sublet.model.pods import read_pod
from sublet.model.store import Store
from sublet.model.tiers import Tier
from sublet.queues.releaser import WRITES_IN_FLIGHT
from sublet.queues.tickets import GATE
from tests.queues.live import apply_config, write_config
from tests.queues.world import queue, queues_yaml
from tests.support.builders import as_pod, node_manifest, pod_manifest
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

BACKLOG, ROUNDS, SINGLES = 400, 3, 100
PODS = path_of("v1", "pods", namespace="default")


def manifest(name, queue_name):
    return pod_manifest(name, tier=Tier.BATCH, cpu="10m", memory="1Mi", labels={"queue": queue_name})


async def in_parallel(write, items):
    remaining = iter(items)

    async def work():
        return [await write(item) for item in remaining]

    shares = await asyncio.gather(*(work() for _ in range(WRITES_IN_FLIGHT)))
    return [result for share in shares for result in share]


class Ungated:
    """When a watch first showed each pod with no gate."""

    def __init__(self, api):
        self.at, self.changed, self.pods = {}, asyncio.Event(), Store()
        self.watch = Watch(api, PODS, PodObject, self.pods, read_pod)
        self.pods.listen(self._look)

    def _look(self, _, pod):
        if not pod.gates:
            self.at.setdefault(pod.name, time.perf_counter())
            self.changed.set()

    def gates_of(self, pod):
        return pod.key in self.pods and self.pods[pod.key].gates

    async def times_of(self, names):
        for name in names:
            while name not in self.at:
                self.changed.clear()
                await self.changed.wait()
        return [self.at[name] for name in names]

    async def rate_of(self, names):
        times = await self.times_of(names)
        return (len(times) - 1) / (max(times) - min(times))


async def measure(plane):
    async with (
        connect(plane.kubeconfig) as admin,
        connect(plane.kubeconfig_for(plane.token_of(SERVICE))) as ours,
    ):
        ungated = Ungated(admin)
        watching = asyncio.create_task(ungated.watch.run())
        delays = []
        for name in (f"single-{number}" for number in range(SINGLES)):
            await admin.create(PODS, manifest(name, "open"))
            created = time.perf_counter()
            delays.append((await ungated.times_of([name]))[0] - created)
        print(f"from creation to release, median: {statistics.median(delays) * 1000:.1f} ms (target: 50)")

        rates = {"bare": [], "queued": []}
        for number in range(ROUNDS):
            apply_config(plane.kube, queues_yaml(queue("open"), queue("held", max=0)))
            # The same pods and the same patch, under the same account and as many at once.
            names = [f"bare-{number}-{n}" for n in range(BACKLOG)]
            created = await in_parallel(lambda name: admin.create(PODS, manifest(name, "held")), names)
            pods = [as_pod(json.loads(body)) for body in created]
            await eventually(lambda pods=pods: all(ungated.gates_of(pod) == (GATE,) for pod in pods))
            await in_parallel(lambda pod: remove_gate(ours, pod, GATE), pods)
            rates["bare"].append(await ungated.rate_of(names))

            names = [f"queued-{number}-{n}" for n in range(BACKLOG)]
            await in_parallel(lambda name: admin.create(PODS, manifest(name, "held")), names)
            write_config(plane.kube, queues_yaml(queue("open"), queue("held")))
            rates["queued"].append(await ungated.rate_of(names))
        bare, queued = (statistics.median(rates[kind]) for kind in ("bare", "queued"))
        print(f"a backlog drains at {queued:.0f} pods/s, and bare gate patches go at {bare:.0f}/s")
        print(f"  ratio: {queued / bare:.2f} (target: 0.9)")
        watching.cancel()


def main():
    with ControlPlane() as plane:
        plane.install()
        plane.kube.create(node_manifest(batch=("1000", "1000Gi"), pods=100_000))
        plane.start_sublet()
        apply_config(plane.kube, queues_yaml(queue("open")))
        asyncio.run(measure(plane))


if __name__ == "__main__":
    main()

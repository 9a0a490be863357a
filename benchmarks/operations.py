"""How long the status page holds the event loop at 5,000 nodes and 150,000 pods."""

import asyncio
import gc
import statistics
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from app.server import create_service
from app.settings import Settings
from app.status_page import StatusPage, View
from sublet.capacity.book import Book
from sublet.capacity.inputs import Report
from sublet.model.report import NodeUsage, Phase, ReportStatus, Usage
from sublet.model.tiers import Tier
from sublet.operations.status.overview import Order, Overview
from tests.support.builders import make_node, make_pod

PODS_PER_NODE = 30
VIEWS = [View(), View(order=Order.BATCH, page=200), View(find="42", order=Order.STANDING)] * 10


async def status_page(nodes):
    service, now = create_service(None, Settings(demo=True)), time.time()
    book, overview = service.part(Book), service.part(Overview)
    shapes = [make_pod(cpu="400m", node="node")] * 5 + [make_pod(tier=Tier.BATCH, node="node")]
    for number in range(nodes):
        name = f"worker-{number}"
        service.state.nodes.put(name, make_node(name, mid=("4", "8Gi"), batch=("8", "16Gi")))
        for slot in range(PODS_PER_NODE):
            pod = replace(shapes[slot % 6], name=f"{name}-{slot}", uid=f"{name}-{slot}", node=name)
            service.state.pods.put(pod.key, pod)
        usage = NodeUsage(production=Usage(3000, 2**33), batch=Usage(number % 977, 2**31))
        status = ReportStatus(datetime.fromtimestamp(now, UTC), Phase.ENFORCING, usage)
        book.inputs.reports.put(name, Report.of(name, status))
    await book.refresh(now)
    for step in range(144):
        overview.record(now - 600 * (144 - step))
    service.synced.set()
    gc.freeze()  # as the service does once it has read the cluster
    return StatusPage(service, overview), overview


async def holds(work):
    """CPU milliseconds of each turn that `work` takes on the event loop."""
    task, turns = asyncio.create_task(work), []
    while not task.done():
        started = time.thread_time()
        await asyncio.sleep(0)
        turns.append(1000 * (time.thread_time() - started))
    task.result()
    return turns


def moment_milliseconds(overview, now):
    started = time.thread_time()
    overview.record(now)
    return 1000 * (time.thread_time() - started)


async def main():
    totals = {}
    for nodes in (50, 5000):
        page, overview = await status_page(nodes)
        runs = [await holds(page.draw(view)) for view in VIEWS]
        totals[nodes], longest = statistics.median(map(sum, runs)), [max(turns) for turns in runs]
        await page.load(View())
        again = sum(await holds(page.load(View())))
        moments = [moment_milliseconds(overview, time.time() + 600 * step) for step in range(30)]
        print(
            f"{nodes:>5} nodes: a page takes {totals[nodes]:.1f} ms, or {again:.2f} ms within a second of "
            f"the last; its longest hold of the event loop is {statistics.median(longest):.1f} ms, and "
            f"{max(longest):.1f} ms at worst (target: about 1); a moment of the charts' history takes "
            f"{statistics.median(moments):.1f} ms"
        )
    print(f"100 times the nodes cost {totals[5000] / totals[50]:.2f} times as much (target: under 2)")


if __name__ == "__main__":
    asyncio.run(main())

"""Three HTTP services that call one another and report to Jaeger and Prometheus, and their users.

A replica holds each request for a timed slot instead of burning CPU, so its queue is the same on any machine.
`POST /control` takes {"rate": per second, "replicas": {name: count}} and gives the latest latencies:
each as the time spent in queues and slots, and by the user's clock, which counts a busy machine's stalls too.
"""

import asyncio
import contextlib
import random
import secrets
import sys
import time

import aiohttp
from aiohttp import web

OPERATION = "GET /hotels"
SLOT_S = {"frontend": 0.01, "search": 0.04, "rates": 0.02}
FIRST_REPLICAS = {"frontend": 1, "search": 4, "rates": 2}
PATIENCE_S = 3  # a replica's backlog grows no longer than this


class Chain:
    def __init__(self, session, ports, zipkin_url):
        self.session, self.zipkin_url = session, zipkin_url
        self.ports = dict(zip(SLOT_S, ports, strict=True))
        self.free_at = {name: [0.0] * count for name, count in FIRST_REPLICAS.items()}
        self.rate, self.calls, self.spans, self.latencies = 0, 0, [], []

    @contextlib.contextmanager
    def span(self, service, replica, kind, trace, parent):
        span = {
            "traceId": trace,
            "id": secrets.token_hex(8),
            "kind": kind,
            "timestamp": time.time_ns() // 1000,
        }
        yield span["id"]
        self.spans.append(
            span
            | {"name": OPERATION, "duration": time.time_ns() // 1000 - span["timestamp"]}
            | {"localEndpoint": {"serviceName": service, "ipv4": f"127.0.0.{replica + 1}"}}
            | ({"parentId": parent} if parent else {})
        )

    async def serve(self, request):
        names = list(SLOT_S)
        name = next(name for name in names if self.ports[name] == request.url.port)
        trace, parent = request.headers.get("trace") or secrets.token_hex(16), request.headers.get("parent")
        self.calls += name == names[0]
        free_at, now = self.free_at[name], time.monotonic()
        replica = random.randrange(len(free_at))
        with self.span(name, replica, "SERVER", trace, parent) as server:
            done = max(free_at[replica], now) + SLOT_S[name] * random.uniform(0.5, 1.5)
            free_at[replica] = min(done, now + PATIENCE_S)
            await asyncio.sleep(held := done - now)
            for callee in names[names.index(name) + 1 :][:1]:
                with self.span(name, replica, "CLIENT", trace, server) as client:
                    held += await self.call(callee, {"trace": trace, "parent": client})
        return web.json_response(held)

    async def call(self, name, headers=None):
        async with self.session.get(
            f"http://127.0.0.1:{self.ports[name]}/hotels", headers=headers
        ) as response:
            return await response.json()

    async def metrics(self, _):
        labels = f'service_name="frontend",span_name="{OPERATION}",span_kind="SPAN_KIND_SERVER"'
        return web.Response(text=f"traces_span_metrics_calls_total{{{labels}}} {self.calls}\n")

    async def control(self, request):
        changes = await request.json()
        self.rate = changes.get("rate", self.rate)
        for name, count in changes.get("replicas", {}).items():
            self.free_at[name] = (self.free_at[name] + [0.0] * count)[:count]
        latencies, self.latencies = self.latencies, []
        return web.json_response(latencies)

    async def visit(self):
        started = time.monotonic()
        held = await self.call("frontend")
        self.latencies.append((held * 1000, (time.monotonic() - started) * 1000))

    async def users(self, tasks):
        due = time.monotonic()
        while True:
            due += random.expovariate(self.rate) if self.rate else 0.05
            await asyncio.sleep(due - time.monotonic())
            if self.rate:
                tasks.create_task(self.visit())

    async def report(self):
        while True:
            await asyncio.sleep(0.1)
            spans, self.spans = self.spans, []
            if spans:
                async with self.session.post(self.zipkin_url, json=spans) as response:
                    response.raise_for_status()


async def main(zipkin_url, *ports):
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as tasks,
    ):
        chain, app = Chain(session, [int(port) for port in ports], zipkin_url), web.Application()
        app.add_routes(
            [
                web.get("/hotels", chain.serve),
                web.get("/metrics", chain.metrics),
                web.post("/control", chain.control),
            ]
        )
        await (runner := web.AppRunner(app, access_log=None)).setup()
        for port in chain.ports.values():
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        tasks.create_task(chain.report())
        await chain.users(tasks)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

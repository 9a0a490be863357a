"""Loopback stand-ins for the network: the Service before the replicas, and each one's way to the API."""

import asyncio
import contextlib
import itertools
import ssl
import threading
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tests.support.programs import free_port


class Network(contextlib.AbstractContextManager):
    """An event loop in a thread, so that the proxies keep working while a test waits."""

    def __enter__(self):
        started = threading.Event()

        async def run():
            self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
            async with contextlib.AsyncExitStack() as self._stack:
                started.set()
                await self._done.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    def add(self, proxy):
        serving = self._stack.enter_async_context(proxy.serving())
        asyncio.run_coroutine_threadsafe(serving, self._loop).result()
        return proxy


class Balancer:
    """As a Service does, it picks an endpoint for each connection, and leaves open connections alone."""

    def __init__(self):
        self.port, self.endpoints = free_port(), []
        self.url = f"https://127.0.0.1:{self.port}"
        self._turns = itertools.count()

    @contextlib.asynccontextmanager
    async def serving(self):
        with contextlib.closing(await asyncio.start_server(self._connect, "127.0.0.1", self.port)):
            yield

    async def _connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if endpoints := list(self.endpoints):
                port = endpoints[next(self._turns) % len(endpoints)]
                their_reader, their_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(_pipe(reader, their_writer), _pipe(their_reader, writer))


async def _pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)


@dataclass
class Call:
    at: float
    method: str
    path: str
    query: dict
    status: int = 0

    @property
    def is_watch(self):
        return "watch" in self.query


class ApiProxy:
    """`fault(call)` may change the call's query, or return a response to give in place of the server's."""

    def __init__(self, plane):
        self.port, self.calls, self.fault = free_port(), [], None
        self.url = f"http://127.0.0.1:{self.port}"
        self._plane, self._watches = plane, set()

    def break_watches(self):
        self._loop.call_soon_threadsafe(lambda: [transport.abort() for transport in list(self._watches)])

    @contextlib.asynccontextmanager
    async def serving(self):
        self._loop = asyncio.get_running_loop()
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        connector, patience = aiohttp.TCPConnector(ssl=tls), aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=patience) as self._session:
            yield
            await runner.cleanup()

    async def _handle(self, request):
        call = Call(time.monotonic(), request.method, request.path, dict(request.query))
        self.calls.append(call)
        if (fault := self.fault) and (response := fault(call)) is not None:
            call.status = response.status
            return response
        response, transport = web.StreamResponse(), request.transport
        if call.is_watch:
            self._watches.add(transport)
        try:
            await self._forward(request, call, response)
        except (aiohttp.ClientError, OSError):
            transport.abort()
        finally:
            self._watches.discard(transport)
        return response

    async def _forward(self, request, call, response):
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type", "Accept")}
        url, body = self._plane.url + call.path, await request.read()
        async with self._session.request(
            call.method, url, params=call.query, data=body, headers=headers
        ) as real:
            call.status = real.status
            response.set_status(real.status)
            await response.prepare(request)
            async for chunk in real.content.iter_any():
                await response.write(chunk)


def unavailable(_=None):
    return web.Response(status=503, text="no healthy upstream")


def throttled(_=None):
    """As API Priority and Fairness answers."""
    return web.Response(
        status=429, text="Too many requests, please try again later.", headers={"Retry-After": "1"}
    )

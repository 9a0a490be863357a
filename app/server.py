"""One replica of the service, from start to a clean stop."""

import asyncio
import contextlib
import ipaddress
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app import demo
from app.http import Application
from app.service import Service
from app.settings import Settings
from app.tls.identity import Identity
from app.wiring import admission, capacity, planner, queues, scheduling, status
from sublet.cluster.api import Api, connect
from sublet.model.errors import SubletError

_AREAS = (admission, capacity, scheduling, queues, planner, status)
_KEEP_ALIVE_SECONDS = 120  # above Go's 90, so that we never close a connection as a request sets out on it
_DRAIN_SECONDS = 2


def create_service(api: Api | None, settings: Settings) -> Service:
    service = Service(api, settings)
    for area in _AREAS:
        area.wire(service)
    if api is None:
        demo.add_priority_classes(service)
    return service


async def serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as stack:
        cluster = None if settings.demo else connect(settings.kubeconfig, settings.context)
        service = create_service(await stack.enter_async_context(cluster) if cluster else None, settings)
        application = Application(service)
        if settings.demo:
            await demo.start(service)
        await stack.enter_async_context(service.running())
        await stack.enter_async_context(listening(application, settings.host, settings.port))
        if settings.demo:
            print(demo.greeting(f"http://{settings.host}:{settings.port}"), flush=True)
        else:
            tls = service.part(Identity).listener
            await stack.enter_async_context(listening(application, settings.tls_host, settings.tls_port, tls))
        await stop.wait()
        application.draining = True
        await asyncio.sleep(0 if settings.demo else _DRAIN_SECONDS)


class _Connection(HttpToolsProtocol):
    """Tells the application whether the caller is trusted, which ASGI has no word for."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if transport.get_extra_info("sslcontext"):
            trusted = bool(transport.get_extra_info("peercert"))
        else:
            trusted = self.client is not None and ipaddress.ip_address(self.client[0]).is_loopback
        self.app_state = {"trusted": trusted}


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # there are two servers, and `serve` stops both


@contextlib.asynccontextmanager
async def listening(
    application: ASGIApp, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise SubletError(f"cannot listen on {host}:{port}: {error.strerror}; choose another port") from error
    config = uvicorn.Config(
        application,
        http=_Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=10,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving

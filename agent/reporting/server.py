"""Health and metrics over HTTP. Nothing here changes anything."""

import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sublet.model.errors import SubletError, quoted

Check = Callable[[], str | None]  # what is wrong


def parse_address(listen: str) -> tuple[str | None, int]:
    host, _, port = listen.rpartition(":")
    if ":" not in listen or not port.isdecimal() or int(port) > 65535:
        raise SubletError(
            f"--listen is {quoted(listen)}; write it like 127.0.0.1:9180, or :9180 for every address"
        )
    return host.strip("[]") or None, int(port)


@contextlib.asynccontextmanager
async def serving(address: tuple[str | None, int], health: Check, readiness: Check) -> AsyncIterator[None]:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
        fault = health() or (readiness() if request.path == "/readyz" else None)
        return web.Response(text=f"{fault or 'ok'}\n", status=503 if fault else 200)

    application = web.Application()
    application.add_routes(web.get(path, answer) for path in ("/healthz", "/readyz", "/metrics"))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise SubletError(
                f"cannot listen on port {address[1]}: {error.strerror}; change --listen"
            ) from error
        yield
    finally:
        await runner.cleanup()

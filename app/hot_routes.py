"""The routes in a pod's path, answered ahead of FastAPI's middleware and body parsing to spare their cost."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import structlog
from prometheus_client import Histogram
from starlette.types import Receive, Scope, Send

log = structlog.get_logger()
LATENCY = Histogram(
    "sublet_request_seconds",
    "Time to answer, by route: /mutate, /validate, /filter, /prioritize or /preempt",
    ["route"],
    buckets=(0.0002, 0.0005, 0.001, 0.002, 0.005, 0.02, 0.1, 1),
)

Reply = tuple[int, bytes]
_BODY_SECONDS = 10
_JSON = (b"content-type", b"application/json")
_CLOSE = (b"connection", b"close")


@dataclass
class HotRoute:
    path: str
    summary: str
    example: dict[str, Any]
    answer: Callable[[bytes], Awaitable[Reply]]
    refuse: Callable[[bytes, str, int], Reply]  # an error in the protocol's own form
    max_bytes: int

    def __post_init__(self) -> None:
        self._observe = LATENCY.labels(self.path).observe

    async def serve(self, scope: Scope, receive: Receive, send: Send, *, last: bool) -> None:
        """With `last`, the client is told to take its next request elsewhere."""
        status, body = await self._reply(scope, receive)
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        if last or status == 408:
            headers.append(_CLOSE)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _reply(self, scope: Scope, receive: Receive) -> Reply:
        declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
        try:
            body = await self._read(receive) if declared <= self.max_bytes else None
        except TimeoutError:
            return self.refuse(b"", f"the body did not arrive within {_BODY_SECONDS} s; send it whole", 408)
        if body is None:
            return self.refuse(b"", f"the body is larger than {self.max_bytes >> 20} MiB; send less", 413)
        started = time.perf_counter()
        try:
            return await self.answer(body)
        except Exception as error:
            log.exception("request failed", route=self.path)
            # Not 400, which is a denial: our own fault must not block a production pod.
            return self.refuse(
                body, f"Sublet could not handle this ({type(error).__name__}); see its log", 422
            )
        finally:
            self._observe(time.perf_counter() - started)

    async def _read(self, receive: Receive) -> bytes | None:
        async with asyncio.timeout(_BODY_SECONDS):
            message = await receive()
            if not message.get("more_body"):
                return bytes(message.get("body", b""))
            body = bytearray(message["body"])
            while message.get("more_body") and len(body) <= self.max_bytes:
                message = await receive()
                body += message.get("body", b"")
        return bytes(body) if len(body) <= self.max_bytes else None

"""Background loops. One that dies is not restarted in secret: it fails the health check."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog

from sublet.cluster.errors import ApiError, Conflict

Loop = Callable[[], Awaitable[None]]

log = structlog.get_logger()


class Loops:
    def __init__(self) -> None:
        self._loops: dict[str, Loop] = {}
        self.dead: list[str] = []

    def add(self, name: str, loop: Loop) -> None:
        """`loop` runs until it is cancelled."""
        self._loops[name] = loop

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._run(name, loop), name=name) for name, loop in self._loops.items()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, name: str, loop: Loop) -> None:
        try:
            await loop()
            log.error("loop ended", loop=name)
        except Exception:
            log.exception("loop died", loop=name)
        self.dead.append(name)


def every(seconds: float, step: Loop, wake: asyncio.Event | None = None) -> Loop:
    """A loop that runs `step` now, then on a timer or when woken. An API failure is retried soon."""
    woken = wake or asyncio.Event()

    async def loop() -> None:
        while True:
            woken.clear()
            pause = seconds
            try:
                await step()
            except ApiError as error:
                if not isinstance(error, Conflict):  # losing a race is routine
                    log.warning("pass failed", step=getattr(step, "__qualname__", ""), cause=str(error))
                pause = min(seconds, 1.0)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await woken.wait()

    return loop

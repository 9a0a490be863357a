"""Background loops. One that dies is not restarted in secret: it fails the health check."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog

from sublet.cluster.errors import ApiError, Conflict

Loop = Callable[[], Awaitable[None]]

log = structlog.get_logger()

_RETRY_SECONDS = 1.0


class Loops:
    def __init__(self) -> None:
        self._loops: list[tuple[str, Loop]] = []
        self.dead: list[str] = []

    def add(self, name: str, loop: Loop) -> None:
        """`loop` runs until it is cancelled."""
        self._loops.append((name, loop))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._run(name, loop), name=name) for name, loop in self._loops]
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
        except (Exception, asyncio.CancelledError):
            # Awaiting something that was cancelled raises this too, though nobody asked the loop to stop.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("loop died", loop=name)
        self.dead.append(name)


def every(seconds: float, step: Loop, wake: asyncio.Event | None = None) -> Loop:
    """A loop that runs `step` now, then on a timer or when woken. An API failure is retried soon."""
    woken = wake or asyncio.Event()

    async def loop() -> None:
        last_cause = ""
        while True:
            woken.clear()
            pause, cause = seconds, ""
            try:
                await step()
            except Conflict:  # losing a race is routine
                pause = min(seconds, _RETRY_SECONDS)
            except ApiError as error:
                pause, cause = max(min(seconds, _RETRY_SECONDS), error.retry_after_seconds), str(error)
                if cause != last_cause:  # an outage is one line, not one a second
                    task = asyncio.current_task()
                    log.warning("pass failed", loop=task and task.get_name(), cause=cause)
            last_cause = cause
            await asyncio.sleep(0)  # a step that wakes itself must not keep the event loop
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await woken.wait()

    return loop

"""Long work shares one event loop with the routes in a pod's path, so it runs in short slices."""

import asyncio
import time

_SLICE_SECONDS = 0.0005


class Pacer:
    """In a long loop: `if pacer.due(): await pacer.rest()`."""

    def __init__(self) -> None:
        self._deadline = time.perf_counter() + _SLICE_SECONDS

    def due(self) -> bool:
        return time.perf_counter() > self._deadline

    async def rest(self) -> None:
        # A request takes one turn of the loop to be read and another to be answered; both go first.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        self._deadline = time.perf_counter() + _SLICE_SECONDS

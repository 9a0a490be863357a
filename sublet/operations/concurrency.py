"""Many requests to the API server, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16


async def map_concurrently(act: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(item: T) -> R:
        async with slots:
            return await act(item)

    return await asyncio.gather(*map(in_turn, items))

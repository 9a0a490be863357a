"""Waiting on conditions. A condition that raises AssertionError or a connection error does not hold yet."""

import asyncio
import time

import httpx

_NOT_YET = (AssertionError, httpx.TransportError)


def wait_until(condition, what="the condition", timeout=120, interval=0.1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except _NOT_YET as error:
            last = error
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}; last saw {last!r}"
        time.sleep(interval)


async def eventually(condition, what="the condition", seconds=120):
    """`wait_until`, for a test whose event loop must keep running."""
    deadline = time.monotonic() + seconds
    while not (last := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}; last saw {last!r}"
        await asyncio.sleep(0.02)
    return last

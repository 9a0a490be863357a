"""Running a command against a cluster."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import uvloop

from app.logs import configure_logs
from sublet.cluster.api import Api, connect

T = TypeVar("T")


def run_connected(kubeconfig: Path | None, context: str | None, job: Callable[[Api], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with connect(kubeconfig, context) as api:
            return await job(api)

    configure_logs()  # to standard error, clear of the answer
    return uvloop.run(connected())

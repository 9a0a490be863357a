"""Everything that one replica of the service holds."""

import asyncio
import contextlib
import gc
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from fastapi import APIRouter

from app.settings import Settings
from extender.verbs import Extender
from sublet.cluster.api import Api
from sublet.cluster.events import Events
from sublet.cluster.lease import Election
from sublet.cluster.loops import Loop, Loops
from sublet.cluster.state import state_watches
from sublet.cluster.watch import Watch
from sublet.model.state import ClusterState
from webhook.chain import Chain

T = TypeVar("T")

_START_POLL_SECONDS = 0.02


class Service:
    """The modules of `app.wiring` fill it in before it starts. In the demo there is no `api`."""

    def __init__(self, api: Api | None, settings: Settings | None = None) -> None:
        self.api = api
        self.settings = settings or Settings()
        self.state = ClusterState()
        self.events = Events(api)
        self.admission = Chain(self.state)
        self.extender = Extender(self.state)
        self.routes = APIRouter()  # for operators: not served to the network
        self.loops = Loops()  # on every replica
        self.leader_loops = Loops()  # started each time this replica, once ready, becomes leader
        self.watches: list[Watch[Any]] = []
        self.synced = asyncio.Event()  # every watch has had its first full listing
        self.conditions: dict[str, Callable[[], bool]] = {"has read the cluster": self.synced.is_set}
        self._parts: dict[type, Any] = {}
        self.loops.add("events", self.events.run)
        if api is not None:
            self.watch(*state_watches(api, self.state))

    def watch(self, *watches: Watch[Any]) -> None:
        """Run these on every replica, which is not ready until each has synced."""
        for watch in watches:
            self.watches.append(watch)
            self.loops.add(f"watch {len(self.watches)}: {watch.resource}", watch.run)

    def after_sync(self, name: str, loop: Loop) -> None:
        """Run this on every replica, from when the cluster is known."""

        async def when_synced() -> None:
            await self.synced.wait()
            await loop()

        self.loops.add(name, when_synced)

    def part(self, kind: type[T], create: Callable[[], T] | None = None) -> T:
        """The one `kind` that several areas share; whoever is wired first passes `create`."""
        if kind not in self._parts and create is not None:
            self._parts[kind] = create()
        part: T = self._parts[kind]
        return part

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.loops.add("start, then stand for election", self._start)
        async with self.loops.running():
            yield

    async def _start(self) -> None:
        for watch in self.watches:
            await watch.synced.wait()
        self.extender.synced = True
        self.synced.set()
        while self.unmet_conditions:  # noqa: ASYNC110 - they are plain functions, with no event to wait for
            await asyncio.sleep(_START_POLL_SECONDS)
        # What was just read lives long and holds no cycles; each full collection would stall on it.
        gc.freeze()
        if self.api is None:
            await asyncio.Event().wait()
        else:
            identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
            await Election(self.api, identity, self.leader_loops, self.settings.lease_seconds).run()

    @property
    def unmet_conditions(self) -> list[str]:
        """Why this replica is not ready."""
        return [name for name, holds in self.conditions.items() if not holds()]

    @property
    def dead_loops(self) -> list[str]:
        return self.loops.dead + self.leader_loops.dead

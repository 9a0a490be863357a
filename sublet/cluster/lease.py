"""Leader election on a Lease. There is no fencing, so a leader stops well before a rival may start."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime

import msgspec
import structlog
from prometheus_client import Gauge

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import ApiError, Conflict
from sublet.cluster.loops import Loops
from sublet.model.names import NAMESPACE, SERVICE
from sublet.model.objects import Object, Wire

log = structlog.get_logger()
LEADER = Gauge("sublet_leader", "1 on the replica that holds the Lease")

_API_VERSION = "coordination.k8s.io/v1"
LEASE_PATH = path_of(_API_VERSION, "leases", SERVICE, NAMESPACE)


class _LeaseSpec(Wire):
    holder_identity: str = ""


class Lease(Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


class Election:
    """Runs `loops` while this replica leads, and cancels them the moment it cannot be sure that it does."""

    def __init__(self, api: Api, identity: str, loops: Loops, lease_seconds: int = 15) -> None:
        self.leading = False
        self._api, self._identity, self._loops = api, identity, loops
        self._lease_seconds = lease_seconds
        self._renew_seconds = lease_seconds * 2 / 3
        self._retry_seconds = lease_seconds / 7.5
        self._seen_version, self._seen_at = "", 0.0

    async def run(self) -> None:
        try:
            while True:
                asked_at = asyncio.get_running_loop().time()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(asked_at + self._renew_seconds) as deadline:
                        if await self._claim():
                            await self._lead(deadline)
                await asyncio.sleep(self._retry_seconds)
        finally:
            await self._release()

    async def _lead(self, deadline: asyncio.Timeout) -> None:
        self._set_leading(True)
        try:
            async with self._loops.running():
                while True:
                    await asyncio.sleep(self._retry_seconds)
                    asked_at = asyncio.get_running_loop().time()
                    if await self._claim():
                        deadline.reschedule(asked_at + self._renew_seconds)
        finally:
            self._set_leading(False)

    def _set_leading(self, leading: bool) -> None:
        self.leading = leading
        LEADER.set(leading)
        log.info("leading" if leading else "no longer leading", identity=self._identity)

    async def _claim(self) -> bool:
        try:
            lease = await self._api.find(LEASE_PATH, Lease)
            if lease is not None and not self._may_take(lease):
                return False
            await self._write(lease, self._identity)
        except Conflict:
            return False
        except ApiError as error:
            log.warning("lease not written", cause=str(error))
            return False
        return True

    def _may_take(self, lease: Lease) -> bool:
        # Clocks differ, so expiry is judged by how long we have seen the record unchanged.
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at = lease.metadata.resource_version, time.monotonic()
        expired = time.monotonic() - self._seen_at > self._lease_seconds
        return expired or lease.spec.holder_identity in ("", self._identity)

    async def _write(self, lease: Lease | None, holder: str) -> None:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._lease_seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if lease is None:
            collection = path_of(_API_VERSION, "leases", namespace=NAMESPACE)
            await self._api.create(collection, {"metadata": {"name": SERVICE}, "spec": spec})
        else:
            unchanged = {"resourceVersion": lease.metadata.resource_version}
            await self._api.patch(LEASE_PATH, {"metadata": unchanged, "spec": spec})

    async def _release(self) -> None:
        """Hand over at once on a clean stop, instead of making the next leader wait out the lease."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._retry_seconds):
                lease = await self._api.find(LEASE_PATH, Lease)
                if lease is not None and lease.spec.holder_identity == self._identity:
                    await self._write(lease, "")

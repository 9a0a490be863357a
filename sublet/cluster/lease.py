"""Leader election on a Lease. There is no fencing, so a leader stops well before a rival may start."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime

import msgspec
import structlog
from prometheus_client import Gauge

from sublet.cluster.api import Api, may_write, path_of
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
    lease_duration_seconds: int = 0


class Lease(Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


class Election:
    """Runs `loops` while this replica leads, and cancels them the moment it cannot be sure that it does."""

    def __init__(self, api: Api, identity: str, loops: Loops, lease_seconds: int = 15) -> None:
        self._api, self._identity, self._loops = api, identity, loops
        self._lease_seconds = lease_seconds
        self._renew_seconds = lease_seconds * 2 / 3
        self._retry_seconds = lease_seconds / 7.5
        self._seen = Lease()  # the record as we last read or wrote it
        self._changed_at = 0.0  # when we first saw it so
        self._leads_until = 0.0

    async def run(self) -> None:
        try:
            while True:
                await self._claim()
                if self._is_sure():
                    await self._lead()
                await asyncio.sleep(self._retry_seconds)
        finally:
            await self._release()

    def _is_sure(self) -> bool:
        return time.monotonic() < self._leads_until

    async def _lead(self) -> None:
        # A process that was frozen wakes its loops before it gets here, so each write asks as well.
        unrestricted = may_write.set(self._is_sure)
        self._set_leading(True)
        try:
            async with self._loops.running():
                while self._is_sure():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(self._leads_until - time.monotonic()):
                            await asyncio.sleep(self._retry_seconds)
                            await self._claim()
        finally:
            self._set_leading(False)
            may_write.reset(unrestricted)

    def _set_leading(self, leading: bool) -> None:
        LEADER.set(leading)
        log.info("leading" if leading else "no longer leading", identity=self._identity)

    async def _claim(self) -> None:
        """Take or renew the Lease if we may, and note until when that lets us lead."""
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(self._renew_seconds / 2):  # one hung request leaves time for another
                lease = await self._api.find(LEASE_PATH, Lease)
                if self._may_take(lease):
                    await self._write(lease, self._identity)
                    self._leads_until = asked_at + self._renew_seconds
                else:
                    self._leads_until = 0.0
        except Conflict:
            pass
        except (ApiError, TimeoutError) as error:
            log.warning("lease not written", cause=str(error) or "timed out")

    def _may_take(self, lease: Lease | None) -> bool:
        # Whoever held a Lease that has been deleted may not know of that yet.
        self._note(lease or Lease(spec=self._seen.spec))
        # Clocks differ, so expiry is judged by how long we have seen the record unchanged.
        expired = time.monotonic() - self._changed_at > self._seen.spec.lease_duration_seconds
        return expired or self._seen.spec.holder_identity in ("", self._identity)

    def _note(self, lease: Lease) -> None:
        if lease.metadata.resource_version != self._seen.metadata.resource_version:
            self._seen, self._changed_at = lease, time.monotonic()

    async def _write(self, lease: Lease | None, holder: str) -> None:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._lease_seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if lease is None:
            collection = path_of(_API_VERSION, "leases", namespace=NAMESPACE)
            stored = await self._api.create(collection, {"metadata": {"name": SERVICE}, "spec": spec})
        else:
            unchanged = {"resourceVersion": lease.metadata.resource_version}
            stored = await self._api.patch(LEASE_PATH, {"metadata": unchanged, "spec": spec})
        self._note(msgspec.json.decode(stored, type=Lease))

    async def _release(self) -> None:
        """Hand over at once on a clean stop, instead of making the next leader wait out the lease."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._renew_seconds / 2):
                lease = await self._api.find(LEASE_PATH, Lease)
                if lease is not None and lease.spec.holder_identity == self._identity:
                    await self._write(lease, "")

"""Keeping the certificate fresh and the API server's trust ahead of it. Every replica does this."""

import time
from datetime import UTC, datetime

from app.tls.identity import Credentials, Identity
from app.tls.sources import Source
from webhook.registrations import Registrar

_SPREAD_SECONDS = 3  # for a new caBundle to reach every API server, once it has reached us


class CertificateKeeper:
    """`present` never waits for the API server, so an outage does not let a certificate lapse."""

    def __init__(self, source: Source, identity: Identity, registrar: Registrar) -> None:
        self._source, self._identity, self._registrar = source, identity, registrar
        self._trusted_since: dict[bytes, float] = {}

    async def present(self) -> None:
        latest = self._source.latest(datetime.now(UTC))
        if latest is not None and self._is_trusted(latest):
            self._identity.present(latest)

    async def inject(self) -> None:
        latest = self._source.latest(datetime.now(UTC))
        if latest is not None:
            await self._registrar.inject(latest.authorities)

    async def renew(self) -> None:
        await self._source.renew(datetime.now(UTC))

    def _is_trusted(self, credentials: Credentials) -> bool:
        now, issuers = time.monotonic(), credentials.issuers
        if not self._registrar.trusts(issuers):
            self._trusted_since = {}
            return False
        self._trusted_since = {issuers: self._trusted_since.get(issuers, now)}
        return self._identity.presented is None or now - self._trusted_since[issuers] >= _SPREAD_SECONDS

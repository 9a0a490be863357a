"""Keeping the certificate fresh and the API server's trust ahead of it. Every replica does this."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog

from app.tls import authority
from app.tls.authority import KeyPair
from app.tls.identity import Identity
from sublet.cluster.admission import TLS_SECRET, Secret, watch_one, write_tls_secret
from sublet.cluster.api import Api
from sublet.model.errors import SubletError
from sublet.model.store import Store
from webhook.registrations import Registrar

log = structlog.get_logger()


class OwnCertificates:
    """Replicas share the authority through a Secret, and each issues its own certificate from it."""

    def __init__(
        self, api: Api, identity: Identity, registrar: Registrar, hosts: list[str], lifetime: timedelta
    ) -> None:
        self._api, self._identity, self._registrar = api, identity, registrar
        self._hosts, self._lifetime = hosts, lifetime
        self.secrets = Store[Secret]()
        self.watch = watch_one(api, TLS_SECRET, Secret, self.secrets)
        self._serving: KeyPair | None = None
        self._signer = b""

    async def refresh(self) -> None:
        now, secret = datetime.now(UTC), next(iter(self.secrets.values()), None)
        stored = _authorities_in(secret)
        authorities = authority.renewed(stored, now, self._lifetime)
        if authorities != stored:
            # Whichever replica wins, the watch brings its authority here.
            await write_tls_secret(self._api, secret, authority.to_secret(authorities, now))
            return
        bundle, signer = authority.bundle_of(authorities), authority.signer(authorities, now)
        await self._registrar.inject(bundle)
        if self._serving is None or self._signer != signer.certificate_pem or now >= self._serving.renew_at:
            self._serving, self._signer = (
                authority.issue_serving(signer, self._hosts, now),
                signer.certificate_pem,
            )
        self._identity.load(self._serving.certificate_pem, self._serving.key_pem, bundle)


def _authorities_in(secret: Secret | None) -> list[KeyPair]:
    try:
        return authority.from_secret(secret.data) if secret else []
    except ValueError as error:
        log.warning("the TLS Secret is damaged, and will be replaced", cause=str(error))
        return []


class MountedCertificates:
    """Somebody else renews the files. Their `ca.crt` is injected; bad files keep the last good ones."""

    def __init__(self, directory: Path, identity: Identity, registrar: Registrar) -> None:
        self._directory, self._identity, self._registrar = directory, identity, registrar
        self._authorities = identity.load_directory(directory)

    async def refresh(self) -> None:
        try:
            self._authorities = self._identity.load_directory(self._directory)
        except SubletError as error:
            log.warning("certificate not reloaded", cause=str(error))
        await self._registrar.inject(self._authorities)

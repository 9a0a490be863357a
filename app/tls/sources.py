"""Where the credentials come from: an authority of our own, or mounted files."""

import contextlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol

import structlog

from app.tls import authority
from app.tls.authority import KeyPair
from app.tls.identity import Credentials
from sublet.cluster.admission import TLS_SECRET, write_tls_secret
from sublet.cluster.api import Api
from sublet.cluster.errors import Conflict
from sublet.cluster.secrets import Secret
from sublet.cluster.watch import watch_one
from sublet.model.errors import SubletError
from sublet.model.store import Store

log = structlog.get_logger()


class Source(Protocol):
    def latest(self, now: datetime) -> Credentials | None:
        """The same object for as long as nothing changes; None while there is nothing to present."""

    async def renew(self, now: datetime) -> None:
        """Do what is due for `latest` to have a successor."""


class OwnAuthority:
    """Replicas share the authority through a Secret, and each issues its own certificate from it."""

    def __init__(self, api: Api, hosts: list[str], lifetime: timedelta) -> None:
        self._api, self._hosts, self._lifetime = api, hosts, lifetime
        self._secret: Secret | None = None
        self._authorities: list[KeyPair] = []
        self._issued: tuple[KeyPair, Credentials] | None = None
        self.watch = watch_one(api, TLS_SECRET, Secret, Store[Secret]())
        self.watch.store.listen(self._secret_changed)

    def latest(self, now: datetime) -> Credentials | None:
        if (signer := authority.signer(self._authorities, now)) is None:
            return None
        bundle, issuer = authority.bundle_of(self._authorities), signer.certificate_pem
        if self._issued is not None:
            serving, credentials = self._issued
            if now < serving.renew_at and (credentials.authorities, credentials.issuers) == (bundle, issuer):
                return credentials
        serving = authority.issue_serving(signer, self._hosts, now)
        self._issued = serving, Credentials.of(serving.certificate_pem, serving.key_pem, bundle, issuer)
        return self._issued[1]

    async def renew(self, now: datetime) -> None:
        renewed = authority.renewed(self._authorities, now, self._lifetime)
        if renewed != self._authorities:
            with contextlib.suppress(Conflict):  # whichever replica wins, the watch brings its authority
                await write_tls_secret(self._api, self._secret, authority.to_secret(renewed, now))

    def _secret_changed(self, _: Secret | None, secret: Secret | None) -> None:
        self._secret, self._authorities = secret, []
        try:
            self._authorities = authority.from_secret(secret.data) if secret else []
        except ValueError as error:
            log.warning("the TLS Secret is damaged, and will be replaced", cause=str(error))


class MountedFiles:
    """`tls.crt`, `tls.key` and perhaps `ca.crt`, as cert-manager names them. Bad files keep the last good."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files = (b"", b"", b"")
        self._problem = ""
        self._credentials: Credentials | None = None
        self._load()

    def latest(self, now: datetime) -> Credentials | None:
        return self._credentials

    async def renew(self, now: datetime) -> None:
        problem = ""
        try:
            self._load()
        except SubletError as error:
            if (problem := str(error)) != self._problem:
                log.warning("certificate not reloaded", cause=problem)
        self._problem = problem

    def _load(self) -> None:
        certificate, key, ca = (self._directory / name for name in ("tls.crt", "tls.key", "ca.crt"))
        try:
            files = _read(certificate), _read(key), _read(ca) if ca.exists() else b""
            if self._credentials is None or files != self._files:
                self._credentials, self._files = Credentials.of(*files, issuers=files[2]), files
        except (OSError, ValueError) as error:
            raise SubletError(
                f"cannot use the certificate in {self._directory}: {error}; "
                "it needs a tls.crt and its unencrypted tls.key, in PEM"
            ) from error


def _read(file: Path) -> bytes:
    return file.read_text(encoding="utf-8-sig").encode()

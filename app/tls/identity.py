"""The certificate that the TLS port presents, replaced without dropping a connection."""

import ssl
import tempfile
from pathlib import Path

import structlog
from cryptography import x509
from prometheus_client import Gauge

from sublet.model.errors import SubletError

log = structlog.get_logger()
EXPIRY = Gauge("sublet_certificate_expiry_timestamp_seconds", "When the serving certificate ends")


class Identity:
    def __init__(self) -> None:
        self.listener = _server_context()
        # Each handshake takes its certificate from the context that is current then.
        self.listener.sni_callback = self._choose
        self._current: ssl.SSLContext | None = None
        self._loaded = (b"", b"", b"")

    @property
    def loaded(self) -> bool:
        return self._current is not None

    def load(self, certificate: bytes, key: bytes, client_authorities: bytes) -> None:
        """Raises ValueError or SSLError, and keeps what it had, if these cannot be used."""
        if (certificate, key, client_authorities) == self._loaded:
            return
        context = _server_context()
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys from files only
            file.write(certificate + b"\n" + key)
            file.flush()
            context.load_cert_chain(file.name, password=b"")
        if client_authorities:
            context.load_verify_locations(cadata=client_authorities.decode())
        expires_at = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        self._current, self._loaded = context, (certificate, key, client_authorities)
        EXPIRY.set(expires_at.timestamp())
        log.info("certificate loaded", expires_at=expires_at.isoformat())

    def load_directory(self, directory: Path) -> bytes:
        """Load `tls.crt` and `tls.key`, as cert-manager names them. Returns `ca.crt`, if it is there."""
        try:
            authorities = (directory / "ca.crt").read_bytes() if (directory / "ca.crt").exists() else b""
            self.load((directory / "tls.crt").read_bytes(), (directory / "tls.key").read_bytes(), authorities)
        except (OSError, ValueError) as error:
            raise SubletError(
                f"cannot use the certificate in {directory}: {error}; it needs a matching tls.crt and tls.key"
            ) from error
        return authorities

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._current is not None:
            connection.context = self._current


def _server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(
        ssl.PROTOCOL_TLS_SERVER
    )  # trusts nobody: the system's CAs do not vouch for clients
    context.verify_mode = ssl.CERT_OPTIONAL
    return context

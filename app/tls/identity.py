"""The certificate that the TLS port presents, replaced without dropping a connection."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import datetime

import structlog
from cryptography import x509
from prometheus_client import Gauge

log = structlog.get_logger()
EXPIRY = Gauge("sublet_certificate_expiry_timestamp_seconds", "When the serving certificate ends")


@dataclass(frozen=True)
class Credentials:
    """All that a handshake needs. Certificates are PEM."""

    context: ssl.SSLContext = field(repr=False)
    expires_at: datetime
    authorities: bytes  # they vouch for our clients, and the API server should trust them all
    issuers: bytes  # those of them that it must trust before we may present the certificate

    @classmethod
    def of(cls, certificate: bytes, key: bytes, authorities: bytes, issuers: bytes) -> "Credentials":
        """Raises ValueError or SSLError if these cannot be used."""
        context = _server_context()
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys from files only
            file.write(certificate + b"\n" + key)
            file.flush()
            context.load_cert_chain(file.name, password=b"")
        if authorities:
            # `ssl` takes only ASCII, and a bundle's comments may have accents.
            context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
        expires_at = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        return cls(context, expires_at, authorities, issuers)


class Identity:
    def __init__(self) -> None:
        self.listener = _server_context()
        # Each handshake takes its certificate from the context that is current then.
        self.listener.sni_callback = self._choose
        self.presented: Credentials | None = None

    def present(self, credentials: Credentials) -> None:
        if credentials is not self.presented:
            self.presented = credentials
            EXPIRY.set(credentials.expires_at.timestamp())
            log.info("certificate loaded", expires_at=credentials.expires_at.isoformat())

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self.presented is not None:
            connection.context = self.presented.context


def _server_context() -> ssl.SSLContext:
    # It starts out trusting nobody: the system's CAs do not vouch for our clients.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_OPTIONAL
    # A resumed session would keep a client trusted after its authority was withdrawn.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    return context

"""Our own certificate authority. A new one joins the bundle well before it signs, and stays until it ends."""

import ipaddress
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CLOCK_SKEW = timedelta(hours=1)
_LONGEST_SERVING_LIFE = timedelta(days=90)
_PEM_KEY = re.compile(rb"-----BEGIN PRIVATE KEY-----.+?-----END PRIVATE KEY-----\n", re.DOTALL)


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def issued_at(self) -> datetime:
        return self.certificate.not_valid_before_utc + _CLOCK_SKEW

    @property
    def expires_at(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def renew_at(self) -> datetime:
        return self.issued_at + (self.expires_at - self.issued_at) / 2

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(encoding, layout, serialization.NoEncryption())


def renewed(authorities: list[KeyPair], now: datetime, lifetime: timedelta) -> list[KeyPair]:
    """The authorities that should be trusted now, oldest first."""
    valid = [authority for authority in authorities if authority.expires_at > now]
    if not valid or now >= valid[-1].renew_at:
        valid.append(_issue(f"sublet-ca-{now:%Y%m%d%H%M%S}", None, now, now + lifetime, []))
    return valid


def signer(authorities: list[KeyPair], now: datetime) -> KeyPair | None:
    """A successor takes over halfway through its overlap, which leaves clients time to hear of it."""
    valid = [authority for authority in authorities if authority.expires_at > now]
    for authority, successor in itertools.pairwise(valid):
        if now < successor.issued_at + (authority.expires_at - successor.issued_at) / 2:
            return authority
    return valid[-1] if valid else None


def issue_serving(authority: KeyPair, hosts: Iterable[str], now: datetime) -> KeyPair:
    extensions = [
        x509.SubjectAlternativeName(map(_general_name, hosts)),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    ]
    return _issue(
        "sublet", authority, now, min(now + _LONGEST_SERVING_LIFE, authority.expires_at), extensions
    )


def to_secret(authorities: list[KeyPair], now: datetime) -> dict[str, bytes]:
    """With a client certificate, for a scheduler that calls the extender over the network."""
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    client = _issue("kube-scheduler", authorities[-1], now, authorities[-1].expires_at, [usage])
    return {
        "ca.crt": bundle_of(authorities),
        "ca.key": b"".join(authority.key_pem for authority in authorities),
        "client.crt": client.certificate_pem,
        "client.key": client.key_pem,
    }


def from_secret(data: dict[str, bytes]) -> list[KeyPair]:
    """Raises ValueError when it is damaged."""
    certificates = x509.load_pem_x509_certificates(data.get("ca.crt", b""))
    keys = [
        serialization.load_pem_private_key(pem, None) for pem in _PEM_KEY.findall(data.get("ca.key", b""))
    ]
    authorities = []
    for certificate, key in zip(certificates, keys, strict=True):
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise ValueError("a key does not belong to its certificate")
        authorities.append(KeyPair(certificate, key))
    return authorities


def bundle_of(authorities: list[KeyPair]) -> bytes:
    return b"".join(authority.certificate_pem for authority in authorities)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issue(
    name: str, authority: KeyPair | None, now: datetime, until: datetime, extensions: list[x509.ExtensionType]
) -> KeyPair:
    """Without an `authority`, a new one that signs itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signing_key, is_ca = authority.key if authority else key, authority is None
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(authority.certificate.subject if authority else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
    )
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=False)
    return KeyPair(builder.sign(signing_key, hashes.SHA256()), key)

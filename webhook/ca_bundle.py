"""What goes in a caBundle that several replicas keep, who learn of a new authority at different times."""

import re

# Above the minute or two that kubelets take to update a mounted Secret.
GRACE_SECONDS = 600
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def certificates_in(bundle: bytes) -> set[bytes]:
    return {found.replace(b"\r", b"") + b"\n" for found in _CERTIFICATE.findall(bundle)}


class Trust:
    """A replica adds its own authorities at once, and takes others away only after a grace period."""

    def __init__(self) -> None:
        self._foreign_since: dict[bytes, float] = {}

    def wanted(self, ours: set[bytes], registered: set[bytes], now: float) -> set[bytes]:
        self._foreign_since = {pem: self._foreign_since.get(pem, now) for pem in registered - ours}
        return ours | {pem for pem, since in self._foreign_since.items() if now - since < GRACE_SECONDS}

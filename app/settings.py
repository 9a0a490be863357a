"""How one replica is run."""

import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    demo: bool = False
    kubeconfig: Path | None = None
    context: str | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    tls_host: str = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"  # a pod may have only an IPv6 address
    tls_port: int = 8443
    tls_directory: Path | None = None
    webhook_url: str | None = None
    ca_lifetime: timedelta = timedelta(days=3650)
    lease_seconds: int = 15

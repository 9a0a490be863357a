"""`sublet serve`."""

import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import uvloop
from typer import Option

from app.logs import configure_logs
from app.options import Context, Kubeconfig
from app.server import serve
from app.settings import Settings
from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError

_HTTPS_URL = re.compile(
    r"https://([\w.-]+|\[[\da-fA-F]*(:[\da-fA-F]*){2,7}\])(:\d{1,5})?(/[^?#\s]*)?", re.ASCII
)
_SHORTEST_CA_LIFETIME = timedelta(seconds=30)
_LONGEST_CA_LIFETIME = timedelta(days=36500)


def command(
    demo: Annotated[bool, Option("--demo", help="Serve a built-in sample cluster, without TLS.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    host: Annotated[str, Option(help="Address of the plain HTTP port.")] = Settings.host,
    port: Annotated[int, Option(min=1, max=65535, help="Plain HTTP port.")] = Settings.port,
    tls_host: Annotated[str, Option(help="Address of the TLS port.")] = Settings.tls_host,
    tls_port: Annotated[int, Option(min=1, max=65535, help="TLS port.")] = Settings.tls_port,
    tls_dir: Annotated[Path | None, Option(help="Use this folder's tls.crt, tls.key and ca.crt.")] = None,
    webhook_url: Annotated[
        str | None, Option(help="Run outside the cluster: point the webhook registrations at this URL.")
    ] = None,
    ca_lifetime: Annotated[str, Option(help="How long each of our own CAs lasts.")] = "3650d",
    lease_seconds: Annotated[
        int, Option(min=2, help="How long a dead leader is waited for.")
    ] = Settings.lease_seconds,
) -> None:
    """Run the admission webhook, the scheduler extender and the status page."""
    if demo and (kubeconfig or context or webhook_url):
        raise SubletError(
            "--demo uses no cluster; drop it, or drop --kubeconfig, --context and --webhook-url"
        )
    if webhook_url and not _HTTPS_URL.fullmatch(webhook_url):
        raise SubletError(f"--webhook-url is {webhook_url}; the API server needs one like https://HOST:8443")
    seconds = parse_duration(ca_lifetime)
    if not _SHORTEST_CA_LIFETIME.total_seconds() <= seconds <= _LONGEST_CA_LIFETIME.total_seconds():
        raise SubletError(f"--ca-lifetime is {ca_lifetime}; use from 30s to 36500d")
    configure_logs()
    settings = Settings(
        demo=demo,
        kubeconfig=kubeconfig,
        context=context,
        host=host,
        port=port,
        tls_host=tls_host,
        tls_port=tls_port,
        tls_directory=tls_dir,
        webhook_url=webhook_url,
        ca_lifetime=timedelta(seconds=seconds),
        lease_seconds=lease_seconds,
    )
    # A thread that refits or rebuilds would otherwise hold up each turn of the event loop for 5 ms.
    sys.setswitchinterval(0.0005)
    uvloop.run(serve(settings))

"""`sublet agent`."""

import asyncio
import contextlib
import ctypes
import signal
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from agent.daemon import Options, run_agent
from agent.kernel.host import Host, open_host
from agent.reporting.server import parse_address
from app.logs import configure_logs
from app.options import Kubeconfig
from sublet.cluster.api import connect

_M_MMAP_THRESHOLD = -3


def command(
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="This node's name in the cluster.")],
    kubeconfig: Kubeconfig = None,
    cgroup_root: Annotated[Path, typer.Option(help="Where the host's cgroups are mounted.")] = Path(
        "/sys/fs/cgroup"
    ),
    host_root: Annotated[Path, typer.Option(help="Where to find proc, sys and var/log/containers.")] = Path(
        "/"
    ),
    state_dir: Annotated[Path, typer.Option(help="Kept across restarts.")] = Path("/var/lib/sublet"),
    listen: Annotated[str | None, typer.Option(help="HOST:PORT for /healthz, /readyz and /metrics.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Log what would be done; write nothing.")
    ] = False,
) -> None:
    """Enforce the tiers on one node: set cgroup values, suppress BE pods, evict under pressure."""
    configure_logs()
    _return_large_buffers()
    options = Options(node_name, state_dir, dry_run, parse_address(listen) if listen else None)
    uvloop.run(_run_until_stopped(kubeconfig, open_host(cgroup_root, host_root), options))


def _return_large_buffers() -> None:
    """Left to itself, glibc keeps the megabytes that a checkpoint needs for a moment."""
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 * 1024)


async def _run_until_stopped(kubeconfig: Path | None, host: Host, options: Options) -> None:
    async with connect(kubeconfig) as api:
        running = asyncio.create_task(run_agent(api, host, options))
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await running

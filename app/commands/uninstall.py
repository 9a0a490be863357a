"""`sublet uninstall`."""

import sys
from functools import partial
from typing import Annotated

import typer

from app.asking import ask
from app.options import Context, Format, Kubeconfig, Output
from app.output import plain, print_json, print_table
from sublet.cluster.api import Api
from sublet.model.durations import parse_duration
from sublet.operations.phrases import counted, some
from sublet.operations.removal import Removal
from sublet.operations.uninstaller import Uninstaller


def command(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be done.")] = False,
    timeout: Annotated[str, typer.Option(help="How long to wait for the pods, and for the agents.")] = "10m",
    force: Annotated[
        bool, typer.Option("--force", help="After the timeout, go on despite disruption budgets and agents.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Drain the tier pods and remove Sublet. If it stops half way, run it again."""
    create = partial(Uninstaller, say=_say, timeout_seconds=parse_duration(timeout), force=force)

    async def plan(api: Api) -> Removal:
        async with (uninstaller := create(api)).watching():
            return await uninstaller.plan()

    async def remove(api: Api) -> None:
        async with (uninstaller := create(api)).watching():
            # Planned afresh, since the question may have been open for long.
            await uninstaller.remove(await uninstaller.plan())

    removal = ask(kubeconfig, context, plan)
    (print_json if output is Format.JSON else _print_plan)(removal)
    if not (removal.drain or removal.release or removal.nodes or removal.delete):
        _say("There is nothing of Sublet's to remove.")
    elif not dry_run:
        if not yes and not _agreed():
            _say("Nothing was changed. Answer y, or pass --yes.")
            raise typer.Exit(1)
        ask(kubeconfig, context, remove)
        _say("Sublet is removed.")


def _agreed() -> bool:
    sys.stdout.flush()
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _say(message: str) -> None:
    sys.stdout.flush()
    print(plain(message), file=sys.stderr, flush=True)


def _print_plan(removal: Removal) -> None:
    if removal.drain:
        print(f"Drain {counted(len(removal.drain), 'pod')}. Their replacements will be ordinary pods.\n")
        print_table(
            ("pod", "tier", "node", "replaced by"),
            ((p.pod, p.tier, p.node or "<pending>", p.workload or "<nothing>") for p in removal.drain),
        )
        print()
    if removal.release:
        print(f"Release from the queues: {some(removal.release)}")
    if removal.nodes:
        print(f"Remove the Mid and Batch resources of {counted(len(removal.nodes), 'node')}")
    if removal.delete:
        print("Delete these, and all that the namespace holds, your policy and queues included:")
        print(*(f"  {plain(name)}" for name in removal.delete), sep="\n")
    for name, why in removal.keep.items():
        print(plain(f"Keep {name}: {why}"))
    for name, why in removal.edit.items():
        print(plain(f"Edit {name}, or its pods will stay pending: {why}"))

"""`sublet uninstall`."""

import sys
from typing import Annotated

import typer

from app.connected import run_connected
from app.options import Context, Format, Kubeconfig, Output
from app.output import plain, print_json, print_table
from sublet.model.durations import parse_duration
from sublet.operations.phrases import counted, name_some
from sublet.operations.uninstall.plan import UninstallPlan
from sublet.operations.uninstall.uninstaller import Uninstaller, preview_uninstall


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
    timeout_seconds = parse_duration(timeout)
    plan = run_connected(kubeconfig, context, preview_uninstall)
    (print_json if output is Format.JSON else _print_plan)(plan)
    if not (plan.drain or plan.release or plan.nodes or plan.delete):
        _say("There is nothing of Sublet's to remove.")
    elif not dry_run:
        if not yes and not _agreed():
            _say("Nothing was changed. Answer y, or pass --yes.")
            raise typer.Exit(1)
        run_connected(
            kubeconfig, context, lambda api: Uninstaller(api, _say, timeout_seconds, force=force).run()
        )
        _say("Sublet is removed.")


def _agreed() -> bool:
    sys.stdout.flush()
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _say(message: str) -> None:
    sys.stdout.flush()
    print(plain(message), file=sys.stderr, flush=True)


def _print_plan(plan: UninstallPlan) -> None:
    if plan.drain:
        print(f"Drain {counted(len(plan.drain), 'pod')}. Their replacements will be ordinary pods.\n")
        print_table(
            ("pod", "tier", "node", "replaced by"),
            ((p.pod, p.tier, p.node or "<pending>", p.workload or "<nothing>") for p in plan.drain),
        )
        print()
    if plan.release:
        print(f"Release from the queues: {name_some(plan.release)}")
    if plan.nodes:
        print(f"Remove the Mid and Batch resources of {counted(len(plan.nodes), 'node')}")
    if plan.delete:
        print("Delete these, and all that the namespace holds, your policy and queues included:")
        print(*(f"  {plain(name)}" for name in plan.delete), sep="\n")
    for name, why in plan.keep.items():
        print(plain(f"Keep {name}: {why}"))
    for name, why in plan.edit.items():
        print(plain(f"Edit {name}, or its pods will stay pending: {why}"))

"""The `sublet` command. A subcommand's libraries load only when it runs, which keeps `--help` instant."""

import contextlib
import importlib
import io
import os
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from sublet.model.errors import SubletError

COMMANDS = {
    "serve": "Run the admission webhook, the scheduler extender and the status page.",
    "agent": "Enforce the tiers on one node.",
    "preview": "Show what admission would do to manifests; needs no cluster.",
    "replay": "Show what Sublet would have offered, and risked, on recorded usage.",
    "nodes": "List what each node offers, has allocated and uses, by tier.",
    "explain": "Say why a node offers what it does, or why a pod is as it is.",
    "queues": "Show the queue tree, or check a queues.yaml.",
    "plan": "Find the fewest replicas that meet latency objectives, from traces.",
    "doctor": "Check what works on this cluster.",
    "uninstall": "Drain the tier pods and remove Sublet.",
}
_OPTIONS: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return TyperCommand(cmd_name, short_help=COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        loaded = typer.Typer(**_OPTIONS)
        loaded.command(name)(importlib.import_module(f"app.commands.{name}").command)
        return name, typer.main.get_command(loaded), rest


cli = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_OPTIONS,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sublet {version('sublet')}")
        raise typer.Exit


@cli.callback()
def _sublet(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Rent what production pods reserve but do not use to lower tiers."""


def main() -> None:
    # numpy would start a spinning thread for each of the host's CPUs, and our arrays are too small to gain.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the locale cannot spell must not end a command
    try:
        with contextlib.suppress(BrokenPipeError):
            cli(prog_name="sublet")
    except SubletError as error:
        print(f"sublet: {error}", file=sys.stderr)
        sys.exit(2)

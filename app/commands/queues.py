"""`sublet queues`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.options import Context, Format, Kubeconfig, Output
from app.output import plain, print_json, print_table
from sublet.model.documents import read_file
from sublet.model.tiers import TIER_OF_RESOURCE
from sublet.queues.engine import Engine
from sublet.queues.parser import parse_config
from sublet.queues.units import format_amounts
from sublet.queues.views import QueueView, configured_views, queue_views

Check = Annotated[
    Path | None,
    typer.Option("--check", metavar="FILE", help="Check a queues.yaml, or its ConfigMap; needs no cluster."),
]


def command(
    check: Check = None, output: Output = Format.TEXT, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Show the queue tree, or check a queues.yaml."""
    if check is not None:
        config = parse_config(read_file(check), str(check))
        queues, warnings = list(configured_views(config)), list(config.warnings)
    else:
        engine = _read(kubeconfig, context)
        queues, warnings = list(queue_views(engine)), list(engine.sources.config.warnings)
        if engine.sources.problem:
            warnings.insert(0, f"{engine.sources.problem}. The last good configuration is in force")
    if output is Format.JSON:
        print_json({"queues": queues, "warnings": warnings})
        return
    _print_tree(queues, is_live=check is None)
    for warning in warnings:
        print(f"warning: {plain(warning)}", file=sys.stderr)
    if check is not None:
        print("\nThe configuration is valid.")


def _read(kubeconfig: Path | None, context: str | None) -> Engine:
    # The Kubernetes client is slow to import, and `--check` has no use for it.
    from app.connected import run_connected
    from sublet.cluster.api import Api
    from sublet.cluster.state import read_state
    from sublet.queues.snapshot import read_engine

    async def read(api: Api) -> Engine:
        return await read_engine(api, await read_state(api))

    return run_connected(kubeconfig, context, read)


def _print_tree(queues: list[QueueView], *, is_live: bool) -> None:
    columns = {
        "queue": _branches(queues),
        "order": [queue.policy for queue in queues],
        "guaranteed": [format_amounts(queue.guaranteed) for queue in queues],
        "max": [format_amounts(queue.max) for queue in queues],
    }
    if is_live:
        columns["used"] = [format_amounts(_shown(queue)) for queue in queues]
        columns["apps"] = [
            f"{q.running_applications}/{q.max_applications}".removesuffix("/0") for q in queues
        ]
        columns["released"] = [str(queue.running_pods) for queue in queues]
        columns["waiting"] = [str(queue.waiting_pods) for queue in queues]
    else:
        columns["max apps"] = [str(queue.max_applications or "") for queue in queues]
    print_table(list(columns), ([cell or "-" for cell in row] for row in zip(*columns.values(), strict=True)))


def _shown(queue: QueueView) -> dict[str, int]:
    """A tier's own resources repeat `vcore` and `memory`, so they show only where the queue names them."""
    named = {*queue.max, *queue.guaranteed}
    return {
        name: value for name, value in queue.used.items() if name not in TIER_OF_RESOURCE or name in named
    }


def _branches(queues: list[QueueView]) -> list[str]:
    last_children = set({queue.path.rpartition(".")[0]: queue.path for queue in queues}.values())
    stems, branches = {"root": ""}, ["root"]
    for queue in queues[1:]:
        parent, _, name = queue.path.rpartition(".")
        branch, stem = ("└─ ", "   ") if queue.path in last_children else ("├─ ", "│  ")
        stems[queue.path] = stems[parent] + stem
        branches.append(stems[parent] + branch + name)
    return branches

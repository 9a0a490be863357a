"""`sublet nodes`."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import typer

from app.connected import run_connected
from app.options import Context, Format, Kubeconfig, Output
from app.output import print_json, print_table
from sublet.capacity.breakdown import break_down
from sublet.cluster.api import Api
from sublet.cluster.inspection import get_node, list_nodes
from sublet.model.errors import SubletError
from sublet.model.quantity import approximate_bytes
from sublet.model.tiers import Tier
from sublet.operations.offer_inputs import read_all_nodes, read_nodes
from sublet.operations.phrases import TIER_NAMES, cores
from sublet.operations.totals import NodeTotals, ResourceTotals, totals_of

_AMOUNTS = ("cpu offered", "allocated", "used", "memory offered", "allocated", "used")


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="All, if unset.")] = None,
    selector: Annotated[str, typer.Option("--selector", "-l", help="Only nodes with these labels.")] = "",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List what each node offers, has allocated and uses, by tier."""
    if names and selector:
        raise SubletError("give node names or --selector, not cpu_and_memory")

    found = run_connected(kubeconfig, context, lambda api: _read(api, names or (), selector))
    if output is Format.JSON:
        print_json(found)
    elif found:
        print_table(("node", "standing", "tier", "pods", *_AMOUNTS), _rows(found))
    else:
        typer.echo("No nodes found.", err=True)


async def _read(api: Api, names: Sequence[str], selector: str) -> list[NodeTotals]:
    if names or selector:
        named = [await get_node(api, name) for name in dict.fromkeys(names)]
        inputs, _ = await read_nodes(api, named or await list_nodes(api, selector))
    else:
        inputs = await read_all_nodes(api)
    nodes = list(inputs.state.nodes.values())
    breakdowns = break_down(inputs, nodes, time.time())
    return [totals_of(inputs, node, each.standing) for node, each in zip(nodes, breakdowns, strict=True)]


def _rows(nodes: Sequence[NodeTotals]) -> Iterator[Sequence[object]]:
    for each in nodes:
        yield from _tier_rows(each.node, each.standing, [each])
    if len(nodes) > 1:
        yield from _tier_rows("(all)", "", nodes)


def _tier_rows(name: str, standing: str, nodes: Sequence[NodeTotals]) -> Iterator[Sequence[object]]:
    for tier in Tier:
        totals = [node.tiers[tier] for node in nodes]
        pods = sum(each.pods for each in totals)
        if pods or tier is not Tier.FREE:
            cpu = _sums([each.cpu_milli for each in totals], cores)
            memory = _sums([each.memory_bytes for each in totals], approximate_bytes)
            yield (name, standing, TIER_NAMES[tier], pods, *cpu, *memory)


def _sums(totals: Sequence[ResourceTotals], spell: Callable[[float], str]) -> Iterator[str]:
    for column in zip(*((each.offered, each.allocated, each.used) for each in totals), strict=True):
        known = [value for value in column if value is not None]
        yield spell(sum(known)) if known else "-"

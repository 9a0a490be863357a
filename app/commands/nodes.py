"""`sublet nodes`."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import typer

from app.asking import ask
from app.options import Context, Format, Kubeconfig, Output
from app.output import print_json, print_table
from sublet.cluster.api import Api
from sublet.cluster.inspection import list_nodes
from sublet.model.errors import SubletError
from sublet.model.quantity import approximate_bytes
from sublet.model.tiers import Tier
from sublet.operations.phrases import cores
from sublet.operations.reading import read_many, require_node
from sublet.operations.tenancy import TIER_NAMES, Figures, Share, Tenancy, tenancies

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
        raise SubletError("give node names or --selector, not both")

    async def read(api: Api) -> list[Tenancy]:
        named = [await require_node(api, name) for name in dict.fromkeys(names or ())]
        nodes = named or await list_nodes(api, selector)
        return tenancies(await read_many(api, nodes), nodes, time.time())

    found = ask(kubeconfig, context, read)
    if output is Format.JSON:
        print_json(found)
    elif found:
        print_table(("node", "standing", "tier", "pods", *_AMOUNTS), _rows(found))
    else:
        typer.echo("No nodes found.", err=True)


def _rows(found: Sequence[Tenancy]) -> Iterator[Sequence[object]]:
    groups = [((each.node, each.standing), [each]) for each in found]
    for heading, members in groups + [(("(all)", ""), list(found))] * (len(found) > 1):
        for tier in Tier:
            shares = [member.tiers[tier] for member in members]
            if tier is not Tier.FREE or any(share.pods for share in shares):
                yield (*heading, TIER_NAMES[tier], *_cells(shares))


def _cells(shares: Sequence[Share]) -> Sequence[object]:
    return (
        sum(share.pods for share in shares),
        *_sums([share.cpu_milli for share in shares], cores),
        *_sums([share.memory_bytes for share in shares], approximate_bytes),
    )


def _sums(figures: Sequence[Figures], spell: Callable[[float], str]) -> Iterator[str]:
    for column in zip(*((each.offered, each.allocated, each.used) for each in figures), strict=True):
        known = [value for value in column if value is not None]
        yield spell(sum(known)) if known else "-"

"""`sublet preview`."""

import difflib
import sys
from pathlib import Path
from typing import Annotated

import typer
import yaml

from app.options import Format, Output
from app.output import plain, print_json
from sublet.model.documents import parse_documents, read_file
from sublet.model.errors import SubletError
from sublet.model.objects import Json
from webhook.preview import Outcome, rehearse

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="YAML or JSON; - for standard input.")
    ],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For objects that name none.")
    ] = "default",
    output: Output = Format.TEXT,
) -> None:
    """Show what admission would do to these manifests. Exits 1 if it would refuse any.

    Profiles, namespaces, PriorityClasses and LimitRanges in the files apply.
    """
    documents = [document for file in files for document in parse_documents(read_file(file), str(file))]
    if not documents:
        raise SubletError(f"there are no objects in {', '.join(map(str, files))}; give it a manifest")
    outcomes = rehearse(documents, namespace)
    if output is Format.JSON:
        print_json(
            {"apiVersion": "v1", "kind": "List", "items": [o.after for o in outcomes if not o.refusal]}
        )
    elif not any(outcome.has_pods for outcome in outcomes):
        print("Nothing here makes pods.")
    for outcome in outcomes:
        if output is Format.TEXT and outcome.has_pods and not outcome.refusal:
            typer.echo(_changes(outcome))
        for warning in outcome.warnings:
            print(plain(f"{outcome.title}: note: {warning}"), file=sys.stderr)
        if outcome.refusal:
            print(plain(f"{outcome.title}: refused: {outcome.refusal}"), file=sys.stderr)
    raise typer.Exit(any(outcome.refusal for outcome in outcomes))


def _changes(outcome: Outcome) -> str:
    if outcome.after == outcome.before:
        return plain(f"{outcome.title}: unchanged")
    lines = difflib.unified_diff(
        _lines(outcome.before),
        _lines(outcome.after),
        outcome.title,
        f"{outcome.title}, admitted",
        lineterm="",
    )
    return "\n".join(typer.style(plain(line), fg=_COLOURS.get(line[0])) for line in lines)


def _lines(manifest: Json) -> list[str]:
    return yaml.dump(manifest, Dumper=yaml.CSafeDumper, sort_keys=False, width=2**16).splitlines()

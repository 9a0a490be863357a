"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print it.")]
Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", help="Found as kubectl finds it, if unset.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The context's, if unset.")]

"""Renders the HTML pages. Each extends `base.html` and is one file that loads nothing from elsewhere."""

from functools import cache
from pathlib import Path

import jinja2

from sublet.cluster.pacing import Pacer
from sublet.model.errors import SubletError


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("app"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, /, **values: object) -> str:
    """Fill a template of app/templates. Values are escaped, unless they are `Markup`, as charts are."""
    return _environment().get_template(template).render(values)


async def render_in_slices(template: str, /, **values: object) -> str:
    """As `render`, for the service, whose event loop also answers admission."""
    pieces, pacer = [], Pacer()
    for piece in _environment().get_template(template).generate(values):
        pieces.append(piece)
        if pacer.due():
            await pacer.rest()
    return "".join(pieces)


def write_page(path: Path, template: str, /, **values: object) -> None:
    try:
        path.write_text(render(template, **values), encoding="utf-8")
    except OSError as error:
        raise SubletError(f"cannot write {path}: {error.strerror}; choose another path") from error

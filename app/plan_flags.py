"""Reads the NAME=VALUE flags of `sublet plan` against what the traces hold."""

import difflib
import re
from collections.abc import Collection, Iterator

from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.planner.models.application import Application
from sublet.planner.plans.goals import MAX_REPLICAS, Bounds, Goals

Texts = list[str] | None


def goals_of(
    application: Application,
    slos: Texts,
    rates: Texts,
    fewest: Texts,
    most: Texts,
    priority: Texts,
) -> Goals:
    types, microservices = application.request_types, application.microservices
    lower, upper = (
        counts("--min-replicas", fewest, microservices),
        counts("--max-replicas", most, microservices),
    )
    bounds = {name: Bounds(lower.get(name, 1), upper.get(name, MAX_REPLICAS)) for name in microservices}
    for name, each in bounds.items():
        if each.fewest > each.most:
            raise SubletError(f"--min-replicas is above --max-replicas for {quoted(name)}; change one")
    return Goals(
        objectives={name: _milliseconds(value) for name, value in _pairs("--slo", slos, types, "120ms")},
        rates={name: _rate(value) for name, value in _pairs("--rate", rates, types, "300")},
        bounds=bounds,
        priorities={_known("--priority", name, microservices): () for name in priority or ()},
    )


def counts(flag: str, texts: Texts, microservices: Collection[str]) -> dict[str, int]:
    """A bare number is for every microservice that is not named."""
    bare, named = ([text for text in texts or () if ("=" in text) is paired] for paired in (False, True))
    values = {name: text for text in bare for name in microservices} | dict(
        _pairs(flag, named, microservices, "3")
    )
    for value in values.values():
        if not re.fullmatch(r"\d{1,6}", value) or not 1 <= int(value) <= MAX_REPLICAS:
            raise SubletError(f"{flag}: {quoted(value)} is not a whole number from 1 to {MAX_REPLICAS}")
    return {name: int(value) for name, value in values.items()}


def _pairs(flag: str, texts: Texts, names: Collection[str], example: str) -> Iterator[tuple[str, str]]:
    given = set()
    for text in texts or ():
        name, equals, value = text.rpartition("=")  # a name may hold a query string
        if not equals and len(names) > 1:
            raise SubletError(f"{flag} {quoted(text)} does not say what for; write it like 'NAME={example}'")
        name = _known(flag, name, names) if equals else next(iter(names))
        if name in given:
            raise SubletError(f"{flag} is given twice for {quoted(name)}; keep one")
        given.add(name)
        yield name, value.strip()


def _known(flag: str, name: str, names: Collection[str]) -> str:
    if name in names:
        return name
    alike = [each for each in names if each.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    closest = ", ".join(map(quoted, difflib.get_close_matches(name, names, n=5, cutoff=0)))
    raise SubletError(f"{flag}: the traces have no {quoted(name)}; the closest they have: {closest}")


def _milliseconds(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise SubletError("--slo: no request takes no time; give a latency like 120ms")
    return round(seconds * 1000, 6)


def _rate(text: str) -> float:
    number = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?(?:/s|rps)?", text)
    if number is None:
        raise SubletError(f"--rate: {quoted(text)} is not a number of requests per second, like 300")
    return float(number[1])

"""Near misses of the tiers' names. Ignoring one would silently run the pod as something else."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from sublet.model.errors import quoted
from sublet.model.objects import PodSpec, Requirements
from sublet.model.quantity import milli, whole
from sublet.model.tiers import (
    BATCH_CPU,
    MID_CPU,
    QOS_LABEL,
    SUB_PRIORITY_LABEL,
    TIER_LABEL,
    TIER_OF_RESOURCE,
    QoS,
    Tier,
)

_VALUES: Mapping[str, list[str]] = {TIER_LABEL: list(Tier), QOS_LABEL: list(QoS)}


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


_LABEL_BY_LETTERS = {_letters(label): label for label in _VALUES}
_RESOURCE_BY_LETTERS = {_letters(name.partition("/")[2]): name for name in TIER_OF_RESOURCE}


def misspelt_labels(labels: Mapping[str, str]) -> Iterator[str]:
    for key, value in labels.items():
        if key in _VALUES and value not in _VALUES[key]:
            yield f"label {key} is {quoted(value)}; {_suggestion(value, _VALUES[key])}"
        elif key == SUB_PRIORITY_LABEL and not re.fullmatch(r"\d{1,9}", value):
            yield f"label {key} is {quoted(value)}; write a whole number"
        elif (
            key.startswith("koordinator.sh/") and (meant := _LABEL_BY_LETTERS.get(_letters(key), key)) != key
        ):
            yield f"there is no label {key}; write {meant}"


def misspelt_resources(spec: PodSpec) -> Iterator[str]:
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        resources = container.resources or Requirements()
        for name, quantity in (*(resources.requests or {}).items(), *(resources.limits or {}).items()):
            if name in (MID_CPU, BATCH_CPU) and milli(quantity) != whole(quantity) * 1000:
                yield (
                    f"container {container.name} has {name}: {quantity}, but the unit is millicores; "
                    f'write "{milli(quantity)}"'
                )
            elif name not in TIER_OF_RESOURCE and name not in ("cpu", "memory"):
                domain, _, short_name = name.rpartition("/")
                meant = _RESOURCE_BY_LETTERS.get(_letters(short_name))
                if meant and domain in ("", "kubernetes.io", "koordinator.sh"):
                    yield f"container {container.name} asks for {name}, which no node has; write {meant}"


def _suggestion(value: str, choices: Collection[str]) -> str:
    by_letters = {_letters(choice).removeprefix("koord"): choice for choice in choices}
    close = difflib.get_close_matches(_letters(value[:64]).removeprefix("koord"), by_letters, 1, 0.7)
    return f"write {by_letters[close[0]]}" if close else f"write one of {', '.join(choices)}"

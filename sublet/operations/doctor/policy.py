"""The ConfigMaps, and the settings on single nodes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sublet.capacity.breakdown import Breakdown
from sublet.model.errors import SubletError
from sublet.model.names import RESTORE_ANNOTATION
from sublet.model.objects import ConfigMap
from sublet.model.policy.burst import BURST
from sublet.model.policy.colocation import COLOCATION
from sublet.model.policy.qos import QOS
from sublet.model.policy.sections import Section
from sublet.model.policy.thresholds import THRESHOLDS
from sublet.operations.findings import Finding, Level
from sublet.queues.config import CONFIG_KEY
from sublet.queues.parser import parse_config

_SECTIONS: tuple[Section[Any], ...] = (COLOCATION, THRESHOLDS, QOS, BURST)


def about_policy(config_maps: Iterable[ConfigMap]) -> Iterator[Finding]:
    for policy in config_maps:
        if RESTORE_ANNOTATION in (policy.metadata.annotations or {}):
            remedy = (
                f"run `sublet uninstall` again, or remove {RESTORE_ANNOTATION} from {policy.metadata.key}"
            )
            yield Finding(
                "policy", Level.BROKEN, "An unfinished uninstall has switched the agents off", remedy
            )
        for section in _SECTIONS:
            try:
                section.parse(policy.data.get(section.key, ""))
            except SubletError as error:
                remedy = "correct it; the last good settings are in force"
                yield Finding("policy", Level.BROKEN, str(error), remedy)


def about_queues(data: Mapping[str, str]) -> Iterator[Finding]:
    text = data.get(CONFIG_KEY, "")
    try:
        warnings = parse_config(text).warnings if text.strip() else ()
    except SubletError as error:
        yield Finding("policy", Level.BROKEN, str(error), "correct it; the last good queues are in force")
    else:
        yield from (Finding("policy", Level.WARNING, warning) for warning in warnings)


def about_overrides(breakdowns: Iterable[Breakdown]) -> Iterator[Finding]:
    """Each problem once, with one of the nodes that have it."""
    for problem, node in {each.problem: each.node for each in breakdowns if each.problem}.items():
        yield Finding("policy", Level.WARNING, f"On {node}, this setting is passed over: {problem}")

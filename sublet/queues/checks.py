"""The rules that tie one part of a `queues.yaml` to another."""

from collections import Counter
from collections.abc import Mapping

from sublet.model.errors import quoted
from sublet.model.resources import Amounts
from sublet.queues.config import EVERYONE, QUEUE_NAME, ROOT, Config, ConfigError, Limit, QueueConfig, Rule
from sublet.queues.units import add, format_amount

_Limits = Mapping[tuple[str, str], Limit]  # by ("user" or "group", name)


def check_config(config: Config) -> None:
    if config.root.terms.guaranteed or config.root.terms.max:
        raise ConfigError("queue root", "its size is the cluster's; move `resources` to a child queue")
    _check_queue(config.root, {}, {})
    for number, rule in enumerate(config.rules, 1):
        _check_rule(config, rule, f"placement rule {number}", leaf=True)


def _check_queue(queue: QueueConfig, ceiling: Amounts, limits_above: _Limits) -> Amounts:
    """Returns the guarantee that the queue's parent must cover."""
    place, terms = f"queue {queue.path}", queue.terms
    _at_most(place, "its max", terms.max, "the max above it", ceiling)
    ceiling = {**ceiling, **terms.max}
    _at_most(place, "its guarantee", terms.guaranteed, "the max", ceiling)
    if template := queue.template:
        _at_most(f"{place}, childtemplate", "its guarantee", template.guaranteed, "its max", template.max)
    limits = _check_limits(queue, ceiling, limits_above)
    for path, count in Counter(child.path for child in queue.children).items():
        if count > 1:
            raise ConfigError(f"queue {path}", "it is listed twice (letter case does not count); rename one")
    promised: dict[str, int] = {}
    for child in queue.children:
        if terms.max_applications and not 0 < child.terms.max_applications <= terms.max_applications:
            remedy = f"set its maxapplications from 1 to {terms.max_applications}"
            raise ConfigError(f"queue {child.path}", f"its parent limits applications; {remedy}")
        add(promised, _check_queue(child, ceiling, limits))
    _at_most(place, "the sum of its children's guarantees", promised, "its guarantee", terms.guaranteed)
    _at_most(place, "the sum of its children's guarantees", promised, "the max", ceiling)
    return {**promised, **terms.guaranteed}


def _check_limits(queue: QueueConfig, ceiling: Amounts, above: _Limits) -> _Limits:
    own: dict[tuple[str, str], Limit] = {}
    for number, limit in enumerate(queue.limits, 1):
        place = f"queue {queue.path}, limit {number}"
        _limit_within(place, limit, "the queue's max", ceiling, queue.terms.max_applications)
        for kind, name in [("user", n) for n in limit.users] + [("group", n) for n in limit.groups]:
            if (kind, name) in own:
                raise ConfigError(place, f"{kind} {quoted(name)} has two limits here; keep one")
            if (kind, EVERYONE) in own:
                raise ConfigError(place, f"{kind} {quoted(name)} comes after '*'; put '*' last")
            if (kind, name) == ("group", EVERYONE) and all(other != "group" for other, _ in own):
                raise ConfigError(place, "group '*' is whoever is left over; name a group before it")
            if outer := above.get((kind, name)) or above.get((kind, EVERYONE)):
                _limit_within(place, limit, f"the {kind}'s limit above it", outer.max, outer.max_applications)
            own[kind, name] = limit
    return {**above, **own} if own else above


def _limit_within(place: str, limit: Limit, outer: str, maximum: Amounts, max_applications: int) -> None:
    _at_most(place, "maxresources", limit.max, outer, maximum)
    if max_applications:
        _at_most(
            place, "it", {"applications": limit.max_applications}, outer, {"applications": max_applications}
        )


def _at_most(place: str, inner: str, amounts: Amounts, outer: str, bound: Amounts) -> None:
    for name, value in amounts.items():
        if value > bound.get(name, value):
            raise ConfigError(
                place,
                f"{inner} ({name} {format_amount(name, value)}) exceeds {outer} "
                f"({format_amount(name, bound[name])}); lower the first or raise the second",
            )


def _check_rule(config: Config, rule: Rule, place: str, *, leaf: bool) -> str | None:
    """Returns the queue that the rule always yields, if there is one."""
    parent = _check_rule(config, rule.parent, f"{place}, parent", leaf=False) if rule.parent else ROOT
    if rule.name != "fixed":
        return None
    if not all(QUEUE_NAME.fullmatch(name) for name in rule.value.split(".")):
        raise ConfigError(place, f"{quoted(rule.value)} is not a queue; write it like root.team.etl")
    absolute = rule.value.partition(".")[0] == ROOT
    if absolute and rule.parent:
        raise ConfigError(place, f"{rule.value} is a full path; remove the parent rule")
    if parent is None:
        return None
    path = rule.value if absolute else f"{parent}.{rule.value}"
    nearest = config.lineage(path)[-1]
    if nearest.path == path and nearest.is_parent == leaf:
        remedy = "name a leaf queue" if leaf else "give that queue `parent: true`"
        raise ConfigError(place, f"{path} is a {'parent' if leaf else 'leaf'}; {remedy}")
    if nearest.path != path and not nearest.is_parent:
        raise ConfigError(place, f"{nearest.path} is a leaf; give it `parent: true`")
    if nearest.path != path and not rule.create:
        raise ConfigError(place, f"there is no queue {path}; add it, or set `create: true`")
    return path

"""Placement rules: which queue an application goes to."""

from dataclasses import dataclass

from sublet.model.errors import SubletError, quoted
from sublet.queues.config import QUEUE_NAME, ROOT, Config, Rule, User

DEFAULT_QUEUE = "root.default"
RECOVERY_QUEUE = "@recovery@"
MAX_DEPTH = 50


class NoQueue(SubletError):
    """No rule yields a queue that this user may submit to."""


@dataclass(frozen=True, slots=True)
class Submission:
    user: User
    namespace: str
    queue: str = ""  # the one that the pod names
    parent_queue: str = ""  # the one that its namespace names


def place(config: Config, submission: Submission, *, enforce_acls: bool = True) -> str:
    """The path of a leaf queue, which may have to be created."""
    results = [(_follow(config, rule, submission), rule.create) for rule in config.rules]
    problems = []
    for path, create in [*results, (DEFAULT_QUEUE if DEFAULT_QUEUE in config.queues else None, False)]:
        if path is None:
            continue
        problem = _problem(config, path, create, leaf=True)
        if not problem and enforce_acls and not may_submit(config, path, submission.user):
            problem = f"user {quoted(submission.user.name)} is not in the submitacl of {path}"
        if not problem:
            return path
        problems.append(problem)
    causes = "; ".join(dict.fromkeys(problems)) or "no placement rule yields one"
    raise NoQueue(
        f"no queue takes this pod: {causes}. Name a queue that you may use in the label "
        "yunikorn.apache.org/queue, or change queues.yaml"
    )


def place_existing(config: Config, submission: Submission) -> str:
    """The queue of a pod that exists, whatever has become of the configuration since it was admitted.

    With no queue to go to, it gets one for its namespace under the nearest parent, whose max still holds.
    """
    for enforce_acls in (True, False):
        try:
            return place(config, submission, enforce_acls=enforce_acls)
        except NoQueue:
            continue
    wanted = _follow(config, Rule("provided"), submission) or ROOT
    parent = next(queue for queue in reversed(config.lineage(wanted)) if queue.is_parent)
    return f"{parent.path}.{RECOVERY_QUEUE}.{submission.namespace}"


def is_unplaced(path: str) -> bool:
    """Whether this is where pods run that have no place in the configured tree. No ACL guards it."""
    return path.startswith(f"{ROOT}.{RECOVERY_QUEUE}.")


def may_submit(config: Config, path: str, user: User) -> bool:
    return any(queue.acl.allows(user) for queue in config.lineage(path))


def _follow(config: Config, rule: Rule, submission: Submission) -> str | None:
    name = _name(rule, submission).lower()
    if not name or not rule.filter.passes(submission.user):
        return None
    if name.startswith(f"{ROOT}.") or (name == ROOT and rule.name == "fixed"):
        return name
    if rule.name != "fixed":
        name = name.replace(".", "_dot_")
    if rule.parent is None:
        return f"{ROOT}.{name}"
    parent = _follow(config, rule.parent, submission)
    if parent is None or _problem(config, parent, rule.parent.create, leaf=False):
        return None
    return f"{parent}.{name}"


def _name(rule: Rule, submission: Submission) -> str:
    match rule.name, rule.value:
        case "provided", _:
            return submission.queue
        case "user", _:
            return submission.user.name.replace(".", "_dot_")
        case "tag", "namespace":
            return submission.namespace
        case "tag", "namespace.parentqueue":
            return submission.parent_queue
        case "fixed", value:
            return value
    return ""


def _problem(config: Config, path: str, create: bool, *, leaf: bool) -> str | None:
    names = path.split(".")
    if len(names) > MAX_DEPTH or not all(map(QUEUE_NAME.fullmatch, names)) or RECOVERY_QUEUE in names:
        return f"{quoted(path)} cannot be a queue's name"
    nearest = config.lineage(path)[-1]
    if nearest.path == path:
        return f"{path} is a parent, and only leaves run pods" if nearest.is_parent == leaf else None
    if not create:
        return f"there is no queue {path}"
    return None if nearest.is_parent else f"{nearest.path} is a leaf, so {path} cannot be made"

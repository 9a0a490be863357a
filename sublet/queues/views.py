"""The queues as people see them: in `sublet queues`, `sublet explain` and the status page."""

from collections.abc import Iterator

from msgspec import Struct

from sublet.model.pods import Pod
from sublet.model.resources import Amounts
from sublet.model.state import PODS
from sublet.queues.applications import Ask, Stage
from sublet.queues.config import Config
from sublet.queues.engine import Engine
from sublet.queues.lines import Entry
from sublet.queues.reasons import QueueReason
from sublet.queues.tree import Queue, Tree
from sublet.queues.verdicts import Wait, kind_of, turn_of


class QueueView(Struct, frozen=True, rename="camel"):
    """`vcore` is in millicores. `used` includes room booked for a started gang's other members."""

    path: str
    depth: int
    policy: str  # empty for a parent
    used: Amounts
    waiting: Amounts
    guaranteed: Amounts
    max: Amounts
    running_pods: int
    waiting_pods: int
    running_applications: int
    max_applications: int  # 0 is no limit


class Place(Struct, frozen=True, rename="camel"):
    queue: str
    application: str
    user: str
    stage: str  # waiting, released or done
    position: int | None = None  # from 1, in its queue; None for a pod that is not in line
    waiting: int = 0  # how many are in that line
    reason: QueueReason | None = None
    message: str = ""


def queue_views(engine: Engine) -> Iterator[QueueView]:
    """Each queue, then its children."""
    return map(_view_of, engine.tree.root.walk())


def configured_views(config: Config) -> Iterator[QueueView]:
    """The same, with no pod in any."""
    tree = Tree(config)
    for _ in tree.add_configured():
        pass
    return map(_view_of, tree.root.walk())


def _view_of(queue: Queue) -> QueueView:
    return QueueView(
        queue.path,
        len(queue.lineage) - 1,
        queue.properties.sort_policy if queue.is_leaf else "",
        {name: value for name, value in queue.used.items() if name != PODS},
        {name: value for name, value in queue.waiting.items() if name != PODS},
        queue.terms.guaranteed,
        queue.limit,
        queue.used.get(PODS, 0),
        queue.waiting.get(PODS, 0),
        queue.applications_running,
        queue.max_applications,
    )


def place_of(engine: Engine, pod: Pod, now: float) -> Place | None:
    """None for a pod that the queues do not count."""
    if (ask := engine.registry.asks.get(pod.uid)) is None:
        return None
    leaf = ask.lane.leaf
    whose = (leaf.path, ask.application.id, ask.ticket.user.name, ask.stage.value)
    if ask.stage is not Stage.WAITING:
        return Place(*whose)
    wait = wait_of(engine, ask, now)
    lines = [line for application in leaf.applications for line in application.lines.values()]
    in_line = [entry[-1] for line in lines if line.head and kind_of(line.head) for entry in line.entries]
    position = None
    if ask.line is not None and kind_of(ask) and not wait.sets_aside:
        rank = _rank_in_leaf(ask)
        position = 1 + sum(_rank_in_leaf(other) < rank for other in in_line)
    return Place(*whose, position, len(in_line), wait.reason, wait.message)


def wait_of(engine: Engine, ask: Ask, now: float) -> Wait:
    in_line = Wait(QueueReason.IN_LINE, f"it waits for its turn in {ask.lane.leaf.name}")
    return engine.judge(ask, now).wait or in_line


def _rank_in_leaf(ask: Ask) -> Entry:
    return (turn_of(ask), *ask.lane.submitter.rank(ask.application.rank(ask.entry)))

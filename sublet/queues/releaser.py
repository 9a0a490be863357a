"""Writes the leader's decisions to the API: it removes gates, evicts pods and records events."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TypeVar

import structlog

from sublet.cluster.api import Api
from sublet.cluster.config_maps import write_config_map
from sublet.cluster.errors import ApiError, NotFound, Unavailable
from sublet.cluster.events import Events, Subject
from sublet.cluster.eviction import Outcome, evict
from sublet.cluster.pods import annotate_pod, fail_pod, remove_gate
from sublet.model.durations import format_duration
from sublet.model.names import API_GROUP, NAMESPACE
from sublet.model.pods import Pod
from sublet.queues.applications import Ask, Stage
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from sublet.queues.metrics import RELEASES, UNGATING, WAIT
from sublet.queues.reasons import QueueReason
from sublet.queues.sources import LAST_GOOD
from sublet.queues.sweep import Notice, Removal
from sublet.queues.tickets import GATE
from sublet.queues.tracker import Tracker

T = TypeVar("T")

log = structlog.get_logger()

WRITES_IN_FLIGHT = 32
TAKEOVER_ANNOTATION = f"{API_GROUP}/takeover"
_TAKEOVER_SECONDS = 30
_WARNINGS = (QueueReason.EXCEEDS_LIMIT, QueueReason.FITS_NO_NODE, QueueReason.GANG_TIMED_OUT)


class Releaser:
    """Lasts for one term as leader."""

    def __init__(self, api: Api, tracker: Tracker, events: Events) -> None:
        self._api, self._tracker, self._events = api, tracker, events
        self._tasks = asyncio.TaskGroup()
        self._in_flight = 0
        self._is_current = self._is_checking = False
        self._reported: tuple[str | None, str] | None = None

    async def run(self) -> None:
        async with self._tasks:
            self._tracker.outlet = self
            self._tracker.wake.set()
            try:
                while True:
                    await self._report_config()
                    await asyncio.sleep(1)
            finally:
                # Whatever was under way may or may not have happened: only the pods can say.
                self._tracker.outlet, self._tracker.is_stale = None, True
                self._tracker.released.clear()

    def may_act(self) -> bool:
        """Not until it has seen everything that the last leader released."""
        engine = self._tracker.engine
        if self._is_current or not engine.tree.root.waiting:
            return True
        if not self._is_checking:
            self._is_checking = True
            waiting = next(
                ask for ask in reversed(engine.registry.asks.values()) if ask.stage is Stage.WAITING
            )
            self._start(self._take_over(waiting.pod))
        return False

    def has_room(self) -> bool:
        return self._in_flight < WRITES_IN_FLIGHT

    def carry_out(self, outcome: Ask | Removal | Notice) -> None:
        if isinstance(outcome, Ask):
            self._tracker.released.add(outcome.pod.uid)
            self._start(self._release(outcome))
        elif isinstance(outcome, Removal):
            self._start(self._remove(outcome))
        else:
            self._tell(outcome.ask.pod, outcome.reason, outcome.message, warning=outcome.reason in _WARNINGS)

    def _start(self, write: Coroutine[None, None, None]) -> None:
        self._in_flight += 1
        self._tasks.create_task(write).add_done_callback(self._finished)

    def _finished(self, _: object) -> None:
        self._in_flight -= 1
        self._tracker.wake.set()

    async def _take_over(self, pod: Pod) -> None:
        """A watch keeps the order of writes, so once it shows one of ours it has shown all earlier ones."""
        token, pods = secrets.token_hex(4), self._tracker.sources.state.pods
        shown = asyncio.Event()

        def look(_: Pod | None, new: Pod | None) -> None:
            if new is not None and new.annotations.get(TAKEOVER_ANNOTATION) == token:
                shown.set()

        try:
            with pods.following(look):
                await _until_answered(lambda: annotate_pod(self._api, pod, TAKEOVER_ANNOTATION, token))
                await asyncio.wait_for(shown.wait(), _TAKEOVER_SECONDS)
            self._is_current = True
        except (NotFound, TimeoutError):
            await asyncio.sleep(0.1)  # then try again, with whatever pod waits by then
        except ApiError as error:
            # Somebody's policy forbids the annotation. A pause is the next best thing.
            log.warning("takeover not verified", cause=str(error))
            await asyncio.sleep(2)
            self._is_current = True
        finally:
            self._is_checking = False

    async def _release(self, ask: Ask) -> None:
        pod, decided_at = ask.pod, time.monotonic()
        try:
            await _until_answered(lambda: remove_gate(self._api, pod, GATE))
        except NotFound:
            return
        except ApiError as error:
            self._tracker.take_back(pod)
            self._tell(pod, QueueReason.RELEASE_REFUSED, f"its gate stays for now: {error}", warning=True)
            return
        waited = max(0.0, time.time() - pod.created_at)
        RELEASES.inc()
        WAIT.observe(waited)
        UNGATING.observe(time.monotonic() - decided_at)
        if ask.told is not None:
            self._tell(
                pod, QueueReason.RELEASED, f"it left {ask.lane.leaf.name} after {format_duration(waited)}"
            )

    async def _remove(self, removal: Removal) -> None:
        pod, outcome = removal.ask.pod, Outcome.STARTED
        try:
            if removal.reason is QueueReason.GANG_TIMED_OUT and GATE in pod.gates:
                await _until_answered(lambda: fail_pod(self._api, pod, removal.reason, removal.message))
            else:
                outcome = await _until_answered(lambda: evict(self._api, pod))
        except ApiError as error:
            log.warning("pod not removed", pod=pod.key, cause=str(error))
            outcome = Outcome.BLOCKED
        if outcome is Outcome.BLOCKED:
            self._tracker.spare(removal)
        elif outcome is Outcome.STARTED:
            self._tell(pod, removal.reason, removal.message, warning=True)

    async def _report_config(self) -> None:
        sources, subject = self._tracker.sources, Subject("ConfigMap", CONFIG_MAP, NAMESPACE)
        if found := sources.config_maps.get(f"{NAMESPACE}/{CONFIG_MAP}"):
            subject = Subject("ConfigMap", CONFIG_MAP, NAMESPACE, found.metadata.uid)
        reported, self._reported = self._reported, (sources.in_force, sources.problem)
        if reported != self._reported and sources.problem:
            message = f"{sources.problem}. The last good configuration stays in force"
            self._events.record(subject, QueueReason.CONFIG_REJECTED, message, warning=True)
        elif reported != self._reported and sources.is_configured:
            warnings = sources.config.warnings
            message = "; ".join((f"{len(sources.config.queues)} queues are in force", *warnings))
            self._events.record(subject, QueueReason.CONFIG_LOADED, message, warning=bool(warnings))
        if sources.in_force is not None and sources.in_force != sources.saved:
            try:
                await write_config_map(self._api, LAST_GOOD, {CONFIG_KEY: sources.in_force})
            except ApiError as error:
                log.warning("last good queues.yaml not saved", cause=str(error))

    def _tell(self, pod: Pod, reason: QueueReason, message: str, *, warning: bool = False) -> None:
        self._events.record(Subject.pod(pod), reason, message, warning=warning)


async def _until_answered(write: Callable[[], Awaitable[T]]) -> T:
    """With no answer the write may have happened, so its pod stays charged and the write is repeated."""
    pause = 0.05
    while True:
        try:
            return await write()
        except Unavailable as error:
            # Somebody else's webhook is down or has failed, so it has not happened.
            if "failed calling webhook" in str(error) or "denied the request" in str(error):
                raise
            log.warning("write will be repeated", cause=str(error))
        await asyncio.sleep(pause)
        pause = min(2 * pause, 5)

"""Kubernetes events, posted off the caller's path, with repeats collapsed and the rate bounded."""

import asyncio
import time
from collections import OrderedDict, deque
from datetime import UTC, datetime

import structlog
from msgspec import Struct
from prometheus_client import Counter

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import ApiError, Unavailable
from sublet.model.pods import Pod
from sublet.model.reasons import Reason

log = structlog.get_logger()
DECISIONS = Counter("sublet_decisions_total", "Decisions, by the reason that their event carries", ["reason"])

_REPEAT_SECONDS = 300
_REMEMBERED = 4096
_POSTS_PER_SECOND = 25
_RETRY_SECONDS = 1


class Subject(Struct, frozen=True, rename="camel"):
    """The object that an event is about."""

    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    api_version: str = "v1"

    @classmethod
    def pod(cls, pod: Pod) -> "Subject":
        return cls("Pod", pod.name, pod.namespace, pod.uid)

    @classmethod
    def node(cls, name: str) -> "Subject":
        return cls("Node", name, uid=name)  # as the kubelet does, so that `kubectl describe` finds it


class Decision(Struct, frozen=True):
    at: float
    subject: Subject
    reason: Reason
    message: str
    warning: bool


class Events:
    """One call gives a decision its event, metric and log line. Without an `api`, nothing is posted."""

    def __init__(self, api: Api | None, component: str = "sublet") -> None:
        self.recent: deque[Decision] = deque(maxlen=200)
        self._api, self._component = api, component
        self._unposted: deque[Decision] = deque(maxlen=1024)  # in a flood, the oldest are dropped
        self._added = asyncio.Event()
        self._last_said: OrderedDict[tuple[Subject, Reason], Decision] = OrderedDict()

    def record(self, subject: Subject, reason: Reason, message: str, *, warning: bool = False) -> None:
        DECISIONS.labels(reason).inc()
        decision = Decision(time.time(), subject, reason, message, warning)
        last = self._last_said.get((subject, reason))
        if last and last.message == message and decision.at - last.at < _REPEAT_SECONDS:
            return
        self._last_said[subject, reason] = decision
        self._last_said.move_to_end((subject, reason))
        if len(self._last_said) > _REMEMBERED:
            self._last_said.popitem(last=False)
        name = f"{subject.namespace}/{subject.name}".lstrip("/")
        log.info("decision", kind=subject.kind, name=name, reason=str(reason), message=message)
        self.recent.append(decision)
        self._unposted.append(decision)
        self._added.set()

    async def run(self) -> None:
        while True:
            await self._added.wait()
            self._added.clear()
            while self._unposted and self._api:
                await self._post(self._api, self._unposted.popleft())
                await asyncio.sleep(1 / _POSTS_PER_SECOND)

    async def _post(self, api: Api, decision: Decision) -> None:
        at = datetime.fromtimestamp(int(decision.at), UTC)
        event = {
            "metadata": {"generateName": f"{decision.subject.name[:50].rstrip('.-')}-"},
            "involvedObject": decision.subject,
            "reason": decision.reason,
            "message": decision.message[:1024],
            "type": "Warning" if decision.warning else "Normal",
            "source": {"component": self._component},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }
        path = path_of("v1", "events", namespace=decision.subject.namespace or "default")
        try:
            await api.create(path, event)
        except ApiError as error:
            # What was decided during an outage is what an operator will look for afterwards.
            if isinstance(error, Unavailable) and time.time() - decision.at < _REPEAT_SECONDS:
                self._unposted.append(decision)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                log.warning("event not posted", reason=str(decision.reason), cause=str(error))

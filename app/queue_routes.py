"""YuniKorn's read-only REST routes for partitions, queues and applications."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from sublet.cluster.pacing import Pacer
from sublet.model.errors import quoted
from sublet.model.objects import Json
from sublet.queues import rest
from sublet.queues.applications import Application, Stage
from sublet.queues.config import PARTITION
from sublet.queues.tracker import Tracker
from sublet.queues.tree import Queue

T = TypeVar("T")


class _Fault(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


class _Route(APIRoute):
    """Checks the partition, and answers errors in YuniKorn's form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                if (name := request.path_params.get("partition", PARTITION)).lower() != PARTITION:
                    raise _Fault(404, f"there is no partition {quoted(name)}; use {PARTITION}")
                return await handle(request)
            except _Fault as fault:
                body = {"status_code": fault.code, "message": fault.message, "description": fault.message}
                return _json(body, fault.code)

        return answer


def yunikorn_routes(tracker: Tracker) -> APIRouter:
    router, handlers = APIRouter(prefix="/ws/v1", tags=["YuniKorn"], route_class=_Route), _Handlers(tracker)
    router.get("/partitions")(handlers.partitions)
    for path, handler in (
        ("queues", handlers.queues),
        ("queue/{queue}", handlers.queue),
        ("queue/{queue}/applications", handlers.applications),
        ("queue/{queue}/applications/{state}", handlers.applications),
        ("queue/{queue}/application/{application}", handlers.application),
        ("applications/{state}", handlers.applications),
        ("application/{application}", handlers.application),
    ):
        router.get(f"/partition/{{partition}}/{path}")(handler)
    return router


class _Handlers:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    async def partitions(self) -> Response:
        states = await _paced(rest.state_of(a) for a in self._applications(None))
        return _json([rest.partition_document(self._tracker.engine, Counter(states))])

    async def queues(self, partition: str) -> Response:
        return await _subtree(self._tracker.engine.tree.root)

    async def queue(self, partition: str, queue: str, subtree: str | None = None) -> Response:
        found = self._queue(queue)
        return _json(rest.queue_document(found)) if subtree is None else await _subtree(found)

    async def applications(
        self, partition: str, queue: str | None = None, state: str = "active", status: str | None = None
    ) -> Response:
        if (states := rest.SELECTIONS.get((status or state).lower())) is None:
            raise _Fault(
                400, f"there is no state {quoted(status or state)}; use {', '.join(rest.SELECTIONS)}"
            )
        return StreamingResponse(_listing(self._applications(queue), states), media_type="application/json")

    async def application(self, partition: str, application: str, queue: str | None = None) -> Response:
        pacer = Pacer()
        for found in self._applications(queue):
            if found.id == application:
                return _json(await _document(found))
            if pacer.due():
                await pacer.rest()
        raise _Fault(404, f"there is no application {quoted(application)}")

    def _queue(self, path: str) -> Queue:
        if (queue := self._tracker.engine.tree.queues.get(path.lower())) is None:
            raise _Fault(404, f"there is no queue {quoted(path)}; give a full path, like root.etl")
        return queue

    def _applications(self, path: str | None) -> Iterator[Application]:
        """Each is looked up when its turn comes, since the engine may be replaced during a long answer."""
        tracker, leaf = self._tracker, None if path is None else self._queue(path)
        keys: Iterable[tuple[str, str]] = (
            list(tracker.engine.registry.applications)
            if leaf is None
            else ((application.namespace, application.id) for application in list(leaf.applications))
        )
        found = (each for key in keys for each in tracker.engine.registry.applications.get(key, ()))
        return (each for each in found if leaf is None or each.leaf.path == leaf.path)


async def _subtree(top: Queue) -> Response:
    """Children are encoded before their parent, so that no one step encodes thousands of queues."""
    pacer, children = Pacer(), defaultdict[Queue | None, list[msgspec.Raw]](list)
    for queue in reversed(await _paced(top.walk())):
        document = rest.queue_document(queue) | {"children": children.pop(queue, [])[::-1]}
        children[queue.parent].append(msgspec.Raw(msgspec.json.encode(document)))
        if pacer.due():
            await pacer.rest()
    return _json(children[top.parent][0])


async def _listing(applications: Iterable[Application], states: tuple[str, ...]) -> AsyncIterator[bytes]:
    """A JSON array in pieces, for it can run to tens of megabytes."""
    pacer, piece, separator = Pacer(), bytearray(b"["), b""
    for application in applications:
        if application.asks and rest.state_of(application) in states:
            piece += separator + msgspec.json.encode(await _document(application))
            separator = b","
        if pacer.due():
            yield bytes(piece)
            piece.clear()
            await pacer.rest()
    yield bytes(piece + b"]")


async def _document(application: Application) -> Json:
    asks = (ask for ask in list(application.asks) if ask.stage is not Stage.DONE)
    return rest.application_document(application, await _paced(map(rest.pod_document, asks)))


async def _paced(items: Iterable[T]) -> list[T]:
    pacer, collected = Pacer(), []
    for item in items:
        collected.append(item)
        if pacer.due():
            await pacer.rest()
    return collected


def _json(document: object, code: int = 200) -> Response:
    return Response(msgspec.json.encode(document), code, media_type="application/json")

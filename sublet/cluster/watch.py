"""List, then watch, and list again whenever the watch cannot be resumed."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec
import structlog
from msgspec import Raw, Struct
from prometheus_client import Counter

from sublet.cluster.api import Api, Query
from sublet.cluster.decoding import decode_answer
from sublet.cluster.errors import ApiError, Expired, NotFound, error_from_status
from sublet.cluster.listing import ANY_VERSION, Piece, piece_decoder, pieces, read_once
from sublet.cluster.pacing import Pacer
from sublet.model.objects import Json, Object
from sublet.model.store import Store

W = TypeVar("W", bound=Object)
T = TypeVar("T")

log = structlog.get_logger()
LISTS = Counter("sublet_watch_lists_total", "Full listings, the first included", ["resource"])

_WATCH_SECONDS = range(90, 120)
# An idle kind gets no bookmarks, but the server ends each watch in time: a longer silence is a dead line.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=130)
_CHUNK_BYTES = 2**17
_KEYS_PER_SLICE = 2000
_ABSENT_KIND_SECONDS = 30
_CATCH_UP_SECONDS = 0.5  # a resumed watch first replays what was missed, or says that it cannot
_STEADY_SECONDS = 5  # a watch that ends sooner, however politely, is not retried at once


class _Event(Struct):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_object = msgspec.json.Decoder(Object).decode
_split_piece = piece_decoder(Raw)


def _unchanged(value: Any) -> Any:
    return value


class Watch(Generic[T]):
    """Keeps `store` equal to a collection: each object is decoded as `kind`, then passed through `read`.

    An object that cannot be read is logged and keeps its last good value. With `optional`, a kind that is
    not installed counts as empty.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[W],
        store: Store[T],
        read: Callable[[W], T] = _unchanged,
        *,
        query: Query | None = None,
        optional: bool = False,
    ) -> None:
        self.store = store
        self.resource = path.rpartition("/")[2]
        self.synced = asyncio.Event()  # set after the first full listing
        self.current = False  # false while it is cut off or listing again
        self._api, self._path, self._query, self._optional = api, path, query or {}, optional
        self._decode = msgspec.json.Decoder(kind).decode
        self._decode_many = piece_decoder(kind)
        self._read: Callable[[Any], T] = read
        self._version = ""  # that the watch resumes from; empty while a listing is due
        self._oldest = ANY_VERSION  # that the next listing may show; empty for the very latest

    async def run(self) -> None:
        setbacks = 0
        while True:
            started, asked_to_wait = time.monotonic(), 0
            try:
                await self._list_and_follow()
            except ApiError as error:
                self.current, asked_to_wait = False, error.retry_after_seconds
                if isinstance(error, Expired | NotFound):
                    # Never go back in time. If it was the listing that expired, the cache is of no use.
                    self._oldest, self._version = self._version, ""
                elif error.code == 504:
                    # Our version may be ahead of the server's, as after a restore of etcd.
                    self._oldest, self._version = "", ""
                log.warning("watch interrupted", resource=self.resource, cause=str(error))
            setbacks = 0 if time.monotonic() - started > _STEADY_SECONDS else min(setbacks + 1, 5)
            await asyncio.sleep(asked_to_wait + 0.1 * (2**setbacks - 1) * random.uniform(0.5, 1))

    async def _list_and_follow(self) -> None:
        if not self._version:
            await self._list(self._oldest)
        if self._version:
            await self._follow()
        else:
            await asyncio.sleep(_ABSENT_KIND_SECONDS)

    async def list_once(self, *, cached: bool = False) -> None:
        """Make the store equal to the collection now; all that a command needs. `cached` as in `list_all`."""
        await read_once(self._list, cached=cached)

    async def _list(self, oldest: str) -> None:
        pacer, missing, version = Pacer(), set[str](), ""
        known = list(self.store)
        while known:
            await pacer.rest()
            missing.update(known[-_KEYS_PER_SLICE:])
            del known[-_KEYS_PER_SLICE:]
        listing = pieces(self._api, self._path, self._query, oldest, self._decode_piece)
        try:
            async with contextlib.aclosing(listing):
                async for piece in listing:
                    if piece.metadata:
                        version = self._oldest = piece.metadata.resource_version
                    for item in piece.items or ():
                        missing.discard(self._put(item).metadata.key)
                        if pacer.due():
                            await pacer.rest()
        except NotFound:
            if not self._optional:
                raise
        # Removals come last, so that meanwhile a ledger errs on the side of being full.
        while missing:
            self.store.remove(missing.pop())
            if pacer.due():
                await pacer.rest()
        self._version = version
        self.synced.set()
        LISTS.labels(self.resource).inc()

    def _decode_piece(self, body: bytes) -> Piece[Any]:
        try:
            return self._decode_many(body)
        except Exception:  # `_put` then takes the items one by one, and finds the odd one
            return _split_piece(body)

    async def _follow(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.choice(_WATCH_SECONDS),
        }
        async with self._api.open("GET", self._path, query=query, deadlines=_WATCH_TIMEOUT) as response:
            caught_up = asyncio.get_running_loop().call_later(_CATCH_UP_SECONDS, self._become_current)
            try:
                await self._apply_all(response.content)
            finally:
                caught_up.cancel()

    def _become_current(self) -> None:
        self.current = True

    async def _apply_all(self, stream: aiohttp.StreamReader) -> None:
        pacer, unfinished = Pacer(), b""
        async for chunk in stream.iter_chunked(_CHUNK_BYTES):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                self._apply(decode_answer(_decode_event, line))
                if pacer.due():
                    await pacer.rest()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Json)
            raise error_from_status(status.get("code", 500), status)
        if event.type in ("ADDED", "MODIFIED"):
            metadata = self._put(event.object).metadata
        else:
            metadata = decode_answer(_decode_object, bytes(event.object)).metadata
            if event.type == "DELETED":
                self.store.remove(metadata.key)
        self._version = metadata.resource_version

    def _put(self, item: Raw | Object) -> Object:
        try:
            decoded = self._decode(item) if isinstance(item, Raw) else item
            value = self._read(decoded)
        except Exception as error:  # whatever the cause, one user's object must not stop every replica
            cause = f"{type(error).__name__}: {error}"
            unread = decode_answer(_decode_object, bytes(item)) if isinstance(item, Raw) else item
            log.warning("object not understood", resource=self.resource, key=unread.metadata.key, cause=cause)
            return unread
        self.store.put(decoded.metadata.key, value)
        return decoded


def watch_one(
    api: Api, path: str, kind: type[W], store: Store[T], read: Callable[[W], T] = _unchanged
) -> Watch[T]:
    """One object by name, which lets RBAC grant it and no other of its kind."""
    collection, _, name = path.rpartition("/")
    return Watch(api, collection, kind, store, read, query={"fieldSelector": f"metadata.name={name}"})

"""List, then watch, and list again whenever the watch cannot be resumed."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec
import structlog
from msgspec import Raw, Struct
from prometheus_client import Counter

from sublet.cluster.api import Api, Query
from sublet.cluster.errors import ApiError, Expired, NotFound, error_from_status
from sublet.model.errors import SubletError
from sublet.model.objects import Json, Object, Wire
from sublet.model.store import Store

W = TypeVar("W", bound=Object)
T = TypeVar("T")

log = structlog.get_logger()
LISTS = Counter("sublet_watch_lists_total", "Full listings, the first included", ["resource"])

_PAGE_SIZE = 250
_WATCH_SECONDS = 300
# Bookmarks come about once a minute, so a longer silence is a dead connection.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=130)
_SLICE_SECONDS = 0.0005
_ABSENT_KIND_SECONDS = 30


class _PageMetadata(Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Struct):
    metadata: _PageMetadata
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Pacer:
    """Lets a long loop share the event loop: `if pacer.due(): await pacer.rest()`."""

    def __init__(self) -> None:
        self._deadline = time.perf_counter() + _SLICE_SECONDS

    def due(self) -> bool:
        return time.perf_counter() > self._deadline

    async def rest(self) -> None:
        await asyncio.sleep(0)
        self._deadline = time.perf_counter() + _SLICE_SECONDS


async def _pages(api: Api, path: str, query: Query) -> AsyncIterator[_Page]:
    """One consistent snapshot. The server prepares each page while the caller reads the one before."""

    def fetch(token: str) -> asyncio.Task[_Page]:
        return asyncio.create_task(api.get(path, _Page, {**query, "limit": _PAGE_SIZE, "continue": token}))

    coming = fetch("")
    try:
        while (page := await coming).metadata.next_page:
            coming = fetch(page.metadata.next_page)
            yield page
        yield page
    finally:
        coming.cancel()


async def list_all(api: Api, path: str, kind: type[T], query: Query | None = None) -> list[T]:
    decode = msgspec.json.Decoder(kind).decode
    return [decode(item) async for page in _pages(api, path, query or {}) for item in page.items or ()]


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
        read: Callable[[W], T] = lambda value: value,  # type: ignore[assignment, return-value]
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
        self._read: Callable[[Any], T] = read
        self._version = ""

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not self._version:
                    await self.list_once()
                await self._follow()
                failures = 0
            except ApiError as error:
                self.current = False
                # After etcd is restored our version can be ahead of the server's, which is a 504.
                if isinstance(error, Expired | NotFound) or error.code == 504:
                    self._version = ""
                if self._optional and isinstance(error, NotFound):
                    self._finish_listing(set(self.store))
                    await asyncio.sleep(_ABSENT_KIND_SECONDS)
                    continue
                log.warning("watch interrupted", resource=self.resource, cause=str(error))
                failures = min(failures + 1, 5)
                await asyncio.sleep(0.1 * 2**failures * random.uniform(0.5, 1))

    async def list_once(self) -> None:
        """Make the store equal to the collection now; all that a command line needs."""
        LISTS.labels(self.resource).inc()
        pacer, missing, version = Pacer(), set[str](), ""
        known = list(self.store)
        for start in range(0, len(known), 5000):
            missing.update(known[start : start + 5000])
            await pacer.rest()
        async for page in _pages(self._api, self._path, self._query):
            version = page.metadata.resource_version
            for item in page.items or ():
                missing.discard(self._put(item).metadata.key)
                if pacer.due():
                    await pacer.rest()
        self._finish_listing(missing)
        self._version = version

    def _finish_listing(self, missing: set[str]) -> None:
        for key in missing:
            self.store.remove(key)
        self.synced.set()

    async def _follow(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.randrange(_WATCH_SECONDS, 2 * _WATCH_SECONDS),
        }
        async with self._api.open("GET", self._path, query=query, patience=_WATCH_TIMEOUT) as response:
            self.current = True
            pacer, unfinished = Pacer(), b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    self._apply(_decode_event(line))
                    if pacer.due():
                        await pacer.rest()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Json)
            raise error_from_status(status.get("code", 500), status)
        if event.type in ("ADDED", "MODIFIED"):
            metadata = self._put(event.object).metadata
        else:
            metadata = msgspec.json.decode(event.object, type=Object).metadata
            if event.type == "DELETED":
                self.store.remove(metadata.key)
        self._version = metadata.resource_version

    def _put(self, raw: Raw) -> Object:
        try:
            decoded = self._decode(raw)
            value = self._read(decoded)
        except (msgspec.ValidationError, SubletError) as error:
            unread = msgspec.json.decode(raw, type=Object)
            log.warning(
                "object not understood", resource=self.resource, key=unread.metadata.key, cause=str(error)
            )
            return unread
        self.store.put(decoded.metadata.key, value)
        return decoded

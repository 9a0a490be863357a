"""Reading a whole collection, a page at a time."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from sublet.cluster.api import Api, Query
from sublet.cluster.decoding import decode_answer
from sublet.cluster.errors import Expired
from sublet.model.objects import Wire

T = TypeVar("T")

# Whatever the API server's cache holds. "0" would say the same, but the server then ignores `limit`.
ANY_VERSION = "1"
# Each page costs the API server a walk of all that remains, so pages are large while nobody waits for us.
LARGE_PAGE_BYTES = 12_000_000
# Splitting a page holds the event loop, but smaller ones let a relist outlast the cache's history.
SMALL_PAGE_BYTES = 1_200_000
_SMALLEST_PAGE, _LARGEST_PAGE = 64, 2000


class _PageMetadata(Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Struct):
    metadata: _PageMetadata
    items: list[Raw] | None = None


async def list_all(
    api: Api, path: str, kind: type[T], query: Query | None = None, *, cached: bool = False
) -> list[T]:
    """With `cached` the answer may lag a moment, and costs the API server several times less."""
    decode = msgspec.json.Decoder(kind).decode

    async def read(oldest: str) -> list[T]:
        listing = pages(api, path, query or {}, oldest, LARGE_PAGE_BYTES)
        return [decode_answer(decode, bytes(item)) async for page in listing for item in page.items or ()]

    return await read_once(read, cached=cached)


async def read_once(read: Callable[[str], Awaitable[T]], *, cached: bool) -> T:
    """`read` takes the oldest version that will do. The cache of a quiet kind may be too old to page."""
    if cached:
        with contextlib.suppress(Expired):
            return await read(ANY_VERSION)
    return await read("")


async def pages(api: Api, path: str, query: Query, oldest: str, page_bytes: int) -> AsyncGenerator[Page]:
    """One consistent snapshot: from the cache and no older than the version `oldest`, or else the latest.

    The server prepares each page while the caller reads the one before.
    """

    def fetch(paging: Query) -> asyncio.Task[Page]:
        return asyncio.create_task(api.get(path, Page, {**query, **paging}))

    freshness = {"resourceVersion": oldest, "resourceVersionMatch": "NotOlderThan"} if oldest else {}
    # Before Kubernetes 1.31 a limit sends the request to etcd, which reads every pod to find one node's.
    coming = fetch(freshness if _is_of_one_node(query) else {**freshness, "limit": _SMALLEST_PAGE})
    try:
        while (page := await coming).metadata.next_page:
            coming = fetch({"continue": page.metadata.next_page, "limit": _next_limit(page, page_bytes)})
            yield page
        yield page
    finally:
        if not coming.cancel() and not coming.cancelled():
            coming.exception()  # nobody needs this page any more, so its failure is no news


def _is_of_one_node(query: Query) -> bool:
    terms = (term.partition("=") for term in str(query.get("fieldSelector", "")).split(","))
    return any(field == "spec.nodeName" and node for field, _, node in terms)


def _next_limit(page: Page, page_bytes: int) -> int:
    if not page.items:
        return _LARGEST_PAGE
    fitting = page_bytes * len(page.items) // sum(map(len, page.items))
    return max(_SMALLEST_PAGE, min(fitting, _LARGEST_PAGE))

"""Reading a whole collection, a few items at a time: a page of pods is too large to decode in one go."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from sublet.cluster.api import Api, Query
from sublet.cluster.decoding import decode_answer
from sublet.cluster.errors import Expired, Unreadable
from sublet.model.objects import Wire

T = TypeVar("T")

# Whatever the API server's cache holds. "0" would say the same, but the server then ignores `limit`.
ANY_VERSION = "1"
_PAGE_ITEMS = 5000  # each page costs the API server a walk of all that remains, and perhaps its memory
_CHUNK_BYTES = 2**17
# How one item ends and the next begins: for a built-in kind, and for a custom resource.
_SEAMS = (b'},{"metadata":', b'},{"apiVersion":')


class _PageMetadata(Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Piece(Struct, Generic[T]):
    """Some of a page's items, and its metadata if that stood next to them."""

    metadata: _PageMetadata | None = None
    items: list[T] | None = None


DecodePiece = Callable[[bytes], Piece[T]]


def piece_decoder(kind: type[T]) -> DecodePiece[T]:
    return msgspec.json.Decoder(Piece[kind]).decode  # type: ignore[valid-type]


async def list_all(
    api: Api, path: str, kind: type[T], query: Query | None = None, *, cached: bool = False
) -> list[T]:
    """With `cached` the answer may lag a moment, and costs the API server several times less."""

    async def read(oldest: str) -> list[T]:
        async with contextlib.aclosing(
            pieces(api, path, query or {}, oldest, piece_decoder(kind))
        ) as listing:
            return [item async for piece in listing for item in piece.items or ()]

    return await read_once(read, cached=cached)


async def read_once(read: Callable[[str], Awaitable[T]], *, cached: bool) -> T:
    """`read` takes the oldest version that will do. The cache of a quiet kind may be too old to page."""
    if cached:
        with contextlib.suppress(Expired):
            return await read(ANY_VERSION)
    return await read("")


async def pieces(
    api: Api, path: str, query: Query, oldest: str, decode: DecodePiece[T]
) -> AsyncGenerator[Piece[T]]:
    """One consistent snapshot: from the cache and no older than the version `oldest`, or else the latest."""
    freshness = {"resourceVersion": oldest, "resourceVersionMatch": "NotOlderThan"} if oldest else {}
    # Before Kubernetes 1.31 a limit sends the request to etcd, which reads every pod to find one node's.
    paging: Query = freshness if _is_of_one_node(query) else {**freshness, "limit": _PAGE_ITEMS}
    while True:
        next_page = ""
        async with api.open_patiently("GET", path, query={**query, **paging}) as response:
            async for piece in split_page(response.content.iter_chunked(_CHUNK_BYTES), decode):
                next_page = piece.metadata.next_page if piece.metadata else next_page
                yield piece
        if not next_page:
            return
        paging = {"continue": next_page, "limit": _PAGE_ITEMS}


async def split_page(chunks: AsyncIterable[bytes], decode: DecodePiece[T]) -> AsyncGenerator[Piece[T]]:
    """The items, as soon as they have arrived whole.

    A seam is only a guess, since the same bytes can stand inside an item. Decoding tells: what comes before
    a false seam has brackets left open.
    """
    unread, worth_trying = bytearray(), 0
    async for chunk in chunks:
        unread += chunk
        if len(unread) < worth_trying:
            continue
        worth_trying = 2 * len(unread)  # after a failure, so that the time stays linear
        if seam := next((at for text in _SEAMS if (at := unread.rfind(text)) > 0), None):
            try:
                piece = decode_answer(decode, bytes(unread[:seam]) + b"}]}")
            except Unreadable:
                continue
            unread[: seam + len("},")], worth_trying = b'{"items":[', 0
            yield piece
    yield decode_answer(decode, bytes(unread))


def _is_of_one_node(query: Query) -> bool:
    terms = (term.partition("=") for term in str(query.get("fieldSelector", "")).split(","))
    return any(field == "spec.nodeName" and node for field, _, node in terms)

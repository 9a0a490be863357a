import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.cluster.errors import Unreadable
from sublet.cluster.listing import piece_decoder, split_page

METADATA = {"resourceVersion": "7", "continue": "more"}
FIELDS = st.sampled_from(["metadata", "apiVersion", "items"])
LOOKALIKES = st.recursive(
    st.sampled_from([1, '},{"metadata":', "]}", "\\"]),
    lambda inner: st.lists(st.dictionaries(FIELDS, inner), max_size=3),
    max_leaves=10,
)


async def split(page, chunk_bytes, cut_off=None):
    body = json.dumps(page, separators=(",", ":")).encode()[:cut_off]

    async def chunks():
        for start in range(0, len(body), chunk_bytes):
            yield body[start : start + chunk_bytes]

    return [piece async for piece in split_page(chunks(), piece_decoder(dict))]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(FIELDS, LOOKALIKES)), st.integers(1, 200), st.booleans())
async def test_a_page_gives_the_same_items_however_it_arrives(items, chunk_bytes, metadata_first):
    parts = [("metadata", METADATA), ("items", items)]
    pieces = await split(dict(parts if metadata_first else parts[::-1]), chunk_bytes)
    assert [item for piece in pieces for item in piece.items] == items
    assert [piece.metadata.next_page for piece in pieces if piece.metadata] == ["more"]


@pytest.mark.parametrize("first_field", ["metadata", "apiVersion"])
async def test_items_come_a_few_at_a_time(first_field):
    pieces = await split({"metadata": METADATA, "items": [{first_field: "x" * 100}] * 1000}, 1000)
    assert max(len(piece.items) for piece in pieces) <= 10


async def test_a_page_that_is_cut_off_is_not_taken_for_a_short_one():
    with pytest.raises(Unreadable):
        await split({"metadata": METADATA, "items": [{"metadata": {}}] * 100}, 64, cut_off=-2)

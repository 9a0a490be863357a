import asyncio
import json
import sys

import pytest

from sublet.cluster.errors import NotFound
from sublet.cluster.listing import list_all
from sublet.cluster.loops import Loops
from sublet.cluster.watch import Watch
from sublet.model.objects import NodeObject, Object
from sublet.model.store import Store
from tests.support.waiting import eventually


def thing(name, version=1, size="1"):
    return {"metadata": {"name": name, "resourceVersion": str(version), "labels": {"size": size}}}


def page(version, *things, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": things}


def events(*pairs):
    return "".join(json.dumps({"type": kind, "object": value}) + "\n" for kind, value in pairs)


def sizes(api, **options):
    return Watch(api, "/things", Object, Store(), lambda it: int(it.metadata.labels["size"]), **options)


async def follow(server, api, *script):
    """The store, and the version that the watch resumes from, once the script has been played."""
    server.script, watch, loops = list(script), sizes(api), Loops()
    loops.add("watch", watch.run)
    async with loops.running():
        await eventually(lambda: len(server.received) > len(script) or loops.dead)
    assert loops.dead == []
    return dict(watch.store), server.received[-1].query["resourceVersion"]


async def test_it_lists_every_page_then_follows_changes_and_bookmarks(server, api):
    pages = page(5, thing("a"), more="x"), page(5, more="y"), page(5, thing("b"))
    changes = events(("MODIFIED", thing("a", 6, "2")), ("DELETED", thing("b", 7)), ("BOOKMARK", thing("", 9)))
    assert await follow(server, api, *pages, changes) == ({"a": 2}, "9")


@pytest.mark.parametrize("expiry", [events(("ERROR", {"code": 410})), (410, "gone"), (504, "too large")])
async def test_an_expired_watch_lists_again_and_drops_what_is_gone(server, api, expiry):
    script = page(5, thing("a"), thing("b")), expiry, page(8, thing("b"), thing("c"))
    assert await follow(server, api, *script) == ({"b": 1, "c": 1}, "8")


async def test_a_listing_that_expires_halfway_starts_over(server, api):
    script = page(5, thing("a"), more="x"), (410, "gone"), page(8, thing("b"))
    assert await follow(server, api, *script) == ({"b": 1}, "8")


@pytest.mark.parametrize("ending", ['{"type": "ADDED", "obj', "<html>\n", events(("ERROR", {"code": 500}))])
async def test_a_broken_stream_resumes_after_its_last_whole_event(server, api, ending):
    assert await follow(server, api, page(5), events(("ADDED", thing("a", 6))) + ending) == ({"a": 1}, "6")


async def test_an_unreadable_object_keeps_its_last_good_value_and_stops_nothing(server, api):
    changes = events(("MODIFIED", thing("a", 6, "huge")), ("ADDED", thing("b", 7)))
    assert await follow(server, api, page(5, thing("a")), changes) == ({"a": 1, "b": 1}, "7")


async def test_an_odd_object_in_a_listing_hides_no_other(server, api):
    listing = page(5, thing("a"), thing("b") | {"spec": {"taints": 1}}, thing("c"))
    server.script, watch = [listing], Watch(api, "/things", NodeObject, Store())
    await watch.list_once()
    assert list(watch.store) == ["a", "c"]


async def test_no_depth_of_nesting_stops_a_listing(server, api):
    listing, watch = json.dumps(page(5, thing("deep") | {"spec": "?"}, thing("a"))), sizes(api)
    for depth in range(sys.getrecursionlimit() - 80, sys.getrecursionlimit() + 1):
        server.script = [listing.replace('"?"', "[" * depth + "]" * depth)]
        await watch.list_once()
    assert dict(watch.store) == {"deep": 1, "a": 1}


async def test_a_kind_that_is_not_installed_is_empty_only_if_optional(server, api):
    server.script, optional = [page(5, thing("a")), (404, ""), (404, "")], sizes(api, optional=True)
    await optional.list_once()
    await optional.list_once()
    assert len(optional.store) == 0
    with pytest.raises(NotFound):
        await sizes(api).list_once()


async def test_other_work_goes_on_while_many_objects_are_removed(server, api):
    server.script, watch, seen = [page(5)], sizes(api), set()
    for number in range(50_000):
        watch.store.put(str(number), number)
    listing = asyncio.create_task(watch.list_once())
    while not listing.done():
        seen.add(len(watch.store))
        await asyncio.sleep(0)
    assert len(watch.store) == 0
    assert seen - {0, 50_000}


@pytest.mark.parametrize(
    ("script", "oldest"),
    [
        ([], "1"),
        ([page(5), (410, "gone")], "5"),
        ([page(5), (504, "too large")], None),
        ([page(5, more="x"), (410, "gone")], None),
    ],
    ids=["first", "never back in time", "after a restore", "after a listing expired"],
)
async def test_it_lists_from_the_cache_while_that_can_serve(server, api, script, oldest):
    await follow(server, api, *script, page(8))
    assert server.received[len(script)].query.get("resourceVersion") == oldest


async def test_a_command_reads_the_latest_when_the_cache_is_too_old_to_page(server, api):
    server.script, watch = [page(5, thing("a"), more="x"), (410, "gone"), page(8, thing("b"))] * 2, sizes(api)
    await watch.list_once(cached=True)
    assert list(watch.store) == ["b"]
    assert [each.metadata.name for each in await list_all(api, "/things", Object, cached=True)] == ["b"]


async def test_one_nodes_pods_are_asked_for_whole_so_that_the_cache_serves_them(server, api):
    server.script = [page(5), page(5)]
    for selector in ("status.phase!=Failed,spec.nodeName=a", "spec.nodeName="):
        await sizes(api, query={"fieldSelector": selector}).list_once(cached=True)
    assert ["limit" in request.query for request in server.received] == [False, True]

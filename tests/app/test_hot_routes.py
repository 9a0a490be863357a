import asyncio
import json

from app import hot_routes
from tests.support.builders import pod_manifest
from tests.support.reviews import review_of
from webhook.review import refusal


async def status_of(receive):
    """From a route whose handler has a bug."""
    sent = asyncio.Queue()

    async def answer(_):
        raise KeyError

    route = hot_routes.HotRoute("/mutate", "", {}, answer, refusal, 2**20)
    await route.serve({"headers": []}, receive, sent.put, last=False)
    return sent.get_nowait()["status"]


async def test_a_body_that_never_begins_times_out(monkeypatch):
    monkeypatch.setattr(hot_routes, "_BODY_SECONDS", 0)
    assert await asyncio.wait_for(status_of(asyncio.Event().wait), 60) == 408


async def test_our_own_fault_is_left_to_the_failure_policy():
    async def receive():
        return {"body": json.dumps(review_of(pod_manifest())).encode()}

    assert await status_of(receive) == 422

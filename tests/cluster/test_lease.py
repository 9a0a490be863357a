import asyncio
import contextlib
import itertools
import time

import pytest

from sublet.cluster.api import may_write
from sublet.cluster.lease import Election
from sublet.cluster.loops import Loops
from tests.support.waiting import eventually


class StoredLease:
    """The API server's part: one record, changed only by whoever saw its latest version."""

    def __init__(self):
        self.record, self._versions = None, itertools.count(1)

    def hold(self, holder, seconds=3600):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds}
        self.record = {"metadata": {"resourceVersion": str(next(self._versions))}, "spec": spec}

    def answer(self, received):
        if received.method != "GET":
            version = self.record and self.record["metadata"]["resourceVersion"]
            if received.body["metadata"].get("resourceVersion") != version:
                return 409, "changed"
            self.hold(received.body["spec"]["holderIdentity"], received.body["spec"]["leaseDurationSeconds"])
        return self.record or (404, "absent")


@pytest.fixture
def lease(server):
    lease = StoredLease()
    server.answer = lease.answer
    return lease


@contextlib.asynccontextmanager
async def standing(api, seconds=2):
    """Yields a list that holds the leader loop's `may_write` while that loop runs."""
    working, leader_loops, loops = [], Loops(), Loops()

    async def work():
        working.append(may_write.get())
        try:
            await asyncio.Event().wait()
        finally:
            working.clear()

    leader_loops.add("work", work)
    loops.add("election", Election(api, "me", leader_loops, seconds).run)
    async with loops.running():
        yield working
    assert loops.dead + leader_loops.dead == []


async def more_requests(server, count):
    wanted = len(server.received) + count
    await eventually(lambda: len(server.received) >= wanted)


async def test_a_clean_stop_hands_the_lease_back(api, lease):
    async with standing(api, seconds=600) as working:
        await eventually(lambda: working)
        assert lease.record["spec"]["holderIdentity"] == "me"
    assert (working, lease.record["spec"]["holderIdentity"]) == ([], "")


async def test_the_holders_own_duration_is_waited_out_even_if_the_lease_is_deleted(server, api, lease):
    lease.hold("rival")
    async with standing(api, seconds=1) as working:
        await more_requests(server, 12)  # more than our own duration
        lease.record = None
        await more_requests(server, 3)
        assert {received.method for received in server.received} == {"GET"}

        lease.hold("rival", seconds=1)
        await eventually(lambda: working)


async def test_a_leader_that_sees_a_rival_stops(api, lease):
    async with standing(api) as working:
        await eventually(lambda: working)
        lease.hold("rival")
        await eventually(lambda: not working)
    assert lease.record["spec"]["holderIdentity"] == "rival"


async def test_a_leader_whose_renewals_hang_stops_and_later_leads_again(server, api, lease):
    async with standing(api) as working:
        await eventually(lambda: working)
        server.answer = lambda _: None
        await eventually(lambda: not working)
        server.answer = lease.answer
        assert await eventually(lambda: working)


async def test_a_leader_that_was_frozen_may_not_write_when_it_wakes(api, lease):
    async with standing(api) as working:
        (allowed,) = await eventually(lambda: working and working[0]() and working)
        time.sleep(1.4)  # noqa: ASYNC251 - nothing runs, for longer than two thirds of the Lease
        assert not allowed()

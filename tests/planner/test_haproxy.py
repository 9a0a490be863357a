"""The generated configuration on a real HAProxy, which finds its replica through a name server of ours."""

import asyncio
import contextlib
import socket
import struct

import aiohttp
import pytest
from aiohttp import web

from sublet.planner.haproxy import priority_config, token
from sublet.planner.plans.plan import MicroservicePlan
from tests.support.programs import Process, free_port, program
from tests.support.waiting import eventually

FIRST, SECOND = "HTTP GET /hotels", 'buy" }\n#${HOME}'
STORE = MicroservicePlan("store", 1, 1, 1, (1, 1), False, 1, 1, None, (), (FIRST, SECOND))


class LoopbackNames(asyncio.DatagramProtocol):
    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton("127.0.0.1")
        self.transport.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + question + answer, sender)


class Store:
    """One worker, which a request named `block` holds until `release` is set."""

    def __init__(self):
        self.served, self.release = [], asyncio.Event()

    async def serve(self, request):
        self.served.append(request.query["name"])
        if request.query["name"] == "block":
            await self.release.wait()
        return web.Response()


@contextlib.asynccontextmanager
async def blocked_proxy(directory, objective_ms):
    """Gives `enqueue(request types)`, and `drain()`, which returns the order in which they were served."""
    store, (listen, upstream, names, statistics) = Store(), [free_port() for _ in range(4)]
    config = priority_config(STORE, dict.fromkeys(STORE.priority, objective_ms))
    (directory / "store.cfg").write_text(
        f"{config}\nfrontend test\n  bind 127.0.0.1:{statistics}\n  stats uri /\n"
    )
    environment = {
        "LISTEN": f"127.0.0.1:{listen}",
        "UPSTREAM": f"store.test:{upstream}",
        "DNS": f"127.0.0.1:{names}",
        "WORKERS": "1",
    }
    async with contextlib.AsyncExitStack() as stack:
        name_server, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            LoopbackNames, ("127.0.0.1", names)
        )
        stack.callback(name_server.close)
        await (runner := web.ServerRunner(web.Server(store.serve))).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", upstream).start()
        command = [program("haproxy"), "-db", "-n", "450", "-f", directory / "store.cfg"]
        proxy = stack.enter_context(Process(command, directory / "haproxy.log", environment))
        session = await stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        )
        waiting = []

        async def send(name):
            headers = {"baggage": f"user=7, sublet.request-type={token(name)}"}
            async with session.get(
                f"http://127.0.0.1:{listen}", params={"name": name}, headers=headers
            ) as response:
                return response.ok

        async def queued():
            async with session.get(f"http://127.0.0.1:{statistics}/;csv") as response:
                return int((await response.text()).partition("replicas,BACKEND,")[2].split(",")[0])

        async def enqueue(request_types):
            waiting.extend(asyncio.create_task(send(name)) for name in request_types)
            while await queued() < len(waiting):  # noqa: ASYNC110
                await asyncio.sleep(0.02)

        async def drain():
            store.release.set()
            assert all(await asyncio.gather(blocker, *waiting))
            return store.served[2:]

        while not store.served:
            proxy.check_running()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                await send("ready")
            await asyncio.sleep(0.05)
        blocker = asyncio.create_task(send("block"))
        await eventually(lambda: "block" in store.served)
        yield enqueue, drain


async def test_ranks_are_served_in_order_but_for_a_few_that_are_promoted(tmp_path):
    async with blocked_proxy(tmp_path, objective_ms=200_000) as (enqueue, drain):
        for batch in (["unmarked"] * 20, [SECOND] * 360, [FIRST] * 20):
            await enqueue(batch)
        served = await drain()
    promoted = served.index(FIRST)
    assert served[promoted : promoted + 20] == [FIRST] * 20
    assert 1 <= promoted <= 50  # 19 are expected; chance leaves this range once in a hundred million runs
    assert served[promoted + 20 :] == sorted(served[promoted + 20 :], key="unmarked".__eq__)


async def test_a_lower_rank_yields_for_no_longer_than_the_objective_above_it(tmp_path):
    async with blocked_proxy(tmp_path, objective_ms=20) as (enqueue, drain):
        await enqueue([SECOND] * 20)
        await asyncio.sleep(0.1)  # to age them: any longer does as well
        await enqueue([FIRST] * 20)
        assert await drain() == [SECOND] * 20 + [FIRST] * 20


@pytest.mark.parametrize("names", [("GET /a", "GET a"), ("get-a", "GET /a"), ("日本", "中国")])
def test_names_that_look_alike_get_different_tokens(names):
    assert token(names[0]) != token(names[1])

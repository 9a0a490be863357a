"""An HTTP server that answers as each test says, for what a real API server will not do on demand."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from aiohttp import web

from sublet.cluster.api import connect


@dataclass
class Received:
    method: str
    path: str
    query: dict
    token: str
    body: object


class ScriptedServer:
    """Answers with the next of `script`, or with `answer(received)`. With nothing to say, it hangs."""

    def __init__(self, directory):
        self.script, self.received = [], []
        self.kubeconfig, self.token_file = directory / "kubeconfig", directory / "token"
        self.token_file.write_text("first\n")

    def answer(self, _):
        return self.script.pop(0) if self.script else None

    def write_kubeconfig(self, current="ours"):
        config = {
            "current-context": current,
            "clusters": [
                {"name": name, "cluster": {"server": f"{self.url}{prefix}"}}
                for name, prefix in (("ours", ""), ("other", "/other"))
            ],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": "me"}} for name in ("ours", "other")
            ],
            "users": [{"name": "me", "user": {"tokenFile": str(self.token_file)}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    async def handle(self, request):
        token, body = request.headers["Authorization"].removeprefix("Bearer "), await request.read()
        received = Received(
            request.method, request.path, dict(request.query), token, body and json.loads(body)
        )
        self.received.append(received)
        if (answer := self.answer(received)) is None:
            await asyncio.Event().wait()
        status, content = answer if isinstance(answer, tuple) else (200, answer)
        return web.Response(status=status, text=content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
async def server(tmp_path):
    server = ScriptedServer(tmp_path)
    runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    server.write_kubeconfig()
    yield server
    await runner.cleanup()


@pytest.fixture
async def api(server):
    async with connect(server.kubeconfig) as api:
        yield api

"""What Sublet's routes are compared with. Run as `python -m benchmarks.baselines KIND PORT [CERTIFICATE]`."""

import asyncio
import base64
import contextlib
import json
import ssl
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx
import msgspec
import uvicorn
import uvloop
from fastapi import FastAPI
from pydantic import BaseModel

from app.server import listening
from tests.support.programs import Process, free_port
from tests.support.waiting import wait_until


class ExtenderArguments(BaseModel):
    Pod: dict[str, Any]
    Nodes: dict[str, Any] | None = None
    NodeNames: list[str] | None = None


class FilterResult(BaseModel):
    NodeNames: list[str]
    FailedNodes: dict[str, str] = {}
    Error: str = ""


class HostPriority(BaseModel):
    Host: str
    Score: int


def plain_extender():
    """FastAPI and pydantic as their tutorials use them, deciding nothing."""
    application = FastAPI()

    @application.post("/filter")
    async def filter_nodes(arguments: ExtenderArguments) -> FilterResult:
        return FilterResult(NodeNames=arguments.NodeNames)

    @application.post("/prioritize")
    async def prioritize(arguments: ExtenderArguments) -> list[HostPriority]:
        return [HostPriority(Host=name, Score=5) for name in arguments.NodeNames]

    return application


def raw(answer):
    """A bare ASGI application: less than any FastAPI handler costs."""

    async def application(scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        reply = answer(body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    return application


def fastapi_nothing():
    application = FastAPI()

    @application.post("/{route}")
    async def nothing(route: str) -> None:
        return None

    return application


class Request(msgspec.Struct):
    uid: str


class Review(msgspec.Struct):
    request: Request


def fixed_patch(patch):
    encoded = base64.b64encode(patch).decode()

    def answer(body):
        uid = msgspec.json.decode(body, type=Review).request.uid
        response = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return msgspec.json.encode(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    return raw(answer)


@contextlib.contextmanager
def running(kind, *arguments, scheme="http"):
    """The URL of a baseline in a process of its own."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.baselines", kind, port, *arguments]
    url = f"{scheme}://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as directory, Process(command, Path(directory) / "log") as server:
        wait_until(
            lambda: (
                server.check_running()
                or httpx.post(
                    f"{url}/ping", content=json.dumps({"request": {"uid": ""}}), verify=False, trust_env=False
                )
            )
        )
        yield url


async def _serve(application, port, tls=None):
    async with listening(application, "127.0.0.1", port, tls):
        await asyncio.Event().wait()


def main(kind, port, certificate=None, patch=None):
    if kind == "plain":
        uvicorn.run(plain_extender(), port=int(port), access_log=False, timeout_keep_alive=120)
    elif kind == "fixed-patch":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        uvloop.run(_serve(fixed_patch(patch.encode()), int(port), tls))
    else:
        uvloop.run(
            _serve(fastapi_nothing() if kind == "fastapi-nothing" else raw(lambda _: b"{}"), int(port))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

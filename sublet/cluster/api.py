"""Raw JSON over the official client's connection: its models are slow and drop fields they do not know."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
import yaml
from kubernetes.aio import client, config

from sublet.cluster.decoding import decode_answer
from sublet.cluster.errors import ApiError, NotFound, Unavailable, error_from_status
from sublet.model.errors import SubletError
from sublet.model.objects import Json

T = TypeVar("T")
Query = Mapping[str, str | int]

# Asked before each write. The leader's tasks inherit one that says no once its Lease may have run out.
may_write: ContextVar[Callable[[], bool]] = ContextVar("may_write", default=lambda: True)

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)
_ATTEMPTS = 4
_UNUSABLE_CONFIG = (
    config.ConfigException,
    OSError,
    yaml.YAMLError,
    AttributeError,
    KeyError,
    TypeError,
    ValueError,
)
_CONTENT_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


def path_of(api_version: str, plural: str, name: str = "", namespace: str = "") -> str:
    """`path_of("v1", "pods", "web", "shop")`. Names stay one path segment, whatever they hold."""
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{plural}" + (f"/{quote(name, safe='')}" if name else "")


class Api:
    """Every method raises `ApiError` or a subclass. Writes return the stored object as JSON bytes."""

    def __init__(self, connection: Any, login: "_Login") -> None:
        self._connection, self._login = connection, login
        self.namespace = login.namespace  # the context's, as kubectl would use it

    async def get(self, path: str, kind: type[T], query: Query | None = None) -> T:
        return decode_answer(msgspec.json.Decoder(kind).decode, await self.send("GET", path, query=query))

    async def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self.get(path, kind)
        except NotFound:
            return None

    async def create(self, path: str, body: object) -> bytes:
        return await self.send("POST", path, body)

    async def patch(self, path: str, body: object, style: str = "merge", *, dry_run: bool = False) -> bytes:
        """`style` is merge, json, strategic, or apply (server-side, which also creates)."""
        query = {"fieldManager": "sublet"} | ({"force": "true"} if style == "apply" else {})
        query |= {"dryRun": "All"} if dry_run else {}
        return await self.send("PATCH", path, body, query, _CONTENT_TYPES[style])

    async def patch_within(self, path: str, body: object, seconds: int) -> None:
        """A merge patch that must not land late: it is sent once, and the server gives up in time."""
        query = {"fieldManager": "sublet", "timeout": f"{seconds}s"}
        async with self.open("PATCH", path, body, query, _CONTENT_TYPES["merge"]) as response:
            await response.read()

    async def delete(self, path: str, options: Json | None = None) -> None:
        """Deleting what is gone already succeeds."""
        with contextlib.suppress(NotFound):
            await self.send("DELETE", path, options)

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        async with self.open_patiently(method, path, body, query, content_type) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def open_patiently(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """As `open`, but a request that was throttled, or had an old token, is sent again."""
        async with contextlib.AsyncExitStack() as stack:
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    response = await stack.enter_async_context(
                        self.open(method, path, body, query, content_type)
                    )
                    break
                except ApiError as error:
                    if error.code == 401 and attempt == 1:
                        continue
                    if not error.is_throttling or attempt == _ATTEMPTS:
                        raise
                    await asyncio.sleep(error.retry_after_seconds or 1)
            yield response

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        deadlines: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still unread."""
        host = self._connection.configuration.host
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "sublet"}
        url = f"{host}{path}?{urlencode(query)}" if query else f"{host}{path}"
        try:
            credentials = await self._login.credentials()
            headers |= {"Authorization": credentials} if credentials else {}
            if method != "GET" and not may_write.get()():
                raise Unavailable("this replica's Lease has run out; the next leader will write instead")
            reply = await self._connection.rest_client.request(
                method, url, headers, msgspec.to_builtins(body), _request_timeout=deadlines
            )
            async with reply.response as response:
                if response.status == 401:
                    await self._login.renew(refused=credentials)
                if response.status >= 300:
                    raise error_from_status(response.status, await _status_of(response))
                yield response
        except (aiohttp.ClientError, OSError, config.ConfigException) as error:
            cause = str(error) or "timed out"
            raise Unavailable(
                f"no answer from the API server at {host} ({cause}); check that it is up"
            ) from error


async def _status_of(response: aiohttp.ClientResponse) -> Json:
    body = await response.read()
    try:
        return msgspec.json.decode(body, type=Json)
    except msgspec.DecodeError:  # throttling and proxies answer in plain text
        wait = response.headers.get("Retry-After", "")
        details = {"retryAfterSeconds": int(wait)} if wait.isdecimal() else {}
        return {"message": body[:200].decode(errors="replace").strip(), "details": details}


@contextlib.asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Api]:
    """Connect as kubectl would: by the given file, `$KUBECONFIG`, the pod's account, or ~/.kube/config."""
    login = _Login(str(kubeconfig or os.environ.get("KUBECONFIG", "")), context)
    await login.load()
    try:
        connection = client.ApiClient(login.configuration)
    except OSError as error:
        raise SubletError(f"cannot use the kubeconfig's certificates: {error}; correct it") from error
    async with connection:
        yield Api(connection, login)


class _Login:
    """The credentials, read again when they are refused: tokens are rotated, and a plugin's expire."""

    def __init__(self, location: str, context: str | None) -> None:
        self.configuration = client.Configuration()
        # Python 3.13 would refuse the CAs of older managed clusters; chain and name are still verified.
        self.configuration.disable_strict_ssl_verification = True
        # An answer is unzipped this much at a time, and the client's own 2 MiB would hold the event loop.
        self.configuration.client_session_kwargs = {"read_bufsize": 2**17}
        self.namespace = "default"
        in_cluster = not location and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        self._location = "" if in_cluster else location or "~/.kube/config"
        self._context = context
        self._renewing = asyncio.Lock()

    async def credentials(self) -> str:
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return str(token or "").strip()  # a token file usually ends in a newline

    async def renew(self, refused: str) -> None:
        async with self._renewing:  # every watch is refused at once, and a plugin should run once
            if await self.credentials() == refused:
                await self.load()

    async def load(self) -> None:
        if self._location and not _names_a_file(self._location):
            raise ApiError(f"there is no kubeconfig at {self._location}; name a cluster with --kubeconfig")
        try:
            if not self._location:
                config.load_incluster_config(self.configuration)
                return
            loader = await config.load_kube_config(
                self._location, self._context, self.configuration, persist_config=False
            )
        except _UNUSABLE_CONFIG as error:
            # A YAML error quotes the file, which holds credentials, so it is not even chained.
            cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else error
            source = self._location or "the pod's service account"
            raise ApiError(f"cannot use {source}: {cause}; name a cluster with --kubeconfig") from None
        # From now on `kubectl config use-context` must not move us to another cluster.
        self._context = loader.current_context["name"]
        self.namespace = str(loader.current_context["context"].get("namespace") or "default")


def _names_a_file(location: str) -> bool:
    return any(Path(each).expanduser().exists() for each in location.split(os.pathsep))

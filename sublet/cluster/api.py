"""Raw JSON over the official client's connection: its models are slow and drop fields they do not know."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
import yaml
from kubernetes.aio import client, config

from sublet.cluster.errors import ApiError, NotFound, Unavailable, error_from_status
from sublet.model.errors import SubletError
from sublet.model.objects import Json

T = TypeVar("T")
Query = Mapping[str, str | int]

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)
_ATTEMPTS = 4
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

    def __init__(self, connection: Any, log_in: Callable[[], Awaitable[object]], namespace: str) -> None:
        self._connection, self._log_in = connection, log_in
        self.namespace = namespace  # the context's, as kubectl would use it

    async def get(self, path: str, kind: type[T], query: Query | None = None) -> T:
        return msgspec.json.decode(await self.send("GET", path, query=query), type=kind)

    async def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self.get(path, kind)
        except NotFound:
            return None

    async def create(self, path: str, body: object) -> bytes:
        return await self.send("POST", path, body)

    async def replace(self, path: str, body: object) -> bytes:
        return await self.send("PUT", path, body)

    async def patch(self, path: str, body: object, style: str = "merge", *, dry_run: bool = False) -> bytes:
        """`style` is merge, json, strategic, or apply (server-side, which also creates)."""
        query = {"fieldManager": "sublet"} | ({"force": "true"} if style == "apply" else {})
        query |= {"dryRun": "All"} if dry_run else {}
        return await self.send("PATCH", path, body, query, _CONTENT_TYPES[style])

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
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                async with self.open(method, path, body, query, content_type) as response:
                    return await response.read()
            except ApiError as error:
                if error.code == 401 and attempt == 1:
                    continue
                details = error.status.get("details") or {}
                # A disruption budget answers 429 too, with a cause; that is for the caller to judge.
                if error.code != 429 or details.get("causes") or attempt == _ATTEMPTS:
                    raise
                await asyncio.sleep(details.get("retryAfterSeconds", 1))
        raise AssertionError("the last attempt returns or raises")

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        patience: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still unread."""
        host = self._connection.configuration.host
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "sublet"}
        # Compression costs both sides more CPU than it saves inside a cluster.
        headers["Accept-Encoding"] = "identity"
        url = f"{host}{path}?{urlencode(query)}" if query else f"{host}{path}"
        try:
            await self._connection.update_params_for_auth(headers, [], ["BearerToken"], path, method, None)
            reply = await self._connection.rest_client.request(
                method, url, headers, msgspec.to_builtins(body), _request_timeout=patience
            )
            async with reply.response as response:
                if response.status == 401:
                    await self._log_in()  # a token was rotated, or a credential plugin's has expired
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
    configuration = client.Configuration()
    # Python 3.13 would refuse the CAs of older managed clusters; the chain and the name are still verified.
    configuration.disable_strict_ssl_verification = True
    log_in = partial(_log_in, configuration, str(kubeconfig or os.environ.get("KUBECONFIG", "")), context)
    namespace = await log_in()
    try:
        connection = client.ApiClient(configuration)
    except OSError as error:
        raise SubletError(f"cannot use the kubeconfig's certificates: {error}; correct it") from error
    async with connection:
        yield Api(connection, log_in, namespace)


async def _log_in(configuration: Any, location: str, context: str | None) -> str:
    """Put fresh credentials in `configuration`, and return the context's namespace."""
    try:
        if not location and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
            return "default"
        location = location or "~/.kube/config"
        loader = await config.load_kube_config(location, context, configuration, persist_config=False)
    except (config.ConfigException, OSError, yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        # A YAML error quotes the file, which holds credentials.
        cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else error
        source = location or "the pod's service account"
        raise ApiError(f"cannot use {source}: {cause}; name a cluster with --kubeconfig") from error
    return str(loader.current_context["context"].get("namespace") or "default")

"""What the clients of Prometheus and Jaeger share: an address, a session, and limits on an answer."""

from collections.abc import Mapping
from typing import ClassVar, Self
from urllib.parse import urlsplit

import aiohttp

from sublet.model.errors import SubletError

# Above Prometheus's own limit of two minutes, and below the time after which a planning process is killed.
_TIMEOUT = aiohttp.ClientTimeout(total=150, sock_connect=10)


class MonitoringClient:
    """Use it in `async with`. The URL may hold a path prefix, and `user:password@`."""

    server: ClassVar[str]
    example_url: ClassVar[str]
    max_answer_bytes: ClassVar[int]
    remedy_if_too_large: ClassVar[str]

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise SubletError(f"the {self.server} address is not a URL; write it like {self.example_url}")
        if token and "@" in parts.netloc:
            raise SubletError(f"{self.server} is given both a token and a password; keep one")
        parts = parts._replace(path=parts.path.rstrip("/"), query="", fragment="")
        self._url = parts.geturl()
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()  # safe to show
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, headers=self._headers, trust_env=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _request(
        self, path: str, *, query: Mapping[str, str] | None = None, form: Mapping[str, str] | None = None
    ) -> tuple[int, bytearray]:
        """The status and body of a GET with a query, or of a POST with a form."""
        method, body = "POST" if form else "GET", bytearray()
        try:
            async with self._session.request(method, self._url + path, params=query, data=form) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > self.max_answer_bytes:
                        raise SubletError(
                            f"{self.address} sent over {self.max_answer_bytes >> 20} MiB at once; "
                            f"{self.remedy_if_too_large}"
                        )
                return response.status, body
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise SubletError(
                f"cannot reach {self.server} at {self.address} ({cause}); check the URL"
            ) from error

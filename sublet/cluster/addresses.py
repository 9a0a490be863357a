"""The address of a monitoring server, as an operator gives it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from sublet.model.errors import SubletError


@dataclass(frozen=True, slots=True)
class Address:
    url: str  # without a trailing slash
    shown: str  # without credentials

    @classmethod
    def parse(cls, url: str, server: str, example: str) -> "Address":
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise SubletError(f"the {server} address is not a URL; write it like {example}")
        parts = parts._replace(path=parts.path.rstrip("/"), query="", fragment="")
        return cls(parts.geturl(), parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())

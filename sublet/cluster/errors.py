"""What the API server can answer, sorted by what the caller does next."""

from sublet.model.errors import SubletError
from sublet.model.objects import Json

_LONGEST_WAIT_SECONDS = 30


class ApiError(SubletError):
    """The request failed, and repeating it unchanged will not help."""

    def __init__(self, message: str, code: int = 0, status: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status or {}  # the server's Status object

    @property
    def retry_after_seconds(self) -> int:
        """How long the server asked us to stay away; 0 if it did not."""
        asked: int = (self.status.get("details") or {}).get("retryAfterSeconds", 0)
        return min(asked, _LONGEST_WAIT_SECONDS)

    @property
    def is_throttling(self) -> bool:
        """A disruption budget answers 429 too, but with a cause."""
        return self.code == 429 and not (self.status.get("details") or {}).get("causes")


class NotFound(ApiError):
    """There is no such object, or no such kind."""


class Conflict(ApiError):
    """It exists already, or has changed: read it again."""


class Expired(ApiError):
    """The resource version is too old: list again."""


class Unreadable(ApiError):
    """The server answered, but not in the form that we expect."""


class Unavailable(ApiError):
    """No answer, throttling or a server fault: try again later."""


def error_from_status(code: int, status: Json) -> ApiError:
    message = str(status.get("message") or f"the API server answered with status {code}")
    # A refused pod update goes on with a diff of the spec, whose environment must not reach a log.
    message = message.partition("\n")[0]
    if code in (401, 403):
        message += "; check the credentials and their RBAC"
    kind = {404: NotFound, 409: Conflict, 410: Expired, 429: Unavailable}.get(code, ApiError)
    return (Unavailable if code >= 500 else kind)(message, code, status)

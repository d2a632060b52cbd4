"""What an operation asks of the server, and when it is safe to ask again."""

import json
import random
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from ._errors import TidingsError

PAUSE_SECONDS_MAX = 15
# The server may queue a picture for 20 s, and decode it for 20 s more.
UPLOAD_EXTRA_SECONDS = 45


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    content: bytes | Iterable[bytes] | AsyncIterable[bytes] | None = None
    content_type: str | None = None
    needs_token: bool = True

    @property
    def client_id(self) -> str | None:
        return self.body.get("client_id") if self.body else None

    @property
    def extra_seconds(self) -> float:
        """How much longer than usual the answer may take."""
        return UPLOAD_EXTRA_SECONDS if self.content is not None else max(self.query.get("wait") or 0, 0)

    @property
    def can_be_resent(self) -> bool:
        """A stream can be read only once."""
        return self.content is None or isinstance(self.content, bytes)

    def parameters(self) -> dict[str, Any]:
        given = {name: value for name, value in self.query.items() if value is not None}
        for name, value in given.items():
            if isinstance(value, Mapping):
                given[name] = json.dumps(dict(value))
            elif isinstance(value, Iterable) and not isinstance(value, str):
                given[name] = list(value)
                # It would vanish from the URL, and `list_users(id=[])` would list every user.
                if not given[name]:
                    raise TidingsError("invalid_request", f"{name}: the list is empty")
        return given

    def is_safe_to_repeat(self, error: TidingsError) -> bool:
        if not (error.is_passing and self.can_be_resent):
            return False
        return did_nothing(error) or self.method == "GET" or self.client_id is not None


def did_nothing(error: TidingsError) -> bool:
    """Whether a write that failed with a passing error is known not to have happened."""
    return error.code == "rate_limited" or isinstance(error.__cause__, httpx.ConnectError)


def segment(value: str | int) -> str:
    """An id as exactly one segment of a path."""
    # A URL resolves dots away, which would turn removing a member into dissolving the conversation.
    if not isinstance(value, str | int) or value in ("", ".", ".."):
        raise TidingsError("invalid_request", f"{value!r} cannot be an id")
    return quote(str(value), safe="")


def pause_seconds(failures: int, error: Exception) -> float:
    """Exponential backoff with jitter, or the server's `Retry-After` if that is longer."""
    backoff = min(0.25 * 2.0 ** min(failures - 1, 10), PAUSE_SECONDS_MAX) * random.uniform(0.5, 1)
    asked = error.retry_after if isinstance(error, TidingsError) else 0
    return max(backoff, min(asked, PAUSE_SECONDS_MAX))

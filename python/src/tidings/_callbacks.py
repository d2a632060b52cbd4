"""Verifies and answers the requests that Tidings sends to a backend: webhooks, and the before-write hook."""

from collections.abc import Iterable
from typing import Any, Protocol, Unpack, cast

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from .types import Check, Event, NoticeEvent, Replacement, ReportEvent, Verdict, WebhookBatch


class Headers(Protocol):
    """A dictionary, or the headers of a web framework's request."""

    def items(self) -> Iterable[tuple[str, str]]: ...


class SignatureError(Exception):
    """The request is not one that Tidings signed for this endpoint within five minutes of now. Answer it with 401."""


def verify_webhook(secret: str, body: bytes, headers: Headers) -> list[Event | NoticeEvent | ReportEvent]:
    """Returns the events in a webhook's request. `body` must be the bytes as they arrived."""
    return cast(WebhookBatch, _verified(secret, body, headers, "items", "a webhook"))["items"]


def verify_check(secret: str, body: bytes, headers: Headers) -> Check:
    """Returns the write that the before-write hook is asked about. `body` must be the bytes as they arrived."""
    return cast(Check, _verified(secret, body, headers, "action", "the before-write hook"))


def allow(**replace: Unpack[Replacement]) -> Verdict:
    """The answer that lets a write go ahead, with these fields in place of the user's. `None` clears a field."""
    return {"allow": True, "replace": replace} if replace else {"allow": True}


def refuse(detail: str) -> Verdict:
    """The answer that stops a write. The user is shown `detail`."""
    return {"allow": False, "detail": detail}


def _verified(secret: str, body: bytes, headers: Headers, field: str, endpoint: str) -> Any:
    secret = secret.strip()
    if not secret.startswith("whsec_"):
        raise ValueError("secret must be the endpoint's secret, which starts with whsec_")
    try:
        request = Webhook(secret).verify(body, dict(headers.items()))
    except WebhookVerificationError as error:
        raise SignatureError(str(error)) from error
    # The two kinds of endpoint may share a secret.
    if field not in request:
        raise SignatureError(f"the request is signed, but is not for {endpoint}")
    return request

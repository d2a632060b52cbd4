"""The errors of calls, and how they are read from a response."""

import httpx


class TidingsError(Exception):
    """A refusal with the server's `code`, or with the code `network` if no answer of the server's came."""

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        status: int | None = None,
        reason: str | None = None,
        trace_id: str | None = None,
        retry_after: float = 0,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.status = status
        self.reason = reason
        self.trace_id = trace_id
        self.retry_after = retry_after
        self.client_id: str | None = None
        """The `client_id` of the write that failed. Repeat the write with it."""

    def __str__(self) -> str:
        code = f"{self.code} ({self.reason})" if self.reason else self.code
        return f"{code}: {self.detail}" + (f" [trace {self.trace_id}]" if self.trace_id else "")

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed later. A write may or may not have happened."""
        return self.code in ("network", "unavailable", "rate_limited")


class NotAwaited(TypeError):
    """Blocking code was given an async function, whose body would never run."""


def refusal(response: httpx.Response) -> TidingsError:
    """The error in a response that is not a success, and whose body has been read."""
    status = response.status_code
    pause = response.headers.get("retry-after", "")
    retry_after = float(pause) if pause.isdecimal() else 0
    try:
        problem = response.json()
        code, detail, trace_id = problem["code"], problem["detail"], problem["trace_id"]
    except (ValueError, LookupError, TypeError):
        # A proxy's word on a request is not final, unless it will never pass the request on.
        code = "too_large" if status == 413 else "network"
        detail = f"{response.url.netloc.decode()} answered {status} without an error of Tidings"
        return TidingsError(code, detail, status=status, retry_after=retry_after)
    reason = problem.get("reason")
    return TidingsError(code, detail, status=status, reason=reason, trace_id=trace_id, retry_after=retry_after)


def no_answer(request: httpx.Request, cause: httpx.RequestError) -> TidingsError:
    if isinstance(cause, httpx.LocalProtocolError):
        return TidingsError("invalid_request", f"the request cannot be sent: {cause}")
    what = "did not answer in time" if isinstance(cause, httpx.TimeoutException) else "cannot be reached"
    return TidingsError("network", f"{request.url.netloc.decode()} {what}: {cause!r}")

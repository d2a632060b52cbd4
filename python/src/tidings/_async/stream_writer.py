"""One call of `stream_message`."""

import time
import uuid
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from .. import types as t
from .._errors import TidingsError
from .._request import Request, did_nothing, pause_seconds, segment
from .operations import AsyncOperations
from .runtime import Outcome, Returned, resolve, sleep
from .stream_source import AsyncSourceReader

T = TypeVar("T")
APPEND_EVERY_SECONDS = 0.05
BATCH_MAX = 8192
"""In characters."""


class AsyncStreamWriter:
    """
    The offset counts only this writer's text, and is never taken from an answer. The server compares whatever overlaps,
    so if two writers share a message, only one whose text is all that is stored can add to it.
    """

    _message: t.Message

    def __init__(
        self,
        client: AsyncOperations,
        conversation: str,
        source: AsyncIterable[str],
        keep_alive_seconds: float,
        retry_seconds: float,
    ) -> None:
        """`client` must repeat no request by itself."""
        self._client = client
        self._conversation = conversation
        self._reader = AsyncSourceReader(source)
        self._keep_alive_seconds = keep_alive_seconds
        self._retry_seconds = retry_seconds
        self._stored = bytearray()
        self._unanswered: str | None = None
        """The text of the append under way. It may be stored, so it can be sent again only as it is."""
        self._is_counting = False
        """Text is moving from the reader to `_stored`, so after an interrupt it may be in both."""
        self._may_have_sent = False
        self._is_cancelled = False

    async def run(self, draft: t.Draft, on_open: Callable[[t.Message], Outcome[object]] | None) -> t.Message:
        try:
            if not await self._open(draft):
                return self._message
            outcome = await self._write(on_open)
        except TidingsError as error:
            raise self._reader.failure or error  # noqa: B904
        finally:
            await self._reader.cancel()
        if self._reader.failure:
            raise self._reader.failure
        return await self._ended_message(outcome)

    async def _open(self, draft: t.Draft) -> bool:
        """Returns whether the message is this call's to write."""
        given = draft.get("client_id")
        body = {**draft, "client_id": str(uuid.uuid4()) if given is None else given, "streaming": True}
        request = Request("POST", f"/v1/conversations/{segment(self._conversation)}/messages", body=body)
        status, self._message = await self._retry(partial(self._send, request))
        text = self._message.get("text") or ""
        self._stored += text.encode()
        # 200 is a duplicate: of an earlier call's send, or of this call's own if an answer was lost.
        is_own = status == 201 or (self._may_have_sent and (given is None or text == (draft.get("text") or "")))
        return is_own and _is_open(self._message)

    async def _send(self, request: Request) -> tuple[int, t.Message]:
        try:
            return await self._client._status_and_json(request)
        except TidingsError as error:
            self._may_have_sent |= not did_nothing(error)
            raise

    async def _write(self, on_open: Callable[[t.Message], Outcome[object]] | None) -> t.Stream | TidingsError:
        """Returns an error only for a conflict: the message was recalled, has timed out, or has another writer."""
        try:
            if on_open:
                await resolve(on_open(self._message))
            self._reader.start()
            return await self._append_all()
        except BaseException as error:
            await self._reader.cancel()
            if isinstance(error, TidingsError) and error.code == "conflict" and self._unanswered is not None:
                return error
            # If this fails too, or the server cannot be reached, the server's idle limit ends the stream.
            with suppress(TidingsError):
                if self._unanswered is None or not isinstance(error, TidingsError):
                    # The caller was cancelled, or `on_open` raised, and should not wait for retries.
                    self._is_cancelled = True
                    await (self._append("", abort=True) if self._is_counting else self._append_all())
                elif not error.is_passing:
                    await self._append("", abort=True)
            raise

    async def _append_all(self) -> t.Stream:
        """Returns once the stream has ended, or another writer is ahead."""
        batch_max = BATCH_MAX
        while True:
            if self._unanswered is None:
                text, is_last = await self._reader.peek(batch_max, self._keep_alive_seconds)
            else:
                text, is_last = self._unanswered, False
            has_failed = self._is_cancelled or self._reader.failure is not None
            due = time.monotonic() + APPEND_EVERY_SECONDS
            self._unanswered = text
            try:
                status = await self._append(text, final=is_last and not has_failed, abort=is_last and has_failed)
            except TidingsError as error:
                if error.code != "too_large" or len(text) <= 1:
                    raise
                # Halving finds the part that fits, whether the limit is the stream's, the body's or a proxy's.
                self._unanswered, batch_max = None, len(text) // 2
                continue
            self._is_counting = True
            self._unanswered = None
            self._stored += text.encode()
            await self._reader.consume(len(text))
            self._is_counting = False
            if is_last or status["state"] != "open" or status["length"] != len(self._stored):
                return status
            if text:
                await sleep(max(due - time.monotonic(), 0))

    async def _append(self, text: str, *, final: bool = False, abort: bool = False) -> t.Stream:
        append = partial(self._client.append_to_message, self._conversation, self._message["seq"])
        return await self._retry(partial(append, offset=len(self._stored), text=text, final=final, abort=abort))

    async def _ended_message(self, outcome: t.Stream | TidingsError) -> t.Message:
        try:
            message = await self._retry(partial(self._client.get_message, self._conversation, self._message["seq"]))
        except TidingsError:
            if isinstance(outcome, TidingsError) or outcome["state"] == "open" or outcome["length"] > len(self._stored):
                raise
            # The stream has ended as it should, so the caller must not take it for failed.
            text = self._stored[: outcome["length"]].decode(errors="ignore")
            return {**self._message, "text": text, "stream": outcome}
        # No other writer explains the conflict, so the server has lost text.
        is_short = _is_open(message) and len((message.get("text") or "").encode()) <= len(self._stored)
        if isinstance(outcome, TidingsError) and is_short:
            raise outcome
        return message

    async def _retry(self, request: Callable[[], Returned[T]]) -> T:
        """Repeats a request until `retry_seconds` after its first failure."""
        failures, deadline = 0, None
        while True:
            try:
                return await request()
            except TidingsError as error:
                failures += 1
                deadline = deadline or time.monotonic() + self._retry_seconds
                left = deadline - time.monotonic()
                may_pass = error.is_passing or self._client._can_renew(error)
                if not may_pass or self._is_cancelled or left <= error.retry_after:
                    raise
                await sleep(min(max(pause_seconds(failures, error), error.retry_after), left))


def _is_open(message: t.Message) -> bool:
    stream = message.get("stream")
    return stream is not None and stream["state"] == "open"

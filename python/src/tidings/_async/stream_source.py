"""Reads the source of a streamed message ahead of the requests, into a bounded buffer."""

import codecs
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

from .runtime import Background, Condition, close_source, wait_until

BUFFER_MAX = 16_384
"""In characters. The source is not read while this much is waiting."""
CLEANUP_SECONDS = 1


class AsyncSourceReader:
    def __init__(self, source: AsyncIterable[str]) -> None:
        if not isinstance(source, AsyncIterable):
            raise TypeError(f"source must be an {AsyncIterable.__name__} of str, and is a {type(source).__name__}")
        self._source = source
        self._changed = Condition()
        self._buffer = ""
        self._is_done = False
        self._reading: Background | None = None
        self.failure: BaseException | None = None
        """What the source raised."""

    def start(self) -> None:
        self._reading = Background(self._read)

    async def peek(self, length: int, wait_seconds: float) -> tuple[str, bool]:
        """Waits for text. Returns the start of the buffer, and whether that is the last of the text."""
        async with self._changed:
            await wait_until(self._changed, lambda: bool(self._buffer) or self._is_done, wait_seconds)
            return self._buffer[:length], self._is_done and len(self._buffer) <= length

    async def consume(self, length: int) -> None:
        async with self._changed:
            self._buffer = self._buffer[length:]
            self._changed.notify_all()

    async def cancel(self) -> None:
        """Waits only a moment for the source, which may be blocked for ever."""
        if not await self._finish():
            return
        if self._reading is None:
            # A model may be generating already.
            with suppress(Exception):
                await close_source(self._source)
            return
        await self._reading.cancel(CLEANUP_SECONDS)

    async def _read(self) -> None:
        pieces: AsyncIterator[str] | None = None
        try:
            pieces = aiter(self._source)
            if await self._read_all(pieces):
                await self._finish()
                return
        except BaseException as error:
            await self._finish(error)
        for closable in [pieces] if pieces is self._source else [pieces, self._source]:
            # A source that fails to clean up has no bearing on the message.
            with suppress(Exception):
                await close_source(closable)

    async def _read_all(self, pieces: AsyncIterator[str]) -> bool:
        """Returns whether the source came to its end."""
        # The server refuses a lone surrogate. This joins a pair that was split between pieces, and replaces the rest.
        decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
        async for piece in pieces:
            if not isinstance(piece, str):
                raise TypeError(f"source must yield str, and yielded a {type(piece).__name__}")
            if not await self._add(decoder.decode(piece.encode("utf-16-le", "surrogatepass"))):
                return False
        await self._add(decoder.decode(b"", final=True))
        return True

    async def _add(self, text: str) -> bool:
        """Waits for room, and returns whether more text is wanted."""
        async with self._changed:
            if not self._is_done:
                self._buffer += text
                self._changed.notify_all()
            await wait_until(self._changed, lambda: len(self._buffer) < BUFFER_MAX or self._is_done, None)
            return not self._is_done

    async def _finish(self, failure: BaseException | None = None) -> bool:
        """Returns whether this call was the first."""
        async with self._changed:
            if self._is_done:
                return False
            self._is_done, self.failure = True, failure
            self._changed.notify_all()
            return True

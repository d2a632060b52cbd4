"""The generated operations, and the calls that build on them."""

import copy
import math
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from typing import ParamSpec, TypeVar, Unpack

import httpx

from .. import types as t
from .operations import AsyncOperations
from .runtime import Outcome, Returned, closing
from .stream_writer import APPEND_EVERY_SECONDS, AsyncStreamWriter

P = ParamSpec("P")
T = TypeVar("T")


class AsyncClient(AsyncOperations):
    """Calls the HTTP API with an API key or a user's token. It has a method for each operation in /openapi.json."""

    async def send_message(self, conversation: str, /, **body: Unpack[t.Draft]) -> t.Message:
        """Sends a message, and returns it once it is committed. Without a `client_id`, it is given a random one."""
        if body.get("client_id") is None:
            body["client_id"] = str(uuid.uuid4())
        return await super().send_message(conversation, **body)

    async def stream_message(
        self,
        conversation: str,
        source: AsyncIterable[str],
        /,
        *,
        on_open: Callable[[t.Message], Outcome[object]] | None = None,
        keep_alive_seconds: float = 2,
        retry_seconds: float = 60,
        **body: Unpack[t.Draft],
    ) -> t.Message:
        """
        Sends a message whose text comes from `source` piece by piece, and returns it as it ended. It batches and
        retries the appends, and closes the source if the stream ends first. If `client_id` has been used, it returns
        that message and does not read the source.
        """
        if not APPEND_EVERY_SECONDS <= keep_alive_seconds <= 86_400:
            raise ValueError(f"keep_alive_seconds must be from 0.05 to 86400, and is {keep_alive_seconds}")
        if not 0 <= retry_seconds < math.inf:
            raise ValueError(f"retry_seconds must be finite and at least 0, and is {retry_seconds}")
        # The writer retries by time, and must know whether its send was repeated.
        once = copy.copy(self)
        once._retries = 0
        writer = AsyncStreamWriter(once, conversation, source, keep_alive_seconds, retry_seconds)
        return await writer.run(body, on_open)

    async def download(self, file: str, /) -> AsyncGenerator[bytes, None]:
        """Yields the content of the file with this id, from a fresh URL."""
        details = await self.get_file(file)
        signed = httpx.URL(details["url"]).params
        content = self.download_file(file, expires=int(signed["expires"]), signature=signed["signature"])
        async with closing(content):
            async for chunk in content:
                yield chunk

    @staticmethod
    async def every_item(
        operation: Callable[P, Returned[t.Page[T]]], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        """Yields the items of all pages of a list that has page tokens, as in `every_item(client.list_members, id)`."""
        while True:
            page = await operation(*args, **kwargs)
            if "has_more" in page:
                raise TypeError("this list is paged by sequence number, so pass it `after` or `before` in a loop")
            for item in page["items"]:
                yield item
            if page["next"] is None:
                return
            kwargs["cursor"] = page["next"]

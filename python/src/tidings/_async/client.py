"""The generated operations, and the calls that build on them."""

import uuid
from collections.abc import AsyncGenerator, Callable
from typing import ParamSpec, TypeVar, Unpack

import httpx

from .. import types as t
from .operations import AsyncOperations
from .runtime import Returned, closing

P = ParamSpec("P")
T = TypeVar("T")


class AsyncClient(AsyncOperations):
    """Calls the HTTP API with an API key or a user's token. It has a method for each operation in /openapi.json."""

    async def send_message(self, conversation: str, /, **body: Unpack[t.Draft]) -> t.Message:
        """Sends a message, and returns it once it is committed. Without a `client_id`, it is given a random one."""
        if body.get("client_id") is None:
            body["client_id"] = str(uuid.uuid4())
        return await super().send_message(conversation, **body)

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

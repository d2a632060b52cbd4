"""All that differs between asyncio and blocking code, apart from syntax. `_blocking.runtime` has the same names."""

import asyncio
import inspect
from asyncio import Condition, sleep
from asyncio import to_thread as run_blocking
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing as closing
from contextlib import suppress
from typing import Any, ClassVar, TypeAlias, TypeVar

__all__ = [
    "Background",
    "Condition",
    "Outcome",
    "Returned",
    "close_source",
    "closing",
    "resolve",
    "run_blocking",
    "sleep",
    "wait_until",
]

T = TypeVar("T")
Returned: TypeAlias = Awaitable[T]
"""What a method of the client returns."""
Outcome: TypeAlias = T | Awaitable[T]
"""What a function of the app's may return."""


async def resolve(outcome: Outcome[T]) -> T:
    return await outcome if inspect.isawaitable(outcome) else outcome


async def wait_until(condition: Condition, predicate: Callable[[], bool], seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await condition.wait_for(predicate)


async def close_source(source: object) -> None:
    if close := getattr(source, "aclose", None) or getattr(source, "close", None):
        await resolve(close())


class Background:
    """Runs a function in a task."""

    # The event loop holds only weak references to its tasks.
    _running: ClassVar[set[asyncio.Task[None]]] = set()

    def __init__(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._task = asyncio.create_task(function())
        self._running.add(self._task)
        self._task.add_done_callback(self._running.discard)

    async def cancel(self, wait_seconds: float) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=wait_seconds)

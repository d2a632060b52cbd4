"""All that differs between asyncio and blocking code, apart from syntax. `_blocking.runtime` has the same names."""

import inspect
from asyncio import sleep
from asyncio import to_thread as run_blocking
from collections.abc import Awaitable
from contextlib import aclosing as closing
from typing import TypeAlias, TypeVar

__all__ = ["Outcome", "Returned", "closing", "resolve", "run_blocking", "sleep"]

T = TypeVar("T")
Returned: TypeAlias = Awaitable[T]
"""What a method of the client returns."""
Outcome: TypeAlias = T | Awaitable[T]
"""What a function of the app's may return."""


async def resolve(outcome: Outcome[T]) -> T:
    return await outcome if inspect.isawaitable(outcome) else outcome

"""The blocking counterpart of `_async.runtime`."""

import inspect
from collections.abc import Callable
from contextlib import closing
from time import sleep
from typing import Annotated, ParamSpec, TypeAlias, TypeVar

from .._errors import NotAwaited

__all__ = ["Outcome", "Returned", "closing", "resolve", "run_blocking", "sleep"]

P = ParamSpec("P")
T = TypeVar("T")
# A bare type variable cannot be subscripted.
Returned: TypeAlias = Annotated[T, "blocking"]
Outcome: TypeAlias = Annotated[T, "blocking"]


def resolve(outcome: T) -> T:
    if inspect.iscoroutine(outcome):
        outcome.close()
        raise NotAwaited(f"{outcome.__qualname__} is an async function, so it needs AsyncClient and AsyncListener")
    return outcome


def run_blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return function(*args, **kwargs)

"""The blocking counterpart of `_async.runtime`."""

import inspect
from collections.abc import Callable
from contextlib import closing
from contextvars import copy_context
from threading import Condition, Thread
from time import sleep
from typing import Annotated, ParamSpec, TypeAlias, TypeVar

from .._errors import NotAwaited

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


def wait_until(condition: Condition, predicate: Callable[[], bool], seconds: float | None) -> None:
    condition.wait_for(predicate, seconds)


def close_source(source: object) -> None:
    if close := getattr(source, "close", None):
        close()


class Background:
    """Runs a function in a thread, with the caller's context variables."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._thread = Thread(target=copy_context().run, args=[function], name="tidings-source", daemon=True)
        self._thread.start()

    def cancel(self, wait_seconds: float) -> None:
        """A thread cannot be interrupted, so the function must notice by itself."""
        self._thread.join(wait_seconds)

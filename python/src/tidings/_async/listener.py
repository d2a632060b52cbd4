"""Follows a user's timeline and channels by long polling."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from .._errors import NotAwaited, TidingsError
from .._position import Position, dissolution
from .._request import pause_seconds
from .._storage import Storage
from ..types import Event, SyncPage
from .client import AsyncClient
from .runtime import Outcome, Returned, resolve, run_blocking, sleep

PAGE_SIZE = 200
log = logging.getLogger("tidings")


class _Stopped(Exception):
    """Unwinds `run` after `stop`."""


class AsyncListener:
    """Hands each of a user's events to the app once and in order, and then saves its position."""

    _position: Position

    def __init__(
        self,
        client: AsyncClient,
        on_event: Callable[[Event], Outcome[object]],
        *,
        storage: Storage | None,
        on_reset: Callable[[], Outcome[object]] = lambda: None,
        poll_seconds: float = 20,
        channel_poll_seconds: float = 1,
    ) -> None:
        """
        `client` must be a user's. With `storage=None`, each run starts from the present. `on_reset` is called before
        the first event, and whenever the server cannot continue from the position. A channel's events do not end a
        long poll, so while the user is in a channel, a poll lasts `channel_poll_seconds`.
        """
        if not (0 < poll_seconds <= 60 and 0 < channel_poll_seconds <= 60):
            raise ValueError("poll_seconds and channel_poll_seconds must be above 0, and at most 60")
        self._client = client
        self._on_event = on_event
        self._on_reset = on_reset
        self._storage = storage
        self._poll_seconds = poll_seconds
        self._channel_poll_seconds = min(channel_poll_seconds, poll_seconds)
        self._is_stopped = False

    async def run(self) -> None:
        """Runs until `stop`. It waits out outages, and raises if the server refuses the user or the storage fails."""
        try:
            await self._outlast_outages(self._start)
            while True:
                await self._outlast_outages(self._poll)
        except _Stopped:
            return

    def stop(self) -> None:
        """Makes `run` return once the current handler, poll or pause has ended. Any thread may call it."""
        self._is_stopped = True

    async def _start(self) -> None:
        me = await self._client.get_me()
        text = None if self._storage is None else await run_blocking(self._storage.load)
        if text is None:
            return await self._reset(me["id"])
        try:
            position = Position.parse(text)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self._storage!r} does not hold a position: {error}") from error
        if position.user != me["id"]:
            raise ValueError(f"{self._storage!r} holds the position of {position.user!r}, not of {me['id']!r}")
        self._position = position

    async def _reset(self, user: str) -> None:
        # The position is taken first, so that no event falls between it and the state that the app loads.
        start = Position.at_head(user, await self._client.sync())
        await self._insist(self._on_reset, "on_reset")
        await self._save(start)

    async def _poll(self) -> None:
        position = self._position
        if position.is_void:
            return await self._reset(position.user)
        try:
            page = await self._client.sync(
                after=position.after,
                after_id=position.after_id,
                epoch=position.epoch,
                wait=self._channel_poll_seconds if position.channels else self._poll_seconds,
                limit=PAGE_SIZE,
            )
        except TidingsError as error:
            if error.code != "cursor_expired":
                raise
            return await self._void(error.detail)
        if position.is_ahead_of(page):
            return await self._void("the database has lost commits")
        await self._take(page)

    async def _void(self, cause: str) -> None:
        log.warning("starting again from the present, so events may be missed: %s", cause)
        # If the reload is cut short, a log may grow past the old position, and the next run would see nothing wrong.
        await self._save(replace(self._position, is_void=True))

    async def _take(self, page: SyncPage) -> None:
        heads = page["channels"]
        # The timeline comes first: it says which channels the user joined and left meanwhile, and where.
        for event in page["items"]:
            if event.get("user_seq") != self._position.after + 1:
                raise TidingsError("network", f"event {self._position.after + 1} was left out")
            if (conversation := event.get("conversation_id")) is not None:
                await self._read_log(conversation, (event.get("seq") or 0) - 1)
            await self._deliver(event, heads)
        if page["has_more"]:
            return
        # `heads` and the timeline's head are one snapshot, so a removal or a dissolution that is in the timeline has
        # been handled by now. Any other channel that is missing was dissolved.
        for channel in [channel for channel in self._position.channels if channel not in heads]:
            await self._deliver(dissolution(channel), heads)
        for channel, head in heads.items():
            if channel not in self._position.channels:
                await self._save(replace(self._position, channels={**self._position.channels, channel: head}))
            await self._read_log(channel, head)

    async def _read_log(self, channel: str, through: int) -> None:
        """Delivers what a followed channel has, up to `through`, that the app has not had, but no imported message."""
        limit = PAGE_SIZE
        while (reached := self._position.channels.get(channel, through)) < through:
            try:
                page = await self._client.list_events(channel, after=reached, limit=limit)
            except TidingsError as error:
                if error.code != "conversation_not_found":
                    raise
                return
            events = [event for event in page["items"] if (event.get("seq") or 0) <= through]
            if not events:
                return
            page_end = events[-1].get("seq") or 0
            for event in events:
                if (event.get("seq") or 0) > self._position.channels.get(channel, 0):
                    await self._deliver(event, {})
            # A long batch is mostly followed by another, of which only the first event is wanted.
            limit = 1 if self._position.channels.get(channel, 0) - page_end >= PAGE_SIZE else PAGE_SIZE

    async def _deliver(self, event: Event, heads: Mapping[str, int]) -> None:
        # This is worked out first, since the app may change what it is given.
        moved = self._position.past(event, heads)
        await self._insist(partial(self._on_event, event), f"on_event for {event['id']}")
        await self._save(moved)

    async def _save(self, position: Position) -> None:
        if self._storage is not None:
            await run_blocking(self._storage.save, position.serialize())
        self._position = position

    async def _insist(self, handler: Callable[[], Outcome[object]], name: str) -> None:
        """Calls a handler until it succeeds."""
        failures = 0
        while not self._is_stopped:
            try:
                await resolve(handler())
                return
            except NotAwaited:
                raise
            except Exception as error:
                failures += 1
                log.exception("%s failed, and will be called again", name)
                await sleep(pause_seconds(failures, error))
        raise _Stopped

    async def _outlast_outages(self, step: Callable[[], Returned[object]]) -> None:
        failures = 0
        while not self._is_stopped:
            try:
                await step()
                return
            except TidingsError as error:
                if not (error.is_passing or error.code == "internal"):
                    raise
                failures += 1
                log.warning("cannot read events, and will try again: %s", error)
                await sleep(pause_seconds(failures, error))
        raise _Stopped

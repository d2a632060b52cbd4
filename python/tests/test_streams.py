"""`stream_message` of both clients: what it stores, and what becomes of its source."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest

from server import Server
from tidings import AsyncClient, Client, TidingsError, sign_token
from waiting import PATIENCE_SECONDS, eventually

KINDS = ["blocking", "asyncio"]


class Bot:
    """
    Streams a script with either client. A step is a piece, an exception to raise, or an event to wait for.
    """

    def __init__(self, kind, server, system):
        self.kind, self.server, self.system = kind, server, system
        self.id = system.create_conversation(kind="group", members=["ann", "bot"])["id"]
        self.steps_read = 0
        self.is_closed = False
        self.on_response = lambda response: None

    def stream(self, script, **options):
        if self.kind == "asyncio":
            return asyncio.run(self._stream(script, options))
        with httpx.Client(event_hooks={"response": [self.on_response]}) as http:
            client = Client(self.server.url, self._token, http=http)
            return client.stream_message(self.id, self._read(script), **options)

    def last(self):
        return self.system.get_conversation(self.id).get("last_message") or {}

    def stored(self, text):
        return eventually(lambda: (message := self.last()).get("text") == text and message)

    def _token(self):
        return sign_token(self.server.jwt_secret, "bot")

    async def _stream(self, script, options):
        async def on_response(response):
            self.on_response(response)

        async with httpx.AsyncClient(event_hooks={"response": [on_response]}) as http:
            client = AsyncClient(self.server.url, self._token, http=http)
            try:
                return await client.stream_message(self.id, self._read_async(script), **options)
            finally:
                self.was_closed_in_time = self.is_closed

    def _read(self, script):
        try:
            for step in script:
                if isinstance(step, threading.Event):
                    step.wait(PATIENCE_SECONDS)
                else:
                    yield self._take(step)
        finally:
            self.is_closed = True

    async def _read_async(self, script):
        try:
            for step in script:
                while isinstance(step, threading.Event) and not step.is_set():
                    await asyncio.sleep(0.01)
                if not isinstance(step, threading.Event):
                    yield self._take(step)
        finally:
            self.is_closed = True

    def _take(self, step):
        self.steps_read += 1
        if isinstance(step, Exception):
            raise step
        return step


@pytest.fixture(params=KINDS)
def bot(request, server, system):
    return Bot(request.param, server, system)


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def ended(message):
    return message["text"], message["stream"]["state"]


def test_pieces_become_one_message(bot):
    opened = []
    message = bot.stream(["é", "", "\ud83d", "\ude00", "\ud83d"], text="> ", metadata={"a": 1}, on_open=opened.append)
    assert ended(message) == ("> é😀\ufffd", "complete")
    assert (message["sender"], message["metadata"], message["stream"]["length"]) == ("bot", {"a": 1}, 11)
    assert [ended(one) for one in opened] == [("> ", "open")]


def test_too_long_a_text_is_batched_read_only_so_far_ahead_and_cut_where_it_stops_fitting(bot):
    requests = []
    bot.on_response = requests.append
    with pytest.raises(TidingsError, match="too_large"):
        bot.stream(["€" * 100] * 2000)
    assert ended(bot.last()) == ("€" * (131_072 // 3), "interrupted")
    assert bot.is_closed
    assert bot.steps_read < 610
    assert len(requests) < 50


def test_a_stop_ends_the_call_while_the_source_is_blocked(bot, system, threads):
    blocked = threading.Event()
    reply = threads.submit(bot.stream, ["so far", blocked, "more", "and more"], keep_alive_seconds=0.05)
    system.as_user("ann").stop_message(bot.id, bot.stored("so far")["seq"])
    assert ended(reply.result(PATIENCE_SECONDS / 2)) == ("so far", "stopped")
    assert bot.kind == "blocking" or bot.was_closed_in_time
    # A thread cannot be interrupted, so its source is closed at the next piece.
    blocked.set()
    eventually(lambda: bot.is_closed)
    assert bot.steps_read <= 2


def test_a_source_that_fails_interrupts_the_stream_after_what_it_gave(bot):
    with pytest.raises(KeyError, match="the model failed"):
        bot.stream(["one ", "two", KeyError("the model failed")])
    assert ended(bot.last()) == ("one two", "interrupted")
    with pytest.raises(TypeError, match="yielded a bytes"):
        bot.stream(["text", b"bytes"])
    assert ended(bot.last()) == ("text", "interrupted")


def test_a_duplicate_does_not_read_its_source(bot):
    again = []
    other = Bot("blocking", bot.server, bot.system)
    other.id = bot.id
    first = bot.stream(["first"], client_id="k", on_open=lambda _: again.append(other.stream(["2"], client_id="k")))
    assert [ended(again[0]), ended(first)] == [("", "open"), ("first", "complete")]
    assert other.stream(["3"], client_id="k") == first
    assert other.steps_read == 0


def test_it_goes_on_after_lost_answers(bot):
    answered = set()

    def lose_the_first(response):
        if (body := response.request.content) not in answered:
            answered.add(body)
            raise httpx.ReadError("the answer was lost")

    bot.on_response = lose_the_first
    assert ended(bot.stream(["a", "b"], client_id=str(uuid4()))) == ("ab", "complete")
    assert any(json.loads(body).get("final") for body in answered if body)


def test_cancelling_the_task_interrupts_the_stream(server, system):
    bot = Bot("asyncio", server, system)

    async def main():
        task = asyncio.create_task(bot._stream(["so far", threading.Event()], {}))
        await asyncio.to_thread(bot.stored, "so far")
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert (ended(bot.last()), bot.was_closed_in_time) == (("so far", "interrupted"), True)


def test_bad_arguments_are_named(server, system):
    with pytest.raises(TypeError, match="must be an Iterable of str, and is a NoneType"):
        system.stream_message("team", None)
    with pytest.raises(TypeError, match="must be an AsyncIterable of str, and is a list"):
        asyncio.run(AsyncClient(server.url).stream_message("team", ["a"]))
    with pytest.raises(ValueError, match="keep_alive_seconds"):
        system.stream_message("team", [], keep_alive_seconds=0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_text_is_stored_once_through_a_kill_of_the_server(kind, threads):
    with Server() as server, Client(server.url, server.admin_key) as system:
        bot, killed = Bot(kind, server, system), threading.Event()
        rest = [f"{number} é😀 " for number in range(200)]
        reply = threads.submit(bot.stream, ["start ", killed, *rest])
        bot.stored("start ")
        server.kill()
        killed.set()
        eventually(lambda: bot.is_closed)
        server.start()
        assert ended(reply.result(PATIENCE_SECONDS)) == ("start " + "".join(rest), "complete")

        killed.clear()
        reply = threads.submit(bot.stream, ["again", killed, "!"], retry_seconds=0.2)
        bot.stored("again")
        server.kill()
        killed.set()
        with pytest.raises(TidingsError, match="network"):
            reply.result(PATIENCE_SECONDS)
        server.start()

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from server import Server
from tidings import AsyncClient, AsyncListener, Client, FileStorage, Listener, TidingsError, sign_token
from waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def server():
    with Server() as server:
        yield server


class Bo:
    """A user whose listeners share one stored position, and record what they are given."""

    def __init__(self, server, folder):
        self.client = Client(server.url, sign_token(server.jwt_secret, "bo"))
        self.storage = FileStorage(folder / "state/bo.json")
        self.events, self.resets = [], 0

    def on_reset(self):
        self.resets += 1

    def listener(self, on_event=None, **options):
        usual = dict(storage=self.storage, on_reset=self.on_reset, poll_seconds=0.05)
        return Listener(self.client, on_event or self.events.append, **usual | options)

    @contextmanager
    def listening(self, on_event=None, **options):
        listener = self.listener(on_event, **options)
        with ThreadPoolExecutor() as threads:
            running = threads.submit(listener.run)
            try:
                yield
            finally:
                listener.stop()
                running.result(PATIENCE_SECONDS)

    def start(self):
        with self.listening():
            eventually(lambda: self.resets)

    def seqs(self, conversation):
        return [event.get("seq") for event in self.events if event.get("conversation_id") == conversation]

    def texts(self):
        return [event["data"]["message"]["text"] for event in self.events if "message" in event["data"]]

    def hears(self, text):
        eventually(lambda: text in self.texts())


@pytest.fixture
def bo(server, system, tmp_path):
    system.create_conversation(kind="group", id="chat", members=["ann", "bo"])
    bo = Bo(server, tmp_path)
    with bo.client:
        yield bo


@contextmanager
def commits_lost(server, folder):
    """Puts the database back as it was before the block, and tells the server nothing."""
    server.kill()
    shutil.copytree(server.data, folder / "copy")
    server.start()
    yield
    server.kill()
    shutil.rmtree(server.data)
    shutil.move(folder / "copy", server.data)
    server.start()


def test_imported_batches_are_passed_over(system, bo):
    def load(conversation, name, count):
        old = [{"client_id": f"{name}{n}", "text": "old", "created_at": "2021-03-04T05:06:07Z"} for n in range(count)]
        system.import_messages(conversation, messages=old)

    system.create_conversation(kind="channel", id="news", members=["bo"])
    system.create_conversation(kind="channel", id="late", members=["ann"])
    with bo.listening():
        eventually(lambda: bo.resets)
        # The run ends on a batch, so the stored position must lie past it.
        load("news", "a", 2)
        eventually(lambda: bo.seqs("news"))

    load("news", "b", 450)
    for conversation in ("news", "late", "chat"):
        load(conversation, "c", 2)
    system.add_members("late", users=["bo"], first_seq=1)
    system.update_conversation("chat", kind="channel")
    for conversation in ("news", "late", "chat"):
        load(conversation, "d", 2)
        system.send_message(conversation, text="new")
    with bo.listening():
        eventually(lambda: bo.texts().count("new") == 3)
    assert bo.texts() == ["new"] * 3
    assert [bo.seqs(one) for one in ("news", "late", "chat")] == [[2, 5, 456, 459, 462], [5, 6, 9], [2, 5, 6, 9]]


def test_channels_are_followed_through_joins_removals_conversions_and_dissolutions(system, bo):
    for channel in ("long", "back", "left", "gone"):
        system.create_conversation(kind="channel", id=channel, members=["bo"])
    for channel in ("early", "late"):
        system.create_conversation(kind="channel", id=channel, members=["ann"])
        system.send_message(channel, text="before bo")
    with bo.listening():
        eventually(lambda: bo.resets)
        system.add_members("early", users=["bo"])
        eventually(lambda: bo.seqs("early"))

    # More than a page of a log, and of the timeline, with a join in the timeline's second page.
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda target: system.send_message(target, text="away"), ["long", "chat"] * 210))
    system.add_members("late", users=["bo"])
    system.update_conversation("chat", kind="channel")
    system.create_conversation(kind="channel", id="new", members=["bo"])
    for channel in ("back", "left"):
        system.send_message(channel, text="before leaving")
        system.remove_member(channel, "bo")
    system.send_message("back", text="while bo is out")
    system.add_members("back", users=["bo"])
    system.dissolve_conversation("gone")
    followed = ["long", "back", "early", "late", "chat", "new"]
    for channel in followed:
        system.send_message(channel, text="away")

    with bo.listening(poll_seconds=60, channel_poll_seconds=0.05):
        eventually(lambda: bo.seqs("new") == [1, 2])
        for channel in followed:
            system.send_message(channel, text="live")
        eventually(lambda: bo.texts().count("live") == len(followed))
    assert {channel: bo.seqs(channel) for channel in [*followed, "left", "gone"]} == {
        "long": list(range(2, 214)),
        "back": [2, 3, 5, 6, 7],
        "early": [3, 4, 5],
        "late": [3, 4, 5],
        "chat": list(range(2, 215)),
        "new": [1, 2, 3],
        "left": [3],
        "gone": [None],
    }
    assert bo.resets == 1


def test_the_end_of_a_channel_that_was_a_group_is_handled_once(system, bo):
    system.create_conversation(kind="group", id="other", members=["bo"])
    with bo.listening():
        eventually(lambda: bo.resets)
        system.update_conversation("other", kind="channel")
        eventually(lambda: bo.events)
        system.dissolve_conversation("other")
        system.send_message("chat", text="last")
        bo.hears("last")
    assert [event["type"] for event in bo.events] == [
        "conversation.updated",
        "conversation.dissolved",
        "message.created",
    ]


def test_an_event_whose_handler_fails_comes_again_before_any_later_one(system, bo, caplog):
    bo.start()
    for text in ("one", "two"):
        system.send_message("chat", text=text)

    def fail(event):
        bo.events.append(event)
        raise KeyError("a bug")

    with bo.listening(fail):
        eventually(lambda: len(bo.events) >= 2)
    assert set(bo.texts()) == {"one"} and "a bug" in caplog.text

    texts = []
    with bo.listening(lambda event: (texts.append(event["data"]["message"]["text"]), event.clear())):
        eventually(lambda: len(texts) == 2)
    assert (texts, bo.resets) == (["one", "two"], 1)


@pytest.mark.parametrize("kind", ["group", "channel"])
def test_lost_commits_cause_a_reset_however_the_log_grows_afterwards(server, system, bo, tmp_path, kind):
    system.create_conversation(kind=kind, id="news", members=["bo"])
    bo.start()
    with commits_lost(server, tmp_path), bo.listening():
        system.send_message("news", text="lost")
        bo.hears("lost")
    assert bo.resets == 1
    if kind == "group":
        system.send_message("news", text="in its place")

    def fail_to_reload():
        bo.on_reset()
        raise OSError("cannot reload")

    with bo.listening(on_reset=fail_to_reload):
        eventually(lambda: bo.resets > 1)
    system.send_message("news", text="before the reload")
    bo.resets = 0
    with bo.listening():
        eventually(lambda: bo.resets)
        system.send_message("news", text="after the reload")
        bo.hears("after the reload")
    assert (bo.texts(), bo.resets) == (["lost", "after the reload"], 1)


def test_a_new_epoch_resets_a_running_listener(server, system, bo):
    with bo.listening():
        eventually(lambda: bo.resets)
        server.kill()
        server.run("renew-epoch")
        server.start()
        eventually(lambda: bo.resets == 2)
        system.send_message("chat", text="after")
        bo.hears("after")


def test_what_cannot_be_waited_out_is_raised_and_keeps_the_position(system, bo):
    bo.start()
    saved = bo.storage.load()
    system.send_message("chat", text="waiting")

    async def never_run(event):
        pass

    with pytest.raises(TypeError, match="never_run is an async function"):
        bo.listener(never_run).run()
    with pytest.raises(ValueError, match="position of 'bo', not of 'ann'"):
        Listener(system.as_user("ann"), print, storage=bo.storage).run()
    with pytest.raises(TidingsError):
        Listener(system, print, storage=None).run()
    bo.storage.path.with_name("bo.json.new").mkdir()
    with pytest.raises(OSError):
        bo.listener().run()
    assert bo.storage.load() == saved

    bo.storage.path.with_name("bo.json.new").rmdir()
    for damaged in ("", saved[:-9], "[]", json.dumps(json.loads(saved) | {"after": None})):
        bo.storage.save(damaged)
        with pytest.raises(ValueError, match="bo.json.* does not hold a position"):
            bo.listener().run()
        assert bo.storage.load() == damaged


def test_an_asyncio_listener_without_storage_starts_at_the_present_and_can_be_cancelled(server, system, bo):
    system.send_message("chat", text="earlier")

    async def main():
        events = asyncio.Queue()
        async with AsyncClient(server.url, server.admin_key) as client, asyncio.timeout(PATIENCE_SECONDS):
            send = partial(client.send_message, "chat", text="now")
            listener = AsyncListener(client.as_user("bo"), events.put, storage=None, on_reset=send, poll_seconds=60)
            running = asyncio.create_task(listener.run())
            assert (await events.get())["data"]["message"]["text"] == "now"
            running.cancel()
            await asyncio.wait([running])
            assert running.cancelled()

    asyncio.run(main())


def test_an_event_of_no_conversation_is_handed_over_and_passed(system, bo):
    system.create_conversation(kind="channel", id="news", members=["bo"])
    bo.start()
    system.as_user("ann").add_contact("bo")
    with bo.listening():
        eventually(lambda: bo.events)
    system.send_message("news", text="after")
    with bo.listening():
        bo.hears("after")
    assert [event["type"] for event in bo.events] == ["contact.updated", "message.created"]
    assert bo.events[0]["data"] == {"user": "ann", "state": "incoming"}
    assert "conversation_id" not in bo.events[0]

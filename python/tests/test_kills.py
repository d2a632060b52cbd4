import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import pytest

from server import Server
from tidings import Client, sign_token
from waiting import PATIENCE_SECONDS, eventually

CONVERSATIONS = ("group", "channel")
TEXTS = [str(number) for number in range(40)]


@pytest.mark.parametrize("kind", ["blocking", "asyncio"])
def test_a_bot_answers_each_message_once_through_kills_of_itself_and_the_server(kind, tmp_path):
    output = tmp_path / "output"

    @contextmanager
    def bot():
        script = Path(__file__).with_name("echo_bot.py")
        command = [sys.executable, script, kind, server.url, sign_token(server.jwt_secret, "bot")]
        with output.open("a") as file, subprocess.Popen(command, cwd=tmp_path, stdout=file) as process:
            try:
                yield process
            finally:
                process.kill()

    def ask(texts):
        for text in texts:
            for conversation in CONVERSATIONS:
                system.send_message(conversation, sender="ann", text=text)

    def handled(conversation):
        return [line.split()[1] for line in output.read_text().splitlines() if line.startswith(conversation)]

    with Server(LIMITS__RATE="false") as server, Client(server.url, server.admin_key, retries=7) as system:
        for conversation in CONVERSATIONS:
            system.create_conversation(kind=conversation, id=conversation, members=["ann", "bot"])
        with bot() as first:
            eventually((tmp_path / "position.json").exists)
            ask(TEXTS[:10])
            assert first.wait(PATIENCE_SECONDS) == -signal.SIGKILL
        with ThreadPoolExecutor() as threads:
            with bot():
                eventually(lambda: "9" in handled("channel"))
                asking = threads.submit(ask, TEXTS[10:])
                eventually(lambda: "12" in handled("group"))
                server.kill()
                server.start()
                eventually(lambda: "20" in handled("group"))
            asking.result()
        with bot():
            eventually(lambda: all(TEXTS[-1] in handled(conversation) for conversation in CONVERSATIONS))

        for conversation in CONVERSATIONS:
            messages = system.list_messages(conversation, limit=200)["items"]
            for sender in ("ann", "bot"):
                assert [message["text"] for message in messages if message["sender"] == sender] == TEXTS
            assert [text for text, _ in groupby(handled(conversation))] == TEXTS
    # Each of the bot's two deaths repeats at most the event in hand, and the server's repeats none.
    assert handled("group").count("3") == 2
    assert sum(len(handled(conversation)) - len(TEXTS) for conversation in CONVERSATIONS) <= 2

"""Runs the examples in docs/python.md as they are written, apart from their ports."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from receiver import new_secret, settings_for
from server import ROOT, Server, free_port
from tidings import Client, TidingsError
from waiting import PATIENCE_SECONDS, eventually

GUIDE = (ROOT / "docs/python.md").read_text()
EXAMPLES = {code.split()[1]: code for code in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)}
SERVICES = ["hooks.py", "bot.py"]


@contextmanager
def background(folder, name, *arguments, **variables):
    """Yields a function that returns what the program has printed."""
    output = folder / f"{name}.out"
    with output.open("w") as file:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=os.environ | variables, stdout=file)
    try:
        yield output.read_text
    finally:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_examples_do_what_they_say(tmp_path):
    port, secret = free_port(), new_secret()
    with Server(**settings_for(f"http://127.0.0.1:{port}", secret)) as server:
        (tmp_path / "data").mkdir()
        (tmp_path / "data/admin_key").write_text(server.admin_key + "\n")
        (tmp_path / "data/jwt_secret").write_text(server.jwt_secret + "\n")
        for name, code in EXAMPLES.items():
            (tmp_path / name).write_text(code.replace("http://127.0.0.1:8080", server.url))
        flask = ["-m", "flask", "--app", "hooks", "run", "--port", str(port)]
        with (
            background(tmp_path, "hooks", *flask, HOOK_SECRET=secret) as hooks,
            Client(server.url, server.admin_key) as system,
        ):
            eventually(lambda: is_listening(port))
            system.create_conversation(kind="group", id="team", name="Team", owner="ann", members=["bo"])
            ann = system.as_user("ann")
            ann.send_message("team", text="Lunch at noon?", client_id="k1")

            for name in EXAMPLES.keys() - SERVICES:
                printed = subprocess.check_output([sys.executable, name], cwd=tmp_path, timeout=PATIENCE_SECONDS)
                assert printed.decode().splitlines() == re.findall(r"print\(.*\)  # (.*)", EXAMPLES[name])

            eventually(lambda: "push to bo" in hooks())
            assert ann.send_message("team", text="Call 02079460123")["text"] == "Call [removed]"
            with pytest.raises(TidingsError, match=r"forbidden \(refused\): No gambling, please."):
                ann.send_message("team", text="To the casino")
            assert httpx.post(f"http://127.0.0.1:{port}/events", json={"items": []}).status_code == 401

            with background(tmp_path, "bot", "bot.py") as bot:
                eventually(lambda: "listening" in bot())
                ping = ann.send_message("team", text="/ping")["seq"]
                [pong] = eventually(lambda: ann.list_messages("team", after=ping)["items"])
                assert (pong["sender"], pong["text"], pong["reply_to"]) == ("bo", "pong", ping)


def test_the_installed_types_accept_the_examples_and_catch_mistakes(tmp_path):
    mistakes = [
        'Client("").send_message("team", txet="Hello")',
        'Client("").get_message("team", 2)["seq"].upper()',
        'Client("").create_conversation(kind="room")',
        'AsyncClient("").get_me()["id"]',
        'if event["type"] == "reaction.added": event["data"]["message"]',
    ]
    head = ["from tidings import AsyncClient, Client, types", "event: types.Event"]
    for name, code in (EXAMPLES | {"mistakes.py": "\n".join(head + mistakes)}).items():
        (tmp_path / name).write_text(code)
    command = [os.environ["MYPY"], "--strict", "--python-executable", sys.executable, *EXAMPLES, "mistakes.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120).stdout
    faulted = set(re.findall(r"^(\S+):(\d+): error", report, re.MULTILINE))
    assert faulted == {("mistakes.py", str(len(head) + line + 1)) for line in range(len(mistakes))}, report

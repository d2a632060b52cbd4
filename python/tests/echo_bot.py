"""Replies to each of Ann's messages and prints it. Its first run is killed between a reply and saving its position."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from tidings import AsyncClient, AsyncListener, Client, FileStorage, Listener

kind, url, token = sys.argv[1:]
is_first_run = not Path("position.json").exists()
options = dict(storage=FileStorage("position.json"), channel_poll_seconds=0.05)


def is_question(event):
    return event["type"] == "message.created" and event["actor"] == "ann"


def reply(client, event):
    return client.send_message(event["conversation_id"], text=event["data"]["message"]["text"], client_id=event["id"])


def record(answer):
    print(f"{answer['conversation_id']} {answer['text']}\n", end="", flush=True)
    if is_first_run and (answer["conversation_id"], answer["text"]) == ("group", "3"):
        os.kill(os.getpid(), signal.SIGKILL)


async def with_asyncio():
    client = AsyncClient(url, token)

    async def on_event(event):
        if is_question(event):
            record(await reply(client, event))

    await AsyncListener(client, on_event, **options).run()


if kind == "asyncio":
    asyncio.run(with_asyncio())
else:
    client = Client(url, token)
    Listener(client, lambda event: is_question(event) and record(reply(client, event)), **options).run()

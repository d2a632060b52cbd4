"""A small HTTP driver for the benchmarks that run under `scripts/bench PROFILE -- COMMAND`."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

SAMPLES = 1000
Request = tuple[str, str, Any]


class Connection:
    """Just enough HTTP/1.1, since the driver shares its cores with the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def open(cls) -> "Connection":
        url = urlsplit(os.environ["BENCH_URL"])
        return cls(*await asyncio.open_connection(url.hostname, url.port))

    async def call(self, token: str, method: str, path: str, body: Any = None) -> bytes:
        return await self.call_path(token, method, f"/v1{path}", body)

    async def call_path(self, token: str, method: str, path: str, body: Any = None) -> bytes:
        payload = "" if body is None else json.dumps(body)
        self.writer.write(
            f"{method} {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(payload)}\r\n\r\n{payload}".encode()
        )
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
        answer = await self.reader.readexactly(int(length or 0))
        if head[9:10] != b"2":
            sys.exit(f"{method} {path}: {answer.decode()}")
        return answer

    async def milliseconds(self, token: str, request: Request) -> float:
        began = time.perf_counter()
        await self.call(token, *request)
        return (time.perf_counter() - began) * 1000


async def run_all(token: str, requests: Iterator[Request], width: int) -> None:
    async def drain() -> None:
        connection = await Connection.open()
        for request in requests:
            await connection.call(token, *request)
        connection.writer.close()

    await asyncio.gather(*(drain() for _ in range(width)))


def report(name: str, times: list[float]) -> None:
    times.sort()
    print(f"{name}: p50 {times[len(times) // 2]:.1f} ms, p99 {times[len(times) * 99 // 100]:.1f} ms", flush=True)


async def measure(name: str, token: str, path: Callable[[], str]) -> None:
    connection = await Connection.open()
    times = [await connection.milliseconds(token, ("GET", path(), None)) for _ in range(SAMPLES + 20)]
    report(name, times[20:])
    connection.writer.close()


async def token_of(admin: str, user: str) -> str:
    connection = await Connection.open()
    return str(json.loads(await connection.call(admin, "POST", f"/users/{user}/tokens", {}))["token"])

"""The `greedy` scenario of `stress`: what one client's worst behaviour costs other users, under the default limits.

Run as a program, this is that client. It takes its job on standard input, and prints what it was answered.
"""

import asyncio
import json
import math
import os
import random
import re
import resource
import shlex
import socket
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import accumulate, repeat
from pathlib import Path
from subprocess import PIPE
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import quote, urlsplit

SCALE = float(os.environ.get("GREEDY_SCALE", "1"))
SECONDS = float(os.environ.get("GREEDY_SECONDS", "10"))
HOST = "127.0.0.1"
MEBIBYTE = 1 << 20
MOST_RATIO, MOST_MEBIBYTES = 3, 512
# The other users make this many sends a second in all, and as many reads: 2.5 of each for a user.
LIGHT_USERS, LIGHT_RATE, LIGHT_PAGE = 40, 100, 20
LIGHT_TEXT = "See you at the station at half past six"
READY_RATE, READY_SECONDS = 10, 1
ANSWER_SECONDS = 5
BROKEN = (OSError, EOFError)


def scaled(count: int) -> int:
    return max(1, round(count * SCALE))


def request(method: str, path: str, token: str = "", body: Any = None) -> bytes:
    """A body that is not bytes goes as JSON."""
    lines = [f"{method} {path} HTTP/1.1", f"Host: {HOST}"]
    if token:
        lines.append(f"Authorization: Bearer {token}")
    content = b""
    if body is not None:
        raw = isinstance(body, bytes)
        content = body if raw else json.dumps(body).encode()
        lines += [f"Content-Type: application/{'octet-stream' if raw else 'json'}", f"Content-Length: {len(content)}"]
    return "\r\n".join([*lines, "", ""]).encode() + content


class Http:
    """Keeps connections alive, and opens another when all are busy."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: deque[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = deque()

    async def ask(self, message: bytes) -> tuple[int, bytes]:
        while self.idle and (self.idle[0][0].at_eof() or self.idle[0][1].is_closing()):
            self.idle.popleft()[1].close()
        reader, writer = self.idle.popleft() if self.idle else await asyncio.open_connection(HOST, self.port)
        try:
            writer.write(message)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = re.search(rb"\ncontent-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1])) if length else b""
            if b"\ntransfer-encoding: chunked" in head:
                while size := int(await reader.readuntil(b"\r\n"), 16):
                    body += (await reader.readexactly(size + 2))[:-2]
                await reader.readexactly(2)
        except BaseException:
            writer.transport.abort()
            raise
        if b"\nconnection: close" in head:
            writer.close()
        else:
            self.idle.append((reader, writer))
        return int(head[9:12]), body

    async def outcome(self, message: bytes, seconds: float) -> str:
        """The status, or what came instead."""
        try:
            async with asyncio.timeout(seconds):
                return str((await self.ask(message))[0])
        except TimeoutError:
            return "unanswered"
        except BROKEN:
            return "dropped"

    async def admin(self, method: str, path: str, body: Any = None) -> Any:
        for _ in range(30):
            async with asyncio.timeout(120):
                status, answer = await self.ask(request(method, path, os.environ["TIDINGS_ADMIN_KEY"], body))
            if status < 300:
                return json.loads(answer)
            if status not in [429, 503]:
                break
            await asyncio.sleep(1)
        raise RuntimeError(f"{method} {path} answered {status}: {answer[:300]!r}")

    async def token(self, user: str) -> str:
        return str((await self.admin("POST", f"/v1/users/{user}/tokens", {}))["token"])

    async def group(self, name: str, owner: str, *members: str) -> str:
        """Gives its path."""
        await self.admin("POST", "/v1/conversations", {"kind": "group", "id": name, "owner": owner, "members": members})
        return f"/v1/conversations/{name}"

    def close(self) -> None:
        while self.idle:
            self.idle.pop()[1].close()


async def paced(rate: float, seconds: float, act: Callable[[int], Awaitable[None]]) -> None:
    """Starts each act when it is due, whatever became of earlier ones."""
    started, acts = time.monotonic(), []
    for index in range(round(rate * seconds)):
        await asyncio.sleep(started + index / rate - time.monotonic())
        acts.append(asyncio.ensure_future(act(index)))
    await asyncio.gather(*acts)


# The greedy client.

UPGRADE = request("GET", "/v1/ws")[:-2] + (
    b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)
# Both have a mask of zeros.
PINGS = (b"\x89\xfd" + bytes(4 + 125)) * 500
UNFINISHED = b"\x81\xff" + (250_000).to_bytes(8) + bytes(4) + b" " * 249_999
MOST_PING_BYTES, MOST_REPEATS, REPEAT_PAUSE = 2048 * MEBIBYTE, 10_000, 0.001


@dataclass
class Job:
    """What the client does: `count` of `act` at once, where `act` names a method of `Client`."""

    act: str
    count: int
    path: str = ""
    token: str = ""


def close_code(frames: bytes) -> int | None:
    at = 0
    while at + 4 <= len(frames):
        if frames[at] & 15 == 8:
            return int.from_bytes(frames[at + 2 : at + 4])
        wide = {126: 2, 127: 8}.get(frames[at + 1], 0)
        at += 2 + wide + (int.from_bytes(frames[at + 2 : at + 2 + wide]) if wide else frames[at + 1])
    return None


def fate(peer: socket.socket) -> str:
    """What had come on a connection that was never read."""
    received, state = b"", "dropped"
    try:
        while more := peer.recv(MEBIBYTE if received else 4096):
            received += more
            if received[9:12] != b"101" or len(received) > 16 * MEBIBYTE:
                state = "held"
                break
    except BlockingIOError:
        state = "held"
    except OSError:
        pass
    if not received:
        return "unanswered" if state == "held" else state
    if received[9:12] != b"101":
        return received[9:12].decode()
    code = close_code(received.partition(b"\r\n\r\n")[2])
    return f"close {code}" if code else f"101 and {state}"


class Client:
    def __init__(self, port: int, job: Job) -> None:
        self.port, self.job, self.http = port, job, Http(port)
        self.loop = asyncio.get_running_loop()
        # It outlasts the measurement, so that its leaving is no part of that.
        self.end = self.loop.time() + SECONDS + 0.5
        self.get = request("GET", job.path, job.token)
        self.connecting = asyncio.Semaphore(256)
        self.answers: Counter[str] = Counter()
        self.ping_bytes = 0

    async def unread(self, talk: Callable[[socket.socket], Awaitable[None]]) -> None:
        """One connection, until `talk` ends, the server refuses a write, or time is up. Only then is it read."""
        with socket.socket() as peer:
            peer.setblocking(False)
            connected = False
            with suppress(*BROKEN):
                async with asyncio.timeout_at(self.end):
                    async with self.connecting:
                        await self.loop.sock_connect(peer, (HOST, self.port))
                    connected = True
                    await talk(peer)
            self.answers[fate(peer) if connected else "not connected"] += 1

    async def hold(self, _: socket.socket) -> None:
        await self.loop.create_future()

    async def upgrade(self, peer: socket.socket) -> bool:
        """Only peeks at the answer, which `fate` reads."""
        await self.loop.sock_sendall(peer, UPGRADE)
        while True:
            with suppress(BlockingIOError):
                return peer.recv(12, socket.MSG_PEEK).endswith(b"101")
            await asyncio.sleep(0.05)

    async def keep_on(self, act: Callable[[], Awaitable[None]]) -> None:
        for _ in range(MOST_REPEATS):
            if self.loop.time() >= self.end:
                break
            await act()
            await asyncio.sleep(REPEAT_PAUSE)

    async def ask(self, message: bytes) -> None:
        outcome = await self.http.outcome(message, self.end - self.loop.time())
        self.answers[outcome] += 1

    async def flood_pings(self) -> None:
        async def talk(peer: socket.socket) -> None:
            if await self.upgrade(peer):
                while self.ping_bytes < MOST_PING_BYTES * SCALE:
                    await self.loop.sock_sendall(peer, PINGS)
                    self.ping_bytes += len(PINGS)
                    # A write that does not block gives the deadline no turn.
                    await asyncio.sleep(0)
                await self.hold(peer)

        await self.keep_on(lambda: self.unread(talk))

    async def leave_unfinished(self) -> None:
        async def talk(peer: socket.socket) -> None:
            if await self.upgrade(peer):
                await self.loop.sock_sendall(peer, UNFINISHED)
                await self.hold(peer)

        await self.unread(talk)

    async def get_unread(self) -> None:
        async def talk(peer: socket.socket) -> None:
            await self.loop.sock_sendall(peer, self.get)
            await self.hold(peer)

        await self.unread(talk)

    async def get_once(self) -> None:
        await self.ask(self.get)

    async def get_in_loop(self) -> None:
        await self.keep_on(self.get_once)

    async def rename(self) -> None:
        path, token = self.job.path, self.job.token
        await paced(20, SECONDS, lambda index: self.ask(request("PATCH", path, token, {"name": f"name {index}"})))

    async def say_nothing(self) -> None:
        await self.unread(self.hold)


async def be_greedy() -> None:
    os.nice(10)
    port, job = json.loads(sys.stdin.readline())
    client = Client(port, Job(**job))
    print("started", flush=True)
    await asyncio.gather(*(getattr(client, client.job.act)() for _ in range(client.job.count)))
    client.http.close()
    print(json.dumps(client.answers))


# The parts. Each makes what its client needs, and gives the client's job.

COMMON_WORDS = """the to and a of i you it in is that for we on have this be with not are at so can was do if will just
but my me what all they there up out about no like get time one know see think need here some should let how our or then
today tomorrow thanks meeting really right never under until every each early late order send done help"""
WORD_STARTS = "t t t th tr a a an o o i in s s st sh w w c ch b p h h f m d d r e e l n g u"
SYLLABLES = "a e i o er re on at en ed es or ti te al ar le ing ion ent ly ter ver com pro ness ble"


def sentences() -> Iterator[str]:
    """Real words at the head of a Zipf distribution, and a long tail with English's first letters and syllables."""
    chance = random.Random(1)
    starts, syllables = WORD_STARTS.split(), SYLLABLES.split()
    tail = (chance.choice(starts) + "".join(chance.choices(syllables, k=chance.randint(1, 3))) for _ in range(40_000))
    words = list(dict.fromkeys([*COMMON_WORDS.split(), *tail]))
    weights = list(accumulate(1 / (rank + 3) for rank in range(len(words))))
    while True:
        yield " ".join(chance.choices(words, cum_weights=weights, k=chance.randint(4, 24)))


async def post(http: Http, paths: list[str], sender: str, count: int, texts: Iterator[str]) -> None:
    """Deals so many messages out among the conversations."""
    numbers = iter(range(count))

    async def work() -> None:
        for number in numbers:
            message = {"sender": sender, "text": next(texts), "client_id": str(number)}
            await http.admin("POST", f"{paths[number % len(paths)]}/messages", message)

    await asyncio.gather(*(work() for _ in range(min(count, 128))))


async def jobs_done(http: Http) -> None:
    """Indexing is one of the jobs."""
    for _ in range(3600):
        outbox = (await http.admin("GET", "/admin/v1/status")).get("outbox")
        if outbox is not None and not any(backlog["pending"] for backlog in outbox.values()):
            return
        await asyncio.sleep(0.5)
    raise RuntimeError("the outbox was not worked off in half an hour")


async def fill_archive(http: Http) -> None:
    """Once, for both searches."""
    count, started = scaled(336_000), time.monotonic()
    paths = [await http.group(f"archive-{number}", "archivist", "author") for number in range(100)]
    await post(http, paths, "author", count, sentences())
    await jobs_done(http)
    print(f"({count:,} messages were sent and indexed in {time.monotonic() - started:.0f} s)", flush=True)


async def pings(_: Http) -> Job:
    return Job("flood_pings", 1)


async def frames(_: Http) -> Job:
    return Job("leave_unfinished", scaled(900))


async def pages(http: Http) -> Job:
    path = await http.group("pages", "pager")
    await post(http, [path], "pager", 200, (f"{text} ".ljust(16_000, ".") for text in sentences()))
    return Job("get_unread", scaled(300), f"{path}/messages?limit=200", await http.token("pager"))


async def renames(http: Http) -> Job:
    path = await http.group("renames", "renamer", *(f"member-{number}" for number in range(min(999, scaled(999)))))
    return Job("rename", 1, path, await http.token("renamer"))


async def downloads(http: Http) -> Job:
    path, token = await http.group("downloads", "downloader"), await http.token("downloader")
    # Larger than the kernel's buffers, so that no download ends.
    status, file = await http.ask(request("POST", f"{path}/files?name=large", token, bytes(32 * MEBIBYTE)))
    if status != 201:
        raise RuntimeError(f"the upload answered {status}: {file[:300]!r}")
    url = urlsplit(json.loads(file)["url"])
    return Job("get_unread", scaled(1000), url._replace(scheme="", netloc="").geturl())


async def silent(_: Http) -> Job:
    return Job("say_nothing", min(scaled(16_450), resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 200))


async def prefix(http: Http) -> Job:
    return Job("get_in_loop", 8, "/v1/search?q=t", await http.token("archivist"))


async def letters(http: Http) -> Job:
    return Job("get_once", 8, f"/v1/search?q={quote('e t a o i n s h r d l u')}", await http.token("outsider"))


# The searches are last, so that the others do not depend on whether the archive is there.
PARTS = {part.__name__: part for part in [pings, frames, pages, renames, downloads, silent, prefix, letters]}
SEARCHES = ["prefix", "letters"]


# The measurement.


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def peak_mebibytes(self) -> float:
        """Infinite if it has died."""
        if self.process.poll() is not None:
            return math.inf
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def busy_seconds(self) -> float:
        """The processor time that it and MySQL have used."""
        ticks = 0
        for process in filter(None, [self.process.pid, os.environ.get("TEST_MYSQL_PID")]):
            with suppress(FileNotFoundError):
                ticks += sum(map(int, Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]))
        return ticks / os.sysconf("SC_CLK_TCK")

    async def settle(self) -> float:
        """Waits until they use under a fifth of a core, for two minutes at most, and tells how long that took."""
        for halves in range(240):
            before = self.busy_seconds()
            await asyncio.sleep(0.5)
            if self.busy_seconds() - before < 0.1:
                return halves / 2
        return 120


@contextmanager
def fresh_server() -> Iterator[Server]:
    """On the database that `scripts/bench` made, with the settings that it turns off back at their defaults."""
    turned_off = ["TIDINGS_LIMITS__RATE", "TIDINGS_SEARCH__ENABLED"]
    settings = {name: value for name, value in os.environ.items() if name not in turned_off}
    command = [shlex.split(os.environ["BENCH"])[0], "serve", "--listen", f"{HOST}:0"]
    with NamedTemporaryFile() as banner, subprocess.Popen(command, env=settings, stdout=banner) as process:
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(r"http://[\d.]+:(\d+)\D", Path(banner.name).read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the server did not start")
                time.sleep(0.05)
            yield Server(process, int(address[1]))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


@dataclass
class Traffic:
    """A request that failed is among the times too, with however long that took."""

    milliseconds: dict[str, list[float]] = field(default_factory=lambda: {"send": [], "read": []})
    failed: Counter[str] = field(default_factory=Counter)
    checks: int = 0
    unready: int = 0

    def percentile(self, kind: str, share: float) -> float:
        times = sorted(self.milliseconds[kind])
        return times[math.ceil(share * len(times)) - 1]

    def times(self, kind: str) -> str:
        return f"{self.percentile(kind, 0.5):.1f} / {self.percentile(kind, 0.99):.1f}"


async def light_users(http: Http) -> list[tuple[str, str]]:
    """Each one's messages and token. The page that they read is full from the start, so that it does not grow."""
    users = []
    for number in range(LIGHT_USERS):
        name = f"light-{number}"
        path = await http.group(name, name, f"friend-{number}")
        await post(http, [path], name, LIGHT_PAGE, repeat(LIGHT_TEXT))
        users.append((f"{path}/messages", await http.token(name)))
    return users


async def light_traffic(http: Http, users: list[tuple[str, str]], seconds: float) -> Traffic:
    traffic = Traffic()

    async def use(index: int) -> None:
        path, token = users[index // 2 % len(users)]
        if index % 2:
            kind, message = "read", request("GET", f"{path}?limit={LIGHT_PAGE}", token)
        else:
            kind, message = "send", request("POST", path, token, {"text": LIGHT_TEXT, "client_id": os.urandom(8).hex()})
        started = time.perf_counter()
        outcome = await http.outcome(message, ANSWER_SECONDS)
        traffic.milliseconds[kind].append(1000 * (time.perf_counter() - started))
        if outcome not in ["200", "201"]:
            traffic.failed[outcome] += 1

    async def check(_: int) -> None:
        with closing(Http(http.port)) as newcomer:
            outcome = await newcomer.outcome(request("GET", "/readyz"), READY_SECONDS)
        traffic.checks += 1
        traffic.unready += outcome != "200"

    await asyncio.gather(paced(2 * LIGHT_RATE, seconds, use), paced(READY_RATE, seconds, check))
    return traffic


def counts(outcomes: Counter[str]) -> str:
    return ", ".join(f"{outcome}: {count:,}" for outcome, count in outcomes.most_common())


async def measure(name: str, server: Server, users: list[tuple[str, str]], job: Job) -> None:
    with closing(Http(server.port)) as http:
        await light_traffic(http, users, 1)
        alone = await light_traffic(http, users, SECONDS)
        peak_alone = server.peak_mebibytes()
        client = await asyncio.create_subprocess_exec(sys.executable, __file__, stdin=PIPE, stdout=PIPE)
        try:
            assert client.stdin and client.stdout
            client.stdin.write(json.dumps([server.port, asdict(job)]).encode() + b"\n")
            await client.stdout.readline()
            beside = await light_traffic(http, users, SECONDS)
            answers = Counter(json.loads((await asyncio.wait_for(client.communicate(), 60))[0]))
        finally:
            if client.returncode is None:
                client.kill()
    busy, peak = await server.settle(), server.peak_mebibytes()
    ratios = {kind: beside.percentile(kind, 0.99) / alone.percentile(kind, 0.99) for kind in alone.milliseconds}
    targets = {
        "p99": max(ratios.values()) <= MOST_RATIO,
        # A quick refusal must not pass for a good time.
        "failures": not beside.failed,
        "/readyz": not beside.unready,
        "memory" if peak < math.inf else "the server died": peak < MOST_MEBIBYTES,
    }
    missed = ", ".join(target for target, met in targets.items() if not met)
    print(
        f"{name}: {f'MISSED ({missed})' if missed else 'ok'}",
        *(f"{kind} {alone.times(kind)} -> {beside.times(kind)} ({ratio:.1f}x)" for kind, ratio in ratios.items()),
        f"failed {alone.failed.total()} -> {beside.failed.total()} of {sum(map(len, beside.milliseconds.values())):,}"
        + (f" ({counts(beside.failed)})" if beside.failed else ""),
        f"/readyz failed {alone.unready} -> {beside.unready} of {beside.checks}",
        f"peak {peak_alone:,.0f} -> {peak:,.0f} MiB",
        f"busy {busy:.1f} s more",
        f"its answers {counts(answers)}",
        sep="; ",
        flush=True,
    )


async def run(names: list[str]) -> None:
    """Under `REPLICAS=0 scripts/bench PROFILE --`, which gives a database and starts no server."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(
        "Other users alone -> beside the greedy client. Times are p50 / p99 in ms, with the ratio of p99.", flush=True
    )
    users: list[tuple[str, str]] = []
    filled = False
    for name in (name for name in PARTS if name in names):
        with fresh_server() as server, closing(Http(server.port)) as http:
            users = users or await light_users(http)
            if name in SEARCHES and not filled:
                await fill_archive(http)
                filled = True
            job = await PARTS[name](http)
            await jobs_done(http)
            await server.settle()
        # Another process, whose peak of memory owes nothing to the preparation or to an earlier part.
        with fresh_server() as server:
            await measure(name, server, users, job)


if __name__ == "__main__":
    asyncio.run(be_greedy())

"""A throwaway server: the real binary, on SQLite in a folder of its own."""

import json
import os
import random
import secrets
import select
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / os.environ.get("TEST_BINARY", Path(os.environ.get("CARGO_TARGET_DIR", "target"), "debug/tidings"))
START_SECONDS = 60


def free_port() -> int:
    """A port below the ephemeral range, so that no connection takes it while its server restarts."""
    for port in random.sample(range(20_000, 30_000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue
    raise OSError("found no free port")


class Server:
    def __init__(self, **settings: str) -> None:
        """`settings` are variables without their `TIDINGS_`."""
        if not BINARY.exists():
            raise SystemExit(f"{BINARY} does not exist. Run `cargo build`, or name the binary in TEST_BINARY.")
        self.admin_key = secrets.token_hex(24)
        self.jwt_secret = secrets.token_hex(24)
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        own = {"LISTEN": address, "ADMIN_KEY": self.admin_key, "JWT_SECRET": self.jwt_secret, "LOG__LEVEL": "error"}
        self._environment = {f"TIDINGS_{name}": value for name, value in (own | settings).items()}
        self._folder = tempfile.TemporaryDirectory(prefix="tidings-python-")
        self.data = Path(self._folder.name, "data")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def start(self) -> None:
        self._process = subprocess.Popen(
            [BINARY, "serve"], cwd=self._folder.name, env=self._environment, stdout=subprocess.PIPE
        )
        banner = self._process.stdout
        if not (banner and select.select([banner], [], [], START_SECONDS)[0] and banner.readline()):
            self.kill()
            raise RuntimeError("the server did not start")

    def kill(self) -> None:
        with self._process:
            self._process.kill()

    def run(self, *arguments: str) -> str:
        """Runs another command of the binary with the same settings, and returns what it prints."""
        command = [str(BINARY), *arguments]
        return subprocess.check_output(command, cwd=self._folder.name, env=self._environment, text=True, timeout=60)

    def document(self) -> Any:
        with urlopen(f"{self.url}/openapi.json", timeout=60) as response:
            return json.load(response)

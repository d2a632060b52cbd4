"""A backend for tests, to which a server sends webhooks and before-write checks."""

import base64
import json
import secrets
import threading
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


class Receiver:
    def __init__(self, answer: Callable[[str, bytes, Message], object]) -> None:
        """`answer` gets each request's path (`/events` or `/check`), body and headers, and returns JSON to send."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                reply = json.dumps(answer(self.path, body, self.headers)).encode()
                self.send_response(200)
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.secret = new_secret()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.settings = settings_for(f"http://127.0.0.1:{self._http.server_port}", self.secret)

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def settings_for(url: str, secret: str) -> dict[str, str]:
    """What makes a server call the backend at this address."""
    return {
        "WEBHOOKS": json.dumps([{"name": "backend", "url": f"{url}/events", "secret": secret}]),
        "WEBHOOK_DELIVERY__NOTIFY_SECONDS": "0.1",
        "BEFORE_WRITE__URL": f"{url}/check",
        "BEFORE_WRITE__SECRET": secret,
    }

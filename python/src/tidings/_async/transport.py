"""Sends requests, with a token, a time limit and retries."""

import copy
import json
import math
from collections.abc import AsyncGenerator, Callable
from typing import Any, Self

import httpx

from .._errors import TidingsError, no_answer, refusal
from .._request import PAUSE_SECONDS_MAX, Request, pause_seconds, segment
from .runtime import Outcome, closing, resolve, sleep


class AsyncTransport:
    def __init__(
        self,
        url: str,
        token: str | Callable[[], Outcome[str]] | None = None,
        *,
        timeout_seconds: float = 15,
        retries: int = 3,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        """
        `token` is an API key, a user's token, or a function that is called for one before each request.
        `timeout_seconds` limits each wait for the network. `http` is a client of your own, which you must close.
        """
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, and is {url!r}")
        if not 0 < timeout_seconds < math.inf:
            raise ValueError(f"timeout_seconds must be finite and above 0, and is {timeout_seconds}")
        self._url = url.rstrip("/")
        self._token = token
        self._timeout_seconds = timeout_seconds
        self._retries = retries
        self._http = http or httpx.AsyncClient()
        self._owns_http = http is None
        self._acting_as: str | None = None

    def as_user(self, user: str) -> Self:
        """A client whose API key acts as this user. It shares this client's connections, and needs no closing."""
        view = copy.copy(self)
        view._acting_as = segment(user)
        view._owns_http = False
        return view

    async def close(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _json(self, request: Request) -> Any:
        _, body = await self._status_and_json(request)
        return body

    async def _status_and_json(self, request: Request) -> tuple[int, Any]:
        response = await self._send(request)
        try:
            return response.status_code, response.json()
        except ValueError as error:
            detail = f"{response.url.netloc.decode()} did not answer with JSON"
            raise TidingsError("network", detail, status=response.status_code) from error

    async def _text(self, request: Request) -> str:
        response = await self._send(request)
        return response.text

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        async with closing(await self._send(request, stream=True)) as response:
            try:
                async for chunk in response.aiter_bytes():
                    yield chunk
            except httpx.RequestError as error:
                raise no_answer(response.request, error) from error

    async def _json_lines(self, request: Request) -> AsyncGenerator[dict[str, Any], None]:
        # The line iterator of httpx also splits at U+2028 and the like, which a JSON string may contain.
        rest = b""
        async with closing(self._chunks(request)) as chunks:
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield json.loads(line)
        if rest:
            raise TidingsError("network", "the answer ended in the middle of a line")

    async def _send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        parameters, failures = request.parameters(), 0
        while True:
            try:
                return await self._send_once(request, parameters, stream)
            except TidingsError as error:
                failures += 1
                can_renew = self._can_renew(error) and request.can_be_resent
                is_worth_waiting = failures <= self._retries and error.retry_after <= PAUSE_SECONDS_MAX
                if not (is_worth_waiting and (can_renew or request.is_safe_to_repeat(error))):
                    error.client_id = request.client_id
                    raise
                await sleep(pause_seconds(failures, error))

    def _can_renew(self, error: TidingsError) -> bool:
        """A token can expire on the way, or during a long poll."""
        return error.code == "token_expired" and callable(self._token)

    async def _send_once(self, request: Request, parameters: dict[str, Any], stream: bool) -> httpx.Response:
        prepared = self._http.build_request(
            request.method,
            self._url + request.path,
            params=parameters,
            json=request.body,
            content=request.content,
            headers=await self._headers(request),
            timeout=httpx.Timeout(self._timeout_seconds, read=self._timeout_seconds + request.extra_seconds),
        )
        try:
            response = await self._http.send(prepared, stream=stream, follow_redirects=False)
            if response.is_success:
                return response
            async with closing(response):
                await response.aread()
        except httpx.RequestError as error:
            raise no_answer(prepared, error) from error
        raise refusal(response)

    async def _headers(self, request: Request) -> dict[str, str]:
        headers = {"content-type": request.content_type} if request.content_type else {}
        if self._token is None or not request.needs_token:
            return headers
        token = (await resolve(self._token()) if callable(self._token) else self._token).strip()
        # Otherwise the error of httpx would quote the token.
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("token must be printable ASCII, and not empty")
        headers["authorization"] = f"Bearer {token}"
        if self._acting_as is not None:
            headers["tidings-user"] = self._acting_as
        return headers

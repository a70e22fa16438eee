"""Post a request, and read its reply whether it comes as server-sent events, JSON lines or one body."""

import asyncio
import contextlib
import functools
import json
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2

from openprogram.core.network import proxy_for, setup_problem, trusted_certificates
from openprogram.models.endpoints import Endpoint
from openprogram.models.faults import Fault, fault_from, parsed
from openprogram.models.stalls import Deadline, stall_timeout

MAX_REPLY_BYTES = 100 * 2**20
_CONNECT_SECONDS = 30  # it includes the time that the loop spends on other requests, of which there may be thousands
_IDLE_SECONDS = 5  # httpx reuses no connection after that
_CLOSE_SECONDS = 0.2  # after the last event, for the end of the body, without which the connection cannot be reused
_idle: dict[tuple[object, ...], dict[httpx2.AsyncClient, asyncio.TimerHandle]] = defaultdict(dict)
_closing: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly


@dataclass(frozen=True)
class StallTimeouts:
    """Seconds to wait: for the reply to make `progress`, and through utter `silence` once it has begun."""

    progress: float
    silence: float


class Assembly(Protocol):
    """Puts a reply together. `finished` is true once the server has said that the reply is whole."""

    finished: bool

    def add(self, event: dict[str, Any]) -> bool:
        """Add an event, or a whole unstreamed body. True if the model produced something in it."""


@dataclass(frozen=True)
class Route:
    """Where requests go. With `json_lines`, each line of a reply is an event."""

    endpoint: Endpoint
    path: str
    headers: dict[str, str]
    timeouts: StallTimeouts
    json_lines: bool = False

    @functools.cached_property
    def url(self) -> httpx2.URL:
        parts = urlsplit(self.endpoint.url)
        return httpx2.URL(parts._replace(path=parts.path.rstrip("/") + self.path).geturl())

    @functools.cached_property
    def all_headers(self) -> httpx2.Headers:
        key = {"Authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}
        headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": "openprogram", **key})
        headers.update(self.headers)
        return headers

    async def post(self, body: dict[str, Any], assembly: Assembly) -> None:
        """Give the assembly one whole reply, or raise `Fault`."""
        # A file name that is not UTF-8 leaves lone surrogates in a str, which the services refuse.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        stall = self.endpoint.stall_seconds
        timeouts = StallTimeouts(stall, stall) if stall else self.timeouts
        try:
            async with self._client() as client, stall_timeout(self.endpoint.host, timeouts.progress) as deadline:
                request = httpx2.Request("POST", self.url, headers=self.all_headers, content=content)
                async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                    await self._read(response, assembly, timeouts, deadline)
        except (Fault, httpx2.HTTPError, OSError) as error:
            if assembly.finished:  # only the token counts can be missing
                return
            if isinstance(error, Fault):
                raise error from None
            if problem := setup_problem(error):
                raise Fault("setup", problem) from None
            raise Fault("transient", f"the connection failed: {str(error) or type(error).__name__}") from None

    async def _read(
        self, response: httpx2.Response, assembly: Assembly, timeouts: StallTimeouts, deadline: Deadline
    ) -> None:
        if not response.is_success:
            text = (await response.aread()).decode(errors="replace")
            raise fault_from(response.status_code, parsed(text) or response.reason_phrase, response.headers)
        clock = asyncio.get_running_loop().time
        reader = _Reader(self.json_lines)
        progressed = clock()
        begun = False
        async for chunk in response.aiter_bytes():
            for event in reader.feed(chunk):
                if _add(assembly, event):
                    begun = True
                    progressed = clock()
                    deadline.note_progress()
            if reader.done:
                deadline.note_progress()
                assembly.finished = True
                max_silence = _CLOSE_SECONDS
            elif begun:
                max_silence = timeouts.silence
            else:
                max_silence = timeouts.progress
            deadline.move_to(min(progressed + timeouts.progress, clock() + max_silence))
        for event in reader.close():
            _add(assembly, event)
        if not (assembly.finished or reader.done):
            raise Fault("transient", "the reply broke off")

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[httpx2.AsyncClient]:
        """A client for this request alone. A shared one would scan all its connections for every request."""
        loop = asyncio.get_running_loop()
        idle = _idle[loop, self.url.scheme, self.url.netloc]
        if idle:
            client, expiry = idle.popitem()
            expiry.cancel()
        else:
            client = httpx2.AsyncClient(**client_options(self.endpoint))
        try:
            yield client
        finally:
            idle[client] = loop.call_later(_IDLE_SECONDS, _expire, idle, client)


def _expire(idle: dict[httpx2.AsyncClient, asyncio.TimerHandle], client: httpx2.AsyncClient) -> None:
    del idle[client]
    task = asyncio.create_task(client.aclose())
    _closing.add(task)
    task.add_done_callback(_closing.discard)


def client_options(endpoint: Endpoint) -> dict[str, Any]:
    """For any HTTP client that talks to this endpoint. Only connecting has a timeout; `stall_timeout` does the rest."""
    is_plain = endpoint.url.startswith("http://")  # it is spared the 50 ms of loading the certificates
    return {
        "timeout": (_CONNECT_SECONDS, None, None, None),
        "proxy": proxy_for(endpoint.url),
        "trust_env": False,
        "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else trusted_certificates(),
    }


def _add(assembly: Assembly, event: dict[str, Any]) -> bool:
    try:
        return assembly.add(event)
    except (AttributeError, LookupError, TypeError, ValueError):
        assembly.finished = False
        raise Fault("transient", f"the reply is not in the protocol: {json.dumps(event)}") from None


class _Reader:
    """Bytes to events. Servers mislabel streams and plain bodies alike, so the first byte decides.

    A standard parser of server-sent events would skip the `error:` lines and bare JSON in which some servers report a
    failure, and half a reply would pass for a whole one.
    """

    def __init__(self, json_lines: bool) -> None:
        self.done = False
        self._is_one_body: bool | None = False if json_lines else None
        self._size = 0
        self._unread = bytearray()
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise Fault("request", f"the reply is longer than {MAX_REPLY_BYTES >> 20} MB")
        self._unread += chunk
        if self._is_one_body is None:
            start = chunk.lstrip(b"\xef\xbb\xbf \t\r\n")
            if start:
                self._is_one_body = start.startswith((b"{", b"[", b"<"))
        if not self._is_one_body and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                yield from self._line(line.decode(errors="replace").strip("\ufeff\r"))

    def close(self) -> Iterator[dict[str, Any]]:
        if self._is_one_body:
            yield _event(self._unread.decode("utf-8-sig", errors="replace"))
            self.done = True
        else:
            yield from self.feed(b"\n\n")

    def _line(self, line: str) -> Iterator[dict[str, Any]]:
        field, _, value = line.partition(":")
        if field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.strip()
        elif field == "error":
            raise fault_from(None, parsed(value), {})
        elif line.startswith(("{", "<")):
            yield _event(line)
        elif not line:
            name = self._name
            data = "\n".join(self._data).strip()
            self._name = ""
            self._data = []
            if name == "error":
                raise fault_from(None, parsed(data), {})
            if data == "[DONE]":
                self.done = True
            elif data and not self.done:
                yield _event(data)


def _event(text: str) -> dict[str, Any]:
    event = parsed(text)
    if not isinstance(event, dict):
        raise Fault("transient", f"the reply is not a JSON object: {text}")
    if event.get("error") or "error" in (event.get("object"), event.get("type")):
        raise fault_from(None, event, {})
    return event

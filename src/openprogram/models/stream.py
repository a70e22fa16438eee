"""Read a streamed reply, without waiting on a silent server or for a run that has ended."""

import itertools
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from openprogram.errors import Cancelled
from openprogram.models.base import Control
from openprogram.models.retry import Fault, fault_from

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 100 * 2**20
_KEEP_ALIVE, _DONE, _CLOSED = object(), object(), object()


@dataclass(frozen=True)
class StallTimeouts:
    """Seconds to wait: for the reply to make `progress`, and through utter `silence` once it has begun."""

    progress: float
    silence: float


class Listener(Protocol):
    """Puts a reply together. `finished` is true once the server has said why the reply ended."""

    finished: bool

    def take(self, event: dict[str, Any]) -> bool:
        """Add an event, or a whole unstreamed body. True if the model produced something in it."""


def listen(
    send: Callable[[], "httpx2.Response"], listener: Listener, timeouts: StallTimeouts, control: Control
) -> None:
    """Give the listener one whole reply, or raise `Fault`."""
    # A blocked read cannot be interrupted, so another thread does the reading.
    inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
    dropped = threading.Event()
    threading.Thread(target=_read, args=(send, inbox.put, dropped), name="model-reply", daemon=True).start()
    try:
        _follow(inbox, listener, timeouts, control)
    except BaseException as error:
        dropped.set()
        if not (isinstance(error, Fault) and listener.finished):  # by then only the token counts are missing
            raise


def _follow(inbox: "queue.SimpleQueue[object]", listener: Listener, timeouts: StallTimeouts, control: Control) -> None:
    heard = progressed = time.monotonic()
    begun = False
    while not control.aborted.is_set():
        try:
            event = inbox.get(timeout=0.1)
            heard = time.monotonic()
        except queue.Empty:
            event = _KEEP_ALIVE
        if event is _DONE:
            return
        if event is _CLOSED:
            raise Fault("passing", "the reply broke off")
        if isinstance(event, Exception):
            raise event
        if isinstance(event, dict) and listener.take(event):
            begun, progressed = True, heard
        now = time.monotonic()
        if now - progressed > timeouts.progress or (begun and now - heard > timeouts.silence):
            raise Fault("stall", f"the reply stalled for {now - progressed:.0f} s")
    raise Cancelled("The request was abandoned.")


def _read(send: Callable[[], "httpx2.Response"], post: Callable[[object], None], dropped: threading.Event) -> None:
    def chunks(response: "httpx2.Response") -> Iterator[bytes]:
        size = 0
        for chunk in response.iter_bytes():
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise Fault("request", f"the reply is longer than {MAX_REPLY_BYTES >> 20} MB")
            if dropped.is_set():
                return
            post(_KEEP_ALIVE)
            yield chunk

    try:
        response = send()
        try:
            for event in _events(response, chunks(response)):
                post(event)
        finally:
            response.close()
        post(_CLOSED)
    except Exception as error:
        post(_as_fault(error))


def _events(response: "httpx2.Response", chunks: Iterator[bytes]) -> Iterator[object]:
    """The events of a stream, or one plain body. Servers mislabel both, so the first byte decides."""
    import httpx2

    first = next((chunk for chunk in chunks if chunk.strip()), b"")
    if first.lstrip().startswith((b"{", b"[", b"<")):
        yield _parse(b"".join((first, *chunks)).decode(errors="replace"))
        yield _DONE
        return
    content = itertools.chain([first], chunks, [b"\n\n"])
    headers = {"content-type": "text/event-stream; charset=utf-8-sig"}
    relabelled = httpx2.Response(200, headers=headers, content=content, request=response.request)
    for event in httpx2.EventSource(relabelled, max_event_size=None):
        if event.data.strip() == "[DONE]":
            yield _DONE
        elif event.data.strip():
            yield {"type": event.event, **_parse(event.data)}


def _parse(text: str) -> dict[str, Any]:
    try:
        event = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise Fault("passing", f"the reply is not a JSON object: {text}")
    if event.get("error") or event.get("object") == "error":
        raise fault_from(None, event, {})
    return event


def _as_fault(error: Exception) -> Fault:
    """An error of either SDK, or of the HTTP library under them."""
    import httpx2

    if isinstance(error, Fault):
        return error
    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        return fault_from(
            response.status_code, getattr(error, "body", None) or response.reason_phrase, response.headers
        )
    cause = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
    if isinstance(cause, httpx2.ReadTimeout):
        return Fault("stall", "the reply stalled")
    return Fault("passing", f"the connection failed: {str(cause) or type(cause).__name__}")

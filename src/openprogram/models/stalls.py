"""When a silent request has stalled. One that waits behind our own requests to the same server has not."""

import asyncio
import contextlib
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator

from openprogram.models.faults import Fault


class _Server:
    """When each recent request to one server last made progress, oldest first. Requests are known by when they left."""

    def __init__(self) -> None:
        self.longest_wait = 0.0
        self._progressed: OrderedDict[float, float] = OrderedDict()

    def note_progress(self, sent_at: float, now: float) -> None:
        self._progressed[sent_at] = now
        self._progressed.move_to_end(sent_at)
        while next(iter(self._progressed.values())) < now - self.longest_wait:
            self._progressed.popitem(last=False)

    def last_progress(self, sent_by: float) -> float | None:
        return next((when for sent_at, when in reversed(self._progressed.items()) if sent_at <= sent_by), None)


_servers: dict[tuple[asyncio.AbstractEventLoop, str], _Server] = defaultdict(_Server)


class Deadline:
    """The time by which more of a reply must come. Until the reply begins, the requests ahead of it move it too."""

    def __init__(self, server: _Server, seconds: float, timeout: asyncio.Timeout) -> None:
        self._loop = asyncio.get_running_loop()
        self._server = server
        self._seconds = seconds
        self._timeout = timeout
        self._sent_at = self._loop.time()
        self._has_begun = False
        self._timer = self._loop.call_later(seconds, self._expire)

    def note_progress(self) -> None:
        self._has_begun = True
        self._server.note_progress(self._sent_at, self._loop.time())

    def move_to(self, when: float) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_at(when, self._expire)

    def close(self) -> None:
        self._timer.cancel()
        if not self._timeout.expired():  # however it ended, the server is free for the next
            self.note_progress()

    def _expire(self) -> None:
        # Requests do not arrive in the order that they left, so one that left soon after this one may be ahead of it.
        # Later ones do not count, or a busy batch would hide a request that the server has lost.
        moved = None if self._has_begun else self._server.last_progress(self._sent_at + self._seconds)
        if moved is not None and moved + self._seconds > self._loop.time():
            self.move_to(moved + self._seconds)
        elif not self._timeout.expired():
            self._timeout.reschedule(self._loop.time())


@contextlib.asynccontextmanager
async def stall_timeout(host: str, seconds: float) -> AsyncIterator[Deadline]:
    """A deadline that the caller moves as the reply comes in. All the models at a `host` share its queue."""
    server = _servers[asyncio.get_running_loop(), host]
    server.longest_wait = max(server.longest_wait, seconds)
    try:
        async with asyncio.timeout(None) as timeout:
            with contextlib.closing(Deadline(server, seconds, timeout)) as deadline:
                yield deadline
    except TimeoutError:
        raise Fault("stall", "the reply stalled") from None

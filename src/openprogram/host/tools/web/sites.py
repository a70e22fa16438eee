"""Sparing a site: a few connections at a time, and none while it has asked for a pause."""

import contextlib
import threading
import time
from collections.abc import Iterator
from weakref import WeakValueDictionary

from openprogram.errors import ToolError

MAX_CONNECTIONS = 3

_POLL_SECONDS = 0.1


class Site:
    """`answers` counts the requests that it has not turned away."""

    def __init__(self) -> None:
        self.answers = 0
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._not_before = 0.0

    @contextlib.contextmanager
    def slot(self, aborted: threading.Event) -> Iterator[None]:
        while not self._slots.acquire(timeout=_POLL_SECONDS):
            _stop_if(aborted)
        try:
            yield
        finally:
            self._slots.release()

    def pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    def wait_out_pause(self, aborted: threading.Event) -> None:
        while (left := self._not_before - time.monotonic()) > 0:
            aborted.wait(left)
            _stop_if(aborted)


_sites: WeakValueDictionary[str, Site] = WeakValueDictionary()
_lock = threading.Lock()


def site_at(host: str) -> Site:
    """All the runs of this process share it."""
    with _lock:
        return _sites.setdefault(host, Site())


def _stop_if(aborted: threading.Event) -> None:
    if aborted.is_set():
        raise ToolError("The request was stopped")

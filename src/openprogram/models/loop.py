"""The one event loop on which a process's model requests run, so that a request in flight needs no thread."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from openprogram.core.protocol import ModelRequest, Reply
from openprogram.errors import Cancelled
from openprogram.models.base import Control

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a fork does not copy the loop's thread
_lock = threading.Lock()


class AsyncProvider(ABC):
    """A provider that is written as one coroutine."""

    @abstractmethod
    async def answer(self, request: ModelRequest, control: Control) -> Reply: ...

    def start(self, request: ModelRequest, control: Control) -> Future[Reply]:
        """Send without blocking. Cancelling the future closes the connection, and ends the retries."""
        return asyncio.run_coroutine_threadsafe(self.answer(request, control), running_loop())

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        future = self.start(request, control)
        try:
            while not wait([future], timeout=0.05).done:
                if control.aborted.is_set():
                    raise Cancelled("The request was abandoned.")
            return future.result()
        finally:
            future.cancel()


def running_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="model-requests", daemon=True).start()
        return _loops[os.getpid()]


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but with no limit on threads, and the process does not wait for it at exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)

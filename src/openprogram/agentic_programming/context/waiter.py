"""The asyncio task that awaits a call, as the call's own thread sees it."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class Waiter:
    """The asyncio task that waits for a thread's work, as that thread sees it."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self.loop = loop
        self.thread = threading.current_thread()
        self.cancelled = False
        self.tasks: set[asyncio.Task[Any]] = set()  # the coroutines that the work sent back to the loop
        self.wakers: set[Callable[[], object]] = set()

    def cancel(self) -> None:
        self.cancelled = True
        for task in self.tasks:
            task.cancel()
        for wake in self.wakers.copy():
            wake()


current_waiter: contextvars.ContextVar[Waiter | None] = contextvars.ContextVar("waiter", default=None)


def running_loop() -> "asyncio.AbstractEventLoop | None":
    """The event loop that is running on this thread."""
    module: Any = sys.modules.get("asyncio.events")
    return module._get_running_loop() if hasattr(module, "_get_running_loop") else None


def calling_thread() -> threading.Thread:
    """This thread or, within an awaited call, the thread of the loop that awaits it."""
    waiter = current_waiter.get()
    return waiter.thread if waiter else threading.current_thread()


def check_cancelled() -> None:
    """Raise `CancelledError` if the task that waits for this thread was cancelled."""
    waiter = current_waiter.get()
    if waiter and waiter.cancelled:
        import asyncio

        raise asyncio.CancelledError


@contextlib.contextmanager
def on_cancel(wake: Callable[[], object]) -> Iterator[None]:
    """Call `wake` if the task that waits for this thread is cancelled during the block."""
    waiter = current_waiter.get()
    wakers = waiter.wakers if waiter else set()
    wakers.add(wake)
    try:
        yield
    finally:
        wakers.discard(wake)

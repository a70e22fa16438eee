"""Between async callers and the one synchronous implementation.

An awaited call runs on a thread of its own. A coroutine that it meets, such as an async tool, is sent back to the
caller's event loop. `asyncio` is imported only once a program uses it.
"""

import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from openprogram.agentic_programming.context.tasks import watch_loop
from openprogram.agentic_programming.context.waiter import Waiter, current_waiter

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_GRACE_SECONDS = 0.5


nesting: contextvars.ContextVar[int] = contextvars.ContextVar("nesting", default=0)
"""How many coroutines, each inside the one before, `resolve` is waiting for."""
_starting_loop = threading.Lock()


async def in_thread(work: Callable[[], T], *, must_finish: bool = False) -> T:
    """Run `work` on a new thread, in a copy of this context.

    A cancellation is passed on, and raised here once the thread has unwound. Plain code cannot be interrupted, so
    unless it `must_finish`, a thread that is still busy after a moment is left to end on its own.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    waiter = Waiter(loop)
    context = contextvars.copy_context()
    context.run(current_waiter.set, waiter)
    ended: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(work), None
        except BaseException as error:
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set_result, outcome)

    threading.Thread(target=run, name="openprogram-call", daemon=True).start()
    try:
        value, error = await asyncio.shield(ended)
    except asyncio.CancelledError:
        waiter.cancel()
        deadline = loop.time() + _GRACE_SECONDS
        while not ended.done() and (must_finish or waiter.tasks or loop.time() < deadline):
            try:
                await asyncio.wait([ended], timeout=_GRACE_SECONDS)
            except asyncio.CancelledError:
                waiter.cancel()
        raise
    if error:
        raise error
    result: T = value
    return result


@overload
def resolve(value: Awaitable[T]) -> T: ...
@overload
def resolve(value: T) -> T: ...
def resolve(value: Any) -> Any:
    """What a user's function returned, awaited if it is awaitable. This blocks the calling thread."""
    if not inspect.isawaitable(value):
        return value
    import asyncio
    from concurrent.futures import Future

    waiter = current_waiter.get() or Waiter(_own_loop())
    context = contextvars.copy_context()
    context.run(current_waiter.set, None)
    context.run(nesting.set, nesting.get() + 1)
    ended: Future[Any] = Future()

    async def run() -> None:
        try:
            ended.set_result(await value)
        except BaseException as error:  # a Stop or SystemExit is the waiting thread's to raise, not the loop's
            ended.set_exception(error)

    def start() -> None:
        watch_loop(waiter.loop)
        task = waiter.loop.create_task(run(), context=context)
        waiter.tasks.add(task)
        task.add_done_callback(finish)
        if waiter.cancelled:
            task.cancel()

    def finish(task: "asyncio.Task[None]") -> None:
        waiter.tasks.discard(task)
        if not ended.done():  # it was cancelled before its first step
            if inspect.iscoroutine(value):
                value.close()
            ended.set_exception(asyncio.CancelledError())

    waiter.loop.call_soon_threadsafe(start)
    return ended.result()


def call_back(callback: Callable[..., object], *arguments: object) -> None:
    """Call a listener, which may be async. For an awaited call it runs on the caller's loop."""

    async def on_the_loop() -> None:
        if inspect.isawaitable(returned := callback(*arguments)):
            await returned

    resolve(on_the_loop() if current_waiter.get() else callback(*arguments))


def _own_loop() -> "asyncio.AbstractEventLoop":
    """The loop for coroutines that a blocking call meets. It lasts, since clients are bound to their first loop."""
    with _starting_loop:
        return _loop_at(nesting.get())


@functools.cache
def _loop_at(depth: int) -> "asyncio.AbstractEventLoop":
    """A coroutine that makes a blocking call holds up its loop, so those inside that call need another."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="openprogram-loop", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop_at.cache_clear)  # a forked child has none of the threads

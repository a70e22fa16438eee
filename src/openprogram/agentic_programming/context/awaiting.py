"""Awaitable twins of blocking functions."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context import bridge
from openprogram.agentic_programming.context.scope import Caller, active, caller, on_behalf_of
from openprogram.agentic_programming.context.tasks import adopt_tasks
from openprogram.agentic_programming.context.waiter import running_loop
from openprogram.core.protocol import Host

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
T = TypeVar("T")

MAX_AWAITED = 256
"""Of one run's awaited calls at one depth of nesting, how many are under way at once. Each has a thread."""

_slots: "WeakKeyDictionary[Host, dict[tuple[int, int], asyncio.Semaphore]]" = WeakKeyDictionary()


def awaitable(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The twin is no `async def`, since it must see its caller, and a coroutine given to `gather` has none."""

    @functools.wraps(blocking)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        if loop := running_loop():
            adopt_tasks(loop)
        coroutine: Any = _await(functools.partial(blocking, *args, **kwargs), caller())
        coroutine.__qualname__ = blocking.__name__
        return coroutine  # type: ignore[no-any-return]

    return getattr(inspect, "markcoroutinefunction", lambda function: function)(twin)  # type: ignore[no-any-return]


def async_if(function: Callable[..., Any], blocking: Callable[..., Any]) -> Callable[..., Any]:
    """`blocking`, which wraps `function`. If that is async, so is the result."""
    if not inspect.iscoroutinefunction(function):
        return blocking

    @functools.wraps(blocking)
    async def call(*args: Any, **kwargs: Any) -> Any:
        return await _await(functools.partial(blocking, *args, **kwargs), caller())

    return call


async def _await(work: Callable[[], T], called_at: Caller) -> T:
    import asyncio

    loop = asyncio.get_running_loop()
    adopt_tasks(loop)
    slots: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
    if scope := active.get():
        task = asyncio.current_task()
        if scope.task and task:
            scope.task.mark_busy(task)
        await asyncio.sleep(0)  # a task that has just ended reports it in the loop's next round
        by_depth = _slots.setdefault(scope.host, {})
        slots = by_depth.setdefault((id(loop), bridge.nesting.get()), asyncio.Semaphore(MAX_AWAITED))
    async with slots:
        return await bridge.in_thread(functools.partial(on_behalf_of, called_at, work))

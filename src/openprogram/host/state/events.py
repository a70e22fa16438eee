"""What a run tells its listener as it goes."""

import contextlib
import contextvars
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from openprogram.agentic_programming.context.scope import active
from openprogram.journal.views import CallInfo

EventType = Literal[
    "attempt", "plan", "start", "end", "text", "reset", "print", "notice", "warning", "revision", "progress"
]


@dataclass(frozen=True, slots=True)
class Event:
    """`start` and `end` carry a `call`; a replayed call has only its `end`.

    `text` carries a piece of a reply, with its model request as `call`. `reset` says that the pieces of that `call`
    are void, because the reply is tried again. A `notice` tells of a wait or a retry, and may have a `call` too.
    The `text` of the others is the attempt's number, the planned code, what the workflow printed, a warning, the
    error that sent a draft back to the Planner, or the progress of the `for_each` that is its `call`.
    """

    type: EventType
    run: str
    text: str = ""
    call: CallInfo | None = None


Listener = Callable[[Event], object]
Asker = Callable[[str, list[str] | None], str | None]
"""Puts a question to a person. None means that there is no answer now."""


class LoopEvents:
    """Takes events from any thread, and calls `listener`, which may be async, on the event loop and in order."""

    def __init__(self, listener: Listener, on_error: Callable[[Exception], None]) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        context = contextvars.copy_context()
        context.run(active.set, None)
        self._task = self._loop.create_task(self._deliver(listener, on_error), context=context)

    def __call__(self, event: Event | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def close(self) -> None:
        self(None)
        await self._task

    async def _deliver(self, listener: Listener, on_error: Callable[[Exception], None]) -> None:
        try:
            while event := await self._events.get():
                returned = listener(event)
                if inspect.iscoroutine(returned):
                    await returned
        except Exception as error:
            on_error(error)

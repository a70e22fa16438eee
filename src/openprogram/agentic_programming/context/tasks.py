"""Asyncio tasks as branches of a run, so that each keeps its own records whichever starts first.

A task is known by its coroutine's name and by how many of that name its creator had started before it. To the host it
is a `parallel` with one branch. That opens at the task's first call. It closes once the task has ended and its creator
goes on, so the creator's later calls come after the task's writes.
"""

import contextvars
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.generators import open_in, own_scope
from openprogram.agentic_programming.context.scope import Scope, TaskBranch, active

if TYPE_CHECKING:
    import asyncio


_RUNNERS: dict[tuple[str | None, str], str] = {  # the function, and its variable that holds the task
    ("asyncio.runners", "run"): "task",
    ("asyncio.base_events", "run_until_complete"): "future",
}


def active_scope() -> "Scope | None":
    """As `active.get()`, where the caller may be a step of a generator."""
    if open_in:
        own = own_scope(active.get())
        if own is not active.get():
            active.set(own)
    return active.get()


class _TaskFactory:
    """Gives a task that is started inside a run its own branch, and leaves the rest to the loop's earlier factory."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: "asyncio.AbstractEventLoop", coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        import asyncio

        branch = None
        scope = active_scope()
        if scope and options.get("context") is None:
            branch = TaskBranch(scope, _name_of(coroutine))
            options["context"] = contextvars.copy_context()
            options["context"].run(active.set, branch.scope)
        task: asyncio.Task[Any]
        if self._earlier is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        elif branch:  # a factory need not take `context`, but the task that it makes copies the current one
            task = options.pop("context").run(self._earlier, loop, coroutine, **options)
        else:
            task = self._earlier(loop, coroutine, **options)
        if branch:
            task.add_done_callback(branch.on_done)
        return task


_unmet: "WeakKeyDictionary[asyncio.Task[Any], tuple[Scope, TaskBranch]]" = WeakKeyDictionary()


def watch_loop(loop: "asyncio.AbstractEventLoop") -> bool:
    """Give the loop's later tasks their branches. False if that was arranged already."""
    factory = loop.get_task_factory()
    is_new = not isinstance(factory, _TaskFactory)
    if is_new:
        loop.set_task_factory(_TaskFactory(factory))
    return is_new


def adopt_tasks(loop: "asyncio.AbstractEventLoop") -> None:
    """Give branches to the tasks of a loop that was started inside a run, before anything could watch it."""
    import asyncio

    scope = active_scope()
    if watch_loop(loop) and scope:
        by_age = sorted(asyncio.all_tasks(loop), key=lambda task: (len(task.get_name()), task.get_name()))
        if by_age:
            main = main_task()
            by_age.remove(main if main in by_age else by_age[0])  # it goes on in the run's own branch
        for task in by_age:
            branch = TaskBranch(scope, _name_of(task.get_coro()))
            _unmet[task] = scope, branch
            task.add_done_callback(branch.on_done)
    running = asyncio.current_task(loop)
    if running and running in _unmet:
        outer, branch = _unmet.pop(running)
        if outer is scope:
            active.set(branch.scope)


def main_task() -> Any:
    """The task that `asyncio.run` or `run_until_complete` waits for, further out on this thread's stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        name = _RUNNERS.get((frame.f_globals.get("__name__"), frame.f_code.co_name))
        if name:
            return frame.f_locals.get(name)
        frame = frame.f_back
    return None


def _name_of(coroutine: object) -> str:
    return str(getattr(coroutine, "__qualname__", "task"))

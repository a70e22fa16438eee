"""Asyncio tasks as branches of a run, so that each keeps its own records whichever starts first.

A task is known by its coroutine's name and by how many of that name its creator had started before it. To the host it
is a `parallel` with one branch. That opens at the task's first call. It closes once the task has ended and its creator
goes on, so the creator's later calls come after the task's writes.
"""

import contextlib
import contextvars
import sys
import threading
import zlib
from collections import Counter, deque
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.generators import open_in, own_scope
from openprogram.core.failures import blame, blamed
from openprogram.core.protocol import Call, Failure, Outcome, Place
from openprogram.errors import Stop

if TYPE_CHECKING:
    import asyncio

    from openprogram.agentic_programming.context.scope import Scope

FIRST_TASK_INDEX = 10**9
"""A task's `Place.index` is at least this, and that of a `parallel` branch is below it."""

_RUNNERS: dict[tuple[str | None, str], str] = {  # the function, and its variable that holds the task
    ("asyncio.runners", "run"): "task",
    ("asyncio.base_events", "run_until_complete"): "future",
}

active: "contextvars.ContextVar[Scope | None]" = contextvars.ContextVar("openprogram", default=None)


def active_scope() -> "Scope | None":
    """As `active.get()`, where the caller may be a step of a generator."""
    if open_in and (own := own_scope(active.get())) is not active.get():
        active.set(own)
    return active.get()


class Children:
    """The tasks that one branch has started. `busy` are those that have used the run and have not ended."""

    def __init__(self) -> None:
        self.started: Counter[tuple[int | None, str]] = Counter()
        self.busy: set[asyncio.Task[Any]] = set()
        self.ended: deque[TaskBranch] = deque()
        self.ended_count = 0
        self.lock = threading.RLock()

    def join(self, ended_by: int | None = None) -> None:
        """Close the tasks that have ended, or only the first `ended_by` to have done so."""
        if not self.ended:
            return
        errors = []
        with self.lock:
            while self.ended and (ended_by is None or self.ended[0].end_number <= ended_by):
                errors.append(self.ended[0].close())
                self.ended.popleft()
        failures = [error for error in errors if isinstance(error, Exception)]
        siblings = blamed(failures)
        for error in failures:  # as in `parallel`: if one of them ends the attempt, all are tried again
            blame(error, siblings)


class TaskBranch:
    """One task. `scope` is that of its calls."""

    def __init__(self, outer: "Scope", task_name: str) -> None:
        self._outer, self._name, self._siblings = outer, task_name, outer.children
        self._comes_after = self._siblings.ended_count
        self._error: BaseException | None = None
        self._is_open = False
        self.end_number = 0
        under = None if outer.task else outer.parent  # a task's parent changes at its first call, whenever that is
        number = self._siblings.started[under, task_name]
        self._siblings.started[under, task_name] += 1
        index = (zlib.crc32(task_name.encode()) % 100_000 + 1) * FIRST_TASK_INDEX + number
        self.scope = outer.branch(index, self)

    def mark_busy(self, task: "asyncio.Task[Any]") -> None:
        self._siblings.busy.add(task)

    def open(self, file: str, line: int) -> None:
        outer = self._outer
        if self._is_open:
            return
        if outer.task:
            outer.task.open(file, line)
        with self._siblings.lock:
            if not self._is_open:
                self._siblings.join(self._comes_after)
                place = Place(outer.parent, outer.index, file, line)
                self.scope.parent = outer.host.begin(
                    Call("parallel", f"task {self._name.rpartition('.')[2]}", place)
                ).id
                self._is_open = True

    def on_done(self, task: "asyncio.Task[Any]") -> None:
        self._siblings.busy.discard(task)
        if self._is_open:
            # `task.exception()` would silence asyncio's report of an error that nobody retrieves.
            self._error = Stop() if task.cancelled() else getattr(task, "_exception", None)
            self._siblings.ended_count += 1
            self.end_number = self._siblings.ended_count
            self._siblings.ended.append(self)

    def close(self) -> BaseException | None:
        """Returns the error that ended the task."""
        self.scope.children.join()
        assert self.scope.parent is not None
        with contextlib.suppress(Stop):  # the next call meets it
            self.scope.host.end(self.scope.parent, outcome_of(self._error))
        return self._error


def outcome_of(error: BaseException | None) -> Outcome:
    """How a call that is no record ended."""
    if isinstance(error, Exception):
        return Outcome(failure=Failure(type(error).__name__, str(error), blame=blamed([error])))
    return Outcome(stopped=error is not None)


class _TaskFactory:
    """Gives a task that is started inside a run its own branch, and leaves the rest to the loop's earlier factory."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: "asyncio.AbstractEventLoop", coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        import asyncio

        branch = None
        if (scope := active_scope()) and options.get("context") is None:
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
    if is_new := not isinstance(factory, _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))
    return is_new


def adopt_tasks(loop: "asyncio.AbstractEventLoop") -> None:
    """Give branches to the tasks of a loop that was started inside a run, before anything could watch it."""
    import asyncio

    scope = active_scope()
    if watch_loop(loop) and scope:
        by_age = sorted(asyncio.all_tasks(loop), key=lambda task: (len(task.get_name()), task.get_name()))
        if by_age:
            by_age.remove(main if (main := main_task()) in by_age else by_age[0])  # it goes on in the run's own branch
        for task in by_age:
            branch = TaskBranch(scope, _name_of(task.get_coro()))
            _unmet[task] = scope, branch
            task.add_done_callback(branch.on_done)
    if _unmet and (running := asyncio.current_task(loop)) and running in _unmet:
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

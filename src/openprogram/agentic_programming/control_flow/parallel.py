"""`parallel`: run independent branches at once."""

import contextvars
import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar, overload

from openprogram.agentic_programming.calls.arguments import require_action, require_count
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import CallGroup, Scope, caller, entered, on_behalf_of
from openprogram.core.failures import blame, blamed
from openprogram.errors import InputNeeded

T = TypeVar("T")

MAX_THREADS = 256

_THREADS_AT_ONCE = 16
_LOOK_SECONDS = 0.01
_LONGEST_HICCUP_SECONDS = 0.2


@overload
def parallel(
    actions: Iterable[Callable[[], T]],
    *,
    max_concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> list[T]: ...
@overload
def parallel(
    actions: Iterable[Callable[[], T]], *, max_concurrency: int | None = None, return_exceptions: bool
) -> list[T | Exception]: ...
@ambient
def parallel(
    actions: Iterable[Callable[[], Any]], *, max_concurrency: int | None = None, return_exceptions: bool = False
) -> list[Any]:
    """The results of all `actions`, in their order.

    If some raise, the others still finish. Then the first error is raised or, with `return_exceptions`, each stands
    in its result's place.
    """
    if isinstance(actions, str) or not isinstance(actions, Iterable):
        raise TypeError("actions must be a list of functions, such as [lambda: llm(...), lambda: llm(...)]")
    branches = list(actions)
    for action in branches:
        require_action("each action", action)
    if max_concurrency is not None:
        require_count("max_concurrency", max_concurrency, 1)
    with CallGroup("parallel", "parallel", f"{len(branches)} branches") as node:
        indexes = range(len(branches))
        results, errors = run_branches(node.scope, indexes, lambda index: branches[index](), max_concurrency)
        if errors and not return_exceptions:
            raise errors[0]
        return results


def run_branches(
    scope: Scope, indexes: Sequence[int], action: Callable[[int], Any], width: int | None
) -> tuple[list[Any], list[BaseException]]:
    """Run `action(index)` as a branch for each index. Returns each result or error, and the errors alone.

    A `Stop` is raised. If one of the errors ends the attempt, the next attempt tries all of them again.
    """
    results, errors = _run_all(scope, indexes, action, min(width or MAX_THREADS, MAX_THREADS))
    for error in errors:
        if not isinstance(error, Exception):
            raise error
    siblings = blamed(errors)
    for error in errors:
        blame(error, siblings)
    return results, errors


def _run_all(
    scope: Scope, indexes: Sequence[int], action: Callable[[int], Any], width: int
) -> tuple[list[Any], list[BaseException]]:
    results: list[Any] = [None] * len(indexes)
    failed: list[int] = []
    waiting = deque(range(len(indexes)))
    context = contextvars.copy_context()
    started_at = caller()
    idle_counter = itertools.count(1)
    thread_count = min(width, len(indexes))

    def run_branch(index: int) -> Any:
        with entered(scope.branch(index)):
            return resolve(action(index))

    def work() -> None:
        while True:
            try:
                position = waiting.popleft()
            except IndexError:
                break
            try:
                branch = functools.partial(run_branch, indexes[position])
                results[position] = context.copy().run(on_behalf_of, started_at, branch)
            except BaseException as error:
                results[position] = error
                failed.append(position)
                if not isinstance(error, Exception | InputNeeded):  # later branches may have questions of their own
                    waiting.clear()
        note_idle()

    def note_idle() -> None:
        if next(idle_counter) < thread_count:  # after the last one, the caller goes on in its place
            scope.add_branches(-1)

    threads: list[threading.Thread] = []
    scope.add_branches(max(0, thread_count - 1))
    try:
        while waiting and len(threads) < thread_count:
            thread = threading.Thread(target=work, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the process has all the threads that it may have
                break
            threads.append(thread)
            if len(threads) % _THREADS_AT_ONCE == 0 and len(threads) < thread_count:
                _wait_while_moving(waiting)
        unstarted = thread_count - len(threads)
        for _ in range(unstarted - 1):
            note_idle()
        if unstarted:
            work()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    return results, [results[position] for position in sorted(failed)]


def _wait_while_moving(waiting: deque[int]) -> None:
    """Branches that replay keep a few threads busy, and more would only take turns. Branches that wait need more."""
    began = moved = time.monotonic()
    while waiting:
        left = len(waiting)
        time.sleep(_LOOK_SECONDS)
        now = time.monotonic()
        if left - len(waiting) > 1:
            moved = now
        elif now - moved > min(moved - began, _LONGEST_HICCUP_SECONDS):
            return

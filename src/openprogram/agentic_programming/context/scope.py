"""The ambient run: which host a call goes to, and where in the call graph it hangs."""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from openprogram.agentic_programming.context.bridge import calling_thread, check_cancelled, running_loop
from openprogram.agentic_programming.context.generators import tied_to_generator
from openprogram.agentic_programming.context.tasks import Children, TaskBranch, active_scope, outcome_of, watch_loop
from openprogram.agentic_programming.context.tasks import active as active
from openprogram.core.failures import OWN_FOLDER
from openprogram.core.protocol import STRAY, Call, Host, Kind, Outcome, Place, RunInfo
from openprogram.core.values import for_display
from openprogram.core.wire import digest

P = ParamSpec("P")
T = TypeVar("T")

PLUMBING = (OWN_FOLDER, contextlib.__file__)


class Caller(NamedTuple):
    """The nearest line of the author's code."""

    file: str
    line: int
    namespace: dict[str, Any]


@dataclass(slots=True, eq=False)
class Scope:
    """`functions` are the agentic functions on the call stack. `forked_at` is the enclosing `parallel`'s caller.

    `task` is set at the top of an asyncio task, and `children` are the tasks that this branch has started.
    """

    host: Host
    run_info: RunInfo
    parent: int | None = None
    index: int | None = None
    functions: tuple[object, ...] = ()
    forked_at: Caller | None = None
    stray: bool = False
    task: TaskBranch | None = None
    children: Children = field(default_factory=Children)

    def place(self) -> Place:
        """Where the next call goes. Asking for it brings the graph up to date with this branch's tasks."""
        check_cancelled()
        file, line, _ = caller()
        if self.task:
            self.task.open(file, line)
        self.children.join()
        return Place(self.parent, self.index, file, line)

    def inside(self, call_id: int) -> "Scope":
        return Scope(
            self.host, self.run_info, call_id, None, self.functions, self.forked_at, self.stray, None, self.children
        )

    def branch(self, index: int, task: TaskBranch | None = None) -> "Scope":
        return Scope(self.host, self.run_info, self.parent, index, self.functions, self.forked_at, self.stray, task)


class _Shared(NamedTuple):
    """A run that threads join without having inherited it, unless they are among the `outsiders`."""

    scope: Scope
    outsiders: Collection[threading.Thread]


_shared: list[_Shared] = []
_awaited_at: ContextVar[Caller] = ContextVar("awaited_at")
_in_worker = False


def current() -> Scope:
    """The scope inside a function marked `ambient`."""
    scope = active.get()
    assert scope is not None
    return scope


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(PLUMBING):
        if frame.f_code is awaited_at.__code__:
            return _awaited_at.get()
        if frame.f_code.co_name == "_run_branch" and (forked_at := current().forked_at):
            return forked_at
        frame = frame.f_back
    return Caller(frame.f_code.co_filename, frame.f_lineno, frame.f_globals) if frame else Caller("", 0, {})


def is_worker() -> bool:
    return _in_worker


def awaited_at(called_at: Caller, work: Callable[[], T]) -> T:
    """Run an awaited call on its thread, where the stack does not show the author's line."""
    _awaited_at.set(called_at)
    return work()


@contextlib.contextmanager
def opened(
    host: Host, *, shared: bool = False, outsiders: Collection[threading.Thread] = (), worker: bool = False
) -> Iterator[None]:
    """Send this context's calls to `host`. If `shared`, so do threads that have no run and are not `outsiders`."""
    global _in_worker
    _in_worker |= worker
    scope = Scope(host, host.run_info())
    offer = _Shared(Scope(host, scope.run_info, index=STRAY, stray=True), outsiders)
    outer = active.get()
    hidden = [other for other in _shared if outer and other.scope.host is outer.host] if shared else []
    for other in hidden:
        _shared.remove(other)
    if shared:
        _shared.append(offer)
    if loop := running_loop():
        watch_loop(loop)
    try:
        with entered(scope), tied_to_generator(scope):
            yield
    finally:
        if shared and not worker:
            _shared.remove(offer)
        _shared.extend(hidden)


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """Run a whole branch in `scope`."""
    token = active.set(scope)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a generator may end in another context
            active.reset(token)
        scope.children.join()


@contextlib.contextmanager
def entered_on_loop(scope: Scope) -> Iterator[None]:
    """As `entered`, but without blocking: the caller joins `scope.children`, on another thread."""
    if loop := running_loop():
        watch_loop(loop)
    token = active.set(scope)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a dropped async generator is closed in another context
            active.reset(token)


def ambient(function: Callable[P, T]) -> Callable[P, T]:
    """Run the function in the current run, or in one that is opened for it."""

    @functools.wraps(function)
    def in_a_run(*args: P.args, **kwargs: P.kwargs) -> T:
        if active_scope() is None:
            with _some_run():
                return in_a_run(*args, **kwargs)
        if running_loop():
            _warn_of_blocking()
        return function(*args, **kwargs)

    return in_a_run


def _some_run() -> contextlib.AbstractContextManager[object]:
    match [offer.scope for offer in _shared[:] if calling_thread() not in offer.outsiders]:
        case [only]:
            return entered(only)
        case []:
            from openprogram.host.runs.in_process import implicit_runtime

            return implicit_runtime()
    raise RuntimeError("Several runs are open, and this thread belongs to none. Start it with parallel([...])")


def _warn_of_blocking() -> None:
    """A notebook's cell runs on a loop too, but there is nobody else for it to hold up."""
    file, line, namespace = caller()
    if "get_ipython" in namespace:
        return
    message = (
        "A blocking call on the event loop's thread holds up every other task. Await its twin in openprogram.aio, "
        "as in `await aio.llm(...)`. Make your own function async, or use `await asyncio.to_thread(function, ...)`"
    )
    current().host.warn(message)
    with contextlib.suppress(RuntimeWarning):  # the call works all the same, even where warnings are errors
        registry = namespace.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, RuntimeWarning, file, line, registry=registry)


class CallGroup:
    """A call of the graph that is no record. Calls made in its `with` block hang under it.

    With `asked`, all that makes it this request, a person may replace its result by a value that fits the schema
    `accepts`. That is then `correction.value`, and the caller returns it without doing the work.
    """

    def __init__(
        self, kind: Kind, name: str, shown: Any = None, *, asked: Any = None, accepts: dict[str, Any] | None = None
    ) -> None:
        self._outer = current()
        identity = "" if asked is None else digest([name, asked])
        call = Call(kind, name, self._outer.place(), for_display(shown), identity=identity, accepts=accepts)
        ticket = self._outer.host.begin(call)
        self._id, self.correction = ticket.id, ticket.outcome
        self._outcome = Outcome()
        self.scope = self._outer.inside(self._id)

    def __enter__(self) -> Self:
        self._token = active.set(self.scope)
        return self

    def shows(self, value: T, note: str = "", confidence: float | None = None, doubtful: bool = False) -> T:
        """Give the call its result, and a note for people."""
        self._outcome = Outcome(for_display(value), note=note, confidence=confidence, doubtful=doubtful)
        return value

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        active.reset(self._token)
        self.scope.children.join()
        self._outer.host.end(self._id, outcome_of(error) if error else self._outcome)

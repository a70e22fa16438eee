"""The ambient run: which host a call goes to, and where in the call graph it hangs."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType, TracebackType
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from openprogram.core.wire import digest
from openprogram.core.failures import OWN_FOLDER, blamed
from openprogram.core.protocol import STRAY, Call, Failure, Host, Kind, Outcome, Place, RunInfo
from openprogram.core.values import for_display

P = ParamSpec("P")
T = TypeVar("T")

_PLUMBING = (OWN_FOLDER, contextlib.__file__)


class Caller(NamedTuple):
    """The nearest line of the author's code."""

    file: str
    line: int
    namespace: dict[str, Any]


@dataclass(slots=True, eq=False)
class Scope:
    """`functions` are the agentic functions on the call stack. `forked_at` is the enclosing `parallel`'s caller."""

    host: Host
    run_info: RunInfo
    parent: int | None = None
    index: int | None = None
    functions: tuple[object, ...] = ()
    forked_at: Caller | None = None
    stray: bool = False

    def place(self) -> Place:
        file, line, _ = caller()
        return Place(self.parent, self.index, file, line)

    def inside(self, call_id: int) -> "Scope":
        return Scope(self.host, self.run_info, call_id, None, self.functions, self.forked_at, self.stray)


active: ContextVar[Scope | None] = ContextVar("openprogram", default=None)
_for_stray_threads: list[Scope] = []
_in_worker = False


def current() -> Scope:
    """The scope inside a function marked `ambient`."""
    scope = active.get()
    assert scope is not None
    return scope


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_PLUMBING):
        if frame.f_code.co_name == "_run_branch" and (forked_at := current().forked_at):
            return forked_at
        frame = frame.f_back
    return Caller(frame.f_code.co_filename, frame.f_lineno, frame.f_globals) if frame else Caller("", 0, {})


def is_worker() -> bool:
    return _in_worker


@contextlib.contextmanager
def opened(host: Host, *, shared: bool = False, worker: bool = False) -> Iterator[None]:
    """Send this context's calls to `host`. If `shared`, those of threads that have no run go there too."""
    global _in_worker
    _in_worker |= worker
    scope = Scope(host, host.run_info())
    stray = replace(scope, index=STRAY, stray=True)
    outer = active.get()
    hidden = [other for other in _for_stray_threads if outer and other.host is outer.host] if shared else []
    for other in hidden:
        _for_stray_threads.remove(other)
    if shared:
        _for_stray_threads.append(stray)
    try:
        with entered(scope):
            yield
    finally:
        if shared and not worker:
            _for_stray_threads.remove(stray)
        _for_stray_threads.extend(hidden)


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = active.set(scope)
    try:
        yield
    finally:
        active.reset(token)


def ambient(function: Callable[P, T]) -> Callable[P, T]:
    """Run the function in the current run, or in one that is opened for it."""

    @functools.wraps(function)
    def in_a_run(*args: P.args, **kwargs: P.kwargs) -> T:
        if active.get() is not None:
            return function(*args, **kwargs)
        with _some_run():
            return function(*args, **kwargs)

    return in_a_run


def _some_run() -> contextlib.AbstractContextManager[object]:
    match _for_stray_threads[:]:
        case [only]:
            return entered(only)
        case []:
            from openprogram.host.in_process import implicit_runtime

            return implicit_runtime()
    raise RuntimeError("Several runs are open, and this thread belongs to none. Start it with parallel([...])")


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
        if isinstance(error, Exception):
            self._outcome = Outcome(failure=Failure(type(error).__name__, str(error), blame=blamed([error])))
        elif error is not None:
            self._outcome = Outcome(stopped=True)
        self._outer.host.end(self._id, self._outcome)

"""Where code stands in a run: which host its calls go to, and where in the call graph they hang."""

import contextlib
import sys
import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from openprogram.agentic_programming.context.corrected_item import CorrectedItem
from openprogram.agentic_programming.context.waiter import check_cancelled
from openprogram.core.failures import OWN_FOLDER, blame, blamed
from openprogram.core.protocol import (
    FIRST_TASK_INDEX,
    Applied,
    Call,
    Evidence,
    Failure,
    Host,
    Kind,
    Outcome,
    Place,
    RunInfo,
    Trait,
)
from openprogram.core.values import class_name, for_display
from openprogram.core.wire import digest
from openprogram.errors import Stop

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

PLUMBING = (OWN_FOLDER, contextlib.__file__)


class Caller(NamedTuple):
    """The nearest line of the author's code."""

    file: str
    line: int
    namespace: dict[str, Any]


class Children:
    """The tasks that one branch has started. `busy` are those that have used the run and have not ended."""

    def __init__(self) -> None:
        self.started: Counter[tuple[int | None, str]] = Counter()
        self.busy: set[asyncio.Task[Any]] = set()
        self.ended: deque[TaskBranch] = deque()
        self.live_count = 0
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
        self._outer = outer
        self._name = task_name
        self._siblings = outer.children
        self._comes_after = self._siblings.ended_count
        self._error: BaseException | None = None
        self._is_open = False
        self.end_number = 0
        under = None if outer.task else outer.parent  # a task's parent changes at its first call, whenever that is
        number = self._siblings.started[under, task_name]
        self._siblings.started[under, task_name] += 1
        index = (zlib.crc32(task_name.encode()) % 100_000 + 1) * FIRST_TASK_INDEX + number
        self.scope = outer.branch(index, self)
        if self._siblings.live_count:  # the first takes the place of its creator, which may be waiting for it
            outer.add_branches(1)
        self._siblings.live_count += 1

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
        self._siblings.live_count -= 1
        if self._siblings.live_count:
            self._outer.add_branches(-1)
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
        kind = type(error)
        return Outcome(failure=Failure(kind.__name__, str(error), blame=blamed([error]), classes=(class_name(kind),)))
    return Outcome(stopped=error is not None)


@dataclass(slots=True, eq=False)
class Scope:
    """`functions` are the agentic functions on the call stack.

    `task` is set at the top of an asyncio task, and `children` are the tasks that this branch has started.
    """

    host: Host
    run_info: RunInfo
    parent: int | None = None
    index: int | None = None
    functions: tuple[object, ...] = ()
    stray: bool = False
    task: TaskBranch | None = None
    children: Children = field(default_factory=Children)
    names_items: bool = True  # False inside an item or a tool, where a `for_each` is only a part of that one's work
    item: CorrectedItem | None = None

    def place(self) -> Place:
        """Where the next call goes. Asking for it brings the graph up to date with this branch's tasks."""
        check_cancelled()
        file, line, _ = caller()
        if self.task:
            self.task.open(file, line)
        self.children.join()
        return Place(self.parent, self.index, file, line)

    def inside(self, call_id: int) -> "Scope":
        return self._at(call_id, None, None, self.children)

    def branch(self, index: int, task: TaskBranch | None = None) -> "Scope":
        return self._at(self.parent, index, task, Children())

    def _at(self, parent: int | None, index: int | None, task: TaskBranch | None, children: Children) -> "Scope":
        return Scope(
            host=self.host,
            run_info=self.run_info,
            parent=parent,
            index=index,
            functions=self.functions,
            stray=self.stray,
            task=task,
            children=children,
            names_items=self.names_items,
            item=self.item,
        )

    def corrected_reply(self, reply: T, options: tuple[str, ...] = ()) -> T:
        """A model's reply, with the person's values for the item that it was asked for."""
        corrected: T = self.item.in_reply(reply, options) if self.item else reply
        return corrected

    def add_branches(self, number: int) -> None:
        if number and self.run_info.counts_branches:
            self.host.add_branches(number)


active: ContextVar[Scope | None] = ContextVar("openprogram", default=None)
_started_at: ContextVar[Caller] = ContextVar("started_at")


def current() -> Scope:
    """The scope inside a function marked `ambient`."""
    scope = active.get()
    assert scope is not None
    return scope


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(PLUMBING):
        if frame.f_code is on_behalf_of.__code__:
            return _started_at.get()
        frame = frame.f_back
    return Caller(frame.f_code.co_filename, frame.f_lineno, frame.f_globals) if frame else Caller("", 0, {})


def on_behalf_of(started_at: Caller, work: Callable[[], T]) -> T:
    """Run `work` on a thread whose stack does not show the author's line: a branch, or an awaited call."""
    _started_at.set(started_at)
    return work()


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


class CallGroup:
    """A call of the graph that is no record. Calls made in its `with` block hang under it.

    With `asked`, all that makes it this request, a person may replace its result by a value that fits the schema
    `accepts`. That is then `correction.value`, and the caller returns it without doing the work.
    """

    def __init__(
        self,
        kind: Kind,
        name: str,
        shown: Any = None,
        *,
        trait: Trait | None = None,
        asked: Any = None,
        accepts: dict[str, Any] | None = None,
        copy_number: int | None = None,
    ) -> None:
        self._outer = current()
        call = Call(
            kind,
            name,
            self._outer.place(),
            for_display(shown),
            trait=trait,
            identity="" if asked is None else digest([name, asked]),
            accepts=accepts,
            copy_number=copy_number,
        )
        ticket = self._outer.host.begin(call)
        if ticket.outcome and self._outer.item:
            self._outer.item.note_answered(ticket.outcome.applied)
        self._id = ticket.id
        self.correction = ticket.outcome
        self._outcome = Outcome()
        self.scope = self._outer.inside(self._id)

    def __enter__(self) -> Self:
        self._token = active.set(self.scope)
        return self

    def shows(
        self, value: T, note: str = "", confidence: float | None = None, doubtful: bool = False, reason: str = ""
    ) -> T:
        """Give the call its result, and a note for people."""
        self._outcome = Outcome(for_display(value), note=note, confidence=confidence, doubtful=doubtful, reason=reason)
        return value

    def shows_evidence(self, evidence: tuple[Evidence, ...]) -> None:
        self._outcome.evidence = evidence

    def shows_applied(self, applied: tuple[Applied, ...]) -> None:
        self._outcome.applied = applied

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        active.reset(self._token)
        self.scope.children.join()
        self._outer.host.end(self._id, outcome_of(error) if error else self._outcome)

"""The author's side of a recorded call: ask the host, and do the work only if the journal has no answer."""

import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import active, current
from openprogram.agentic_programming.recording.identity.changes import Changes
from openprogram.agentic_programming.recording.marks import mark
from openprogram.agentic_programming.recording.plain_files import in_users_tool, watch
from openprogram.core.failures import blame, capture, restore
from openprogram.core.protocol import Call, Effect, FileUse, Host, Once, Outcome, Ticket, Trait
from openprogram.core.values import decode, encode
from openprogram.errors import UnstorableValue

P = ParamSpec("P")
T = TypeVar("T")

stand_ins: ContextVar[Mapping[str, Any] | None] = ContextVar("stand_ins", default=None)
"""Inside `scripted`, the functions or values that replace tools."""

hashes_read: ContextVar[list[str] | None] = ContextVar("hashes_read", default=None)
"""While a built-in tool reads one file, where to put the SHA-256 of the bytes that it got."""

other_writes: WeakKeyDictionary[Host, int] = WeakKeyDictionary()
"""For each run, how many calls have begun that may change any file, such as commands and writing tools."""


def as_tool(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that records itself, so that agents can be given it and `scripted` can replace it."""
    name = function.__name__

    @ambient
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        replaced = stand_ins.get()
        if not replaced or name not in replaced:
            return function(*args, **kwargs)
        result: T = resolve(replaced[name](*args, **kwargs)) if callable(replaced[name]) else replaced[name]
        return result

    return mark(call, "tool")


def answer_of(ticket: Ticket, rebuild: Callable[[Any], Any] = decode) -> Any:
    """The value of a call that the host has answered, or its exception."""
    outcome = ticket.outcome
    assert outcome is not None
    if outcome.failure:
        error = restore(outcome.failure)
        blame(error, (ticket.id,))
        raise error
    return None if outcome.skipped else rebuild(outcome.value)


def record(
    name: str,
    shown: Any,
    key: str,
    effect: Effect,
    work: Callable[[], Any],
    *,
    file: FileUse | None = None,
    trait: Trait | None = None,
    once: Once | None = None,
    accepts: dict[str, Any] | None = None,
    changes: Changes | None = None,
    rebuild: Callable[[Any], Any] = decode,
    read_correction: Callable[[Any], Any] | None = None,
    on_begin: Callable[[Ticket], None] | None = None,
) -> Any:
    """Replay a tool that runs on this side, or run `work` and record it. `shown` is its encoded arguments."""
    scope = current()
    if effect != "read":
        _refuse_stray_write(name)
    host = scope.host
    if file and trait is None:
        trait = "file"
    ticket = host.begin(Call("tool", name, scope.place(), shown, effect, key, file, trait, once, accepts=accepts))
    if effect != "read" and file is None:
        other_writes[host] = other_writes.get(host, 0) + 1
    if on_begin:
        on_begin(ticket)
    if replayed := ticket.outcome:
        if changes and replayed.memory:
            changes.restore(replayed.memory)
        return answer_of(ticket, read_correction if read_correction and replayed.corrected else rebuild)

    hashes: list[str] = []

    def end(outcome: Outcome) -> None:
        if changes:
            changes.add_to(outcome)
        if hashes:
            outcome.file_hash = hashes[0]
        host.end(ticket.id, outcome)

    inner = scope.inside(ticket.id)
    inner.names_items = False
    inner.item = None  # a record must not hold a correction, which may be taken back
    hashes_token = hashes_read.set(hashes if effect == "read" and file and not file.is_glob else None)
    is_users = file is None and trait is None
    if is_users:
        watch()
    users_token = in_users_tool.set(is_users)
    token = active.set(inner)
    try:
        stored = encode(work())
        value = rebuild(stored)  # the caller gets what a replay would give
    except Exception as error:
        blame(error, (ticket.id,))
        end(Outcome(failure=capture(error)))
        raise
    except BaseException:
        host.end(ticket.id, Outcome(stopped=True))
        raise
    finally:
        active.reset(token)
        in_users_tool.reset(users_token)
        hashes_read.reset(hashes_token)
    try:
        end(Outcome(stored))
    except UnstorableValue as error:  # too large for the worker's pipe
        blame(error, (ticket.id,))
        host.end(ticket.id, Outcome(failure=capture(error)))
        raise
    return value


def perform(name: str, arguments: dict[str, Any], *, writes: bool = False) -> Any:
    """Have the host run or replay one of its own tools."""
    scope = current()
    if writes:
        _refuse_stray_write(name)
        other_writes[scope.host] = other_writes.get(scope.host, 0) + 1
    return answer_of(scope.host.perform(scope.place(), name, arguments))


def _refuse_stray_write(name: str) -> None:
    if current().stray:
        raise RuntimeError(
            f"{name} writes, and was called from a thread that the run did not start, so replay could not keep its "
            "order. Use parallel([...]) instead of threads"
        )

"""Turning exceptions into data and back. Each one is tagged with the records that caused it."""

import contextlib
import os
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from openprogram.core.advice import advice_of
from openprogram.core.protocol import Failure
from openprogram.core.values import class_name, decode, encode, find_class
from openprogram.core.wire import load
from openprogram.errors import UnstorableValue

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(traceback.__file__) + os.sep
_BLAME = "__openprogram_blame__"
_MAX_CAUSES = 10
_VALIDATION_ERROR = "pydantic_core._pydantic_core:ValidationError"


def blame(error: BaseException, records: tuple[int, ...]) -> None:
    """If `error` ends the attempt, these records are discarded. The tuple is shared, so tagging siblings is cheap."""
    error.__dict__.setdefault(_BLAME, []).append(records)


def blamed(errors: Iterable[BaseException]) -> tuple[int, ...]:
    """The records behind the errors and their causes."""
    groups = {id(group): group for error in _with_causes(errors) for group in error.__dict__.get(_BLAME, ())}
    return tuple(sorted({record for group in groups.values() for record in group}))


def _with_causes(errors: Iterable[BaseException]) -> Iterator[BaseException]:
    waiting = list(errors)
    seen = set()
    while waiting:
        error = waiting.pop()
        if id(error) not in seen:
            seen.add(id(error))
            yield error
            if error.__cause__:
                waiting.append(error.__cause__)
            if isinstance(error, BaseExceptionGroup):
                waiting += error.exceptions


def describe(error: BaseException) -> Failure:
    """A failure to show, with a traceback of the author's own lines."""
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack = traceback.StackSummary.from_list(list(_authors_frames(link.stack)))
        link = link.__cause__ or link.__context__
    return Failure(
        type(error).__name__, str(report), "".join(report.format()), blamed([error]), advice=advice_of(error)
    )


def _authors_frames(stack: traceback.StackSummary) -> Iterator[traceback.FrameSummary]:
    """All but our own frames, and those of the standard library that we called."""
    is_ours = False
    for frame in stack:
        file = frame.filename
        if not file.startswith((_STANDARD_LIBRARY, "<frozen ")) or "-packages" in file:
            is_ours = False
        is_ours = is_ours or file.startswith(OWN_FOLDER)
        if not (is_ours or file.startswith("<frozen ")):
            yield frame


def capture(error: BaseException, depth: int = 0) -> Failure:
    """A failure that `restore` can rebuild."""
    kind = type(error)
    state: dict[str, Any] = {"attributes": {}}
    if isinstance(error, BaseExceptionGroup):
        state["args"] = [error.message]
        state["members"] = [capture(inner, depth + 1) for inner in error.exceptions]
    else:
        with contextlib.suppress(UnstorableValue):
            state["args"] = encode(list(_builtin_base(kind).__reduce__(error)[1]))
    slots = [name for base in kind.__mro__ for name in base.__dict__.get("__slots__", ()) if hasattr(error, name)]
    for name in {*vars(error), *slots} - {_BLAME}:
        with contextlib.suppress(UnstorableValue):
            state["attributes"][name] = encode(getattr(error, name))
    if error.__cause__ and depth < _MAX_CAUSES:
        state["cause"] = capture(error.__cause__, depth + 1)
    if class_name(kind) == _VALIDATION_ERROR:
        details: Any = error
        state["invalid"] = [details.title, details.json(include_url=False)]
    classes = tuple(class_name(base) for base in kind.__mro__ if issubclass(base, BaseException))
    return Failure(kind.__name__, _message(error), blame=blamed([error]), classes=classes, state=state)


def restore(failure: Failure | dict[str, Any]) -> BaseException:
    """The exception again. If its class is gone, a stand-in of the same name derives from the nearest base."""
    failure = failure if isinstance(failure, Failure) else load(Failure, failure)
    state = failure.state or {}
    error = _validation_error(*state["invalid"]) if "invalid" in state else _rebuild(failure, state)
    if "cause" in state:
        error.__cause__ = restore(state["cause"])
    blame(error, failure.blame)
    return error


def _rebuild(failure: Failure, state: dict[str, Any]) -> BaseException:
    arguments = decode(state.get("args", [failure.message]))
    if "members" in state:
        arguments.append([restore(member) for member in state["members"]])

    def make(kind: type[BaseException]) -> BaseException:
        base = _builtin_base(kind)  # the author's own __init__ may take other arguments than it stored
        error: BaseException = base.__new__(kind, *arguments)
        base.__init__(error, *arguments)
        for name, value in state.get("attributes", {}).items():
            object.__setattr__(error, name, decode(value))
        return error

    for kind in filter(None, map(_find_exception, failure.classes)):
        with contextlib.suppress(TypeError, AttributeError):
            error = make(kind)
            if kind.__name__ == failure.type and _message(error) == failure.message:
                return error
            return make(type(failure.type, (kind,), {"__str__": lambda _: failure.message}))
    stand_in: BaseException = type(failure.type, (Exception,), {})(failure.message)
    return stand_in


def _builtin_base(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))


def _find_exception(name: str) -> type[BaseException] | None:
    found = find_class(name)
    if found and issubclass(found, BaseException):
        return found
    # A class defined inside a function has no path from its module.
    newest = None
    waiting = [BaseException]
    for kind in waiting:
        waiting += kind.__subclasses__()
        if class_name(kind) == name:
            newest = kind
    return newest


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the author's own __str__
        return repr(error.args)


def _validation_error(title: str, errors: str) -> BaseException:
    """Pydantic's error can be neither subclassed nor constructed in the usual way."""
    import json

    from pydantic_core import PydanticCustomError, ValidationError

    def rebuilt(line: dict[str, Any]) -> Any:
        line = {**line, "loc": tuple(line["loc"])}
        try:
            ValidationError.from_exception_data(title, [line])  # type: ignore[list-item]
        except (KeyError, TypeError):
            return {**line, "type": PydanticCustomError(line["type"], line["msg"])}
        return line

    return ValidationError.from_exception_data(title, [rebuilt(line) for line in json.loads(errors)])

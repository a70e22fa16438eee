"""The keys of a tool's calls."""

import functools
import inspect
from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.identity.changes import NO_CHANGES, Changes
from openprogram.agentic_programming.recording.identity.closure import Closure
from openprogram.agentic_programming.recording.identity.memory import Data, lock
from openprogram.agentic_programming.recording.identity.source import Source
from openprogram.core.protocol import Effect
from openprogram.core.values import encode, for_display
from openprogram.core.wire import digest, dumps

_ABSENT, _OMITTED = object(), object()
_MAX_PAIRED_DEFAULTS = 8


class Request(NamedTuple):
    """A call's encoded arguments, the keys of its `Call`, and what it changes in memory.

    `subject` is what an approval is for, besides the arguments.
    """

    shown: dict[str, Any]
    key: str
    other_keys: tuple[str, ...]
    changes: Changes
    subject: str


class _Masks(NamedTuple):
    """Hashes of what a tool closes over now, or 0 for nothing.

    In a server any request may change the globals, so a handler's calls are known `without_globals`. No edit may repeat
    a `once` call, so it is known only by the values `bound` to it, less credentials.
    """

    whole: int = 0
    without_globals: int = 0
    bound: int = 0


def named(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `functools.partial` or a callable object as one that has a name and a docstring, which a tool needs."""
    if hasattr(function, "__name__"):
        return function
    inner = function.func if isinstance(function, functools.partial) else function
    copy: Any = functools.partial(function)  # of a partial, this is a copy
    copy.__name__, copy.__doc__ = getattr(inner, "__name__", type(inner).__name__), inner.__doc__
    copy.__annotations__ = inspect.get_annotations(inner if hasattr(inner, "__name__") else type(inner).__call__)
    return copy  # type: ignore[no-any-return]


class Identity:
    """Works out the keys for one tool's calls.

    Version 0.1 knew a tool by its name, its arguments by name, and its source. Those keys are among the other keys,
    so that its stored runs replay.
    """

    def __init__(self, function: Callable[..., Any], effect: Effect, key: Callable[..., object] | None) -> None:
        signature = inspect.signature(function)
        self._function, self._name, self._is_once, self._key = function, function.__name__, effect == "once", key
        self._source, self._bind = Source(function), _binder(signature)
        self._parameters = list(signature.parameters)
        self._defaults = {
            p.name: for_display(p.default) for p in signature.parameters.values() if p.default is not p.empty
        }
        self._closure: Closure | None = None
        self._is_bare = False
        self._host_id = 0
        self._labels: list[tuple[str, ...]] | None = None
        self._masks = _Masks()

    def request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        try:
            given = self._bind(args, kwargs)
            shown = {parameter: (for_display if self._key else encode)(value) for parameter, value in given.items()}
        except TypeError as error:
            raise type(error)(f"{self._name}(): {error}") from None
        changes, masks = (NO_CHANGES, _Masks()) if self._is_bare else self._look_at_memory()
        # Naming a default must not make a new call.
        by_name = (
            {p: value for p, value in shown.items() if not self._is_default(p, value)} if self._defaults else shown
        )
        if self._is_once:
            key, *others = (
                _masked(digest([self._name, *spelling]), masks.bound) for spelling in self._spellings(shown)
            )
            others += [digest([self._name, by_name]), digest([self._name, shown])]
            if self._key:  # the tool may have had no key when the call was made
                key, others = digest([self._name, encode(self._key(*args, **kwargs))]), [key, *others]
            return Request(shown, key, tuple(dict.fromkeys(others)), changes, f"{masks.bound:x}")
        key = digest([self._name, by_name, self._source.fingerprint])
        if not masks.whole:
            return Request(shown, key, (), changes, key)
        whole, own = _masked(key, masks.whole), _masked(key, masks.without_globals)
        first, second = (own, whole) if current().run_info.is_handler else (whole, own)
        return Request(shown, first, (key,) if own == whole else (second, key), changes, own)

    def _look_at_memory(self) -> tuple[Changes, _Masks]:
        with lock:
            closure = self._closure = self._closure or Closure(self._function)
            changes = Changes(self._name, closure.watched)
            if closure.is_bare:
                self._is_bare = True
                return changes, _Masks()
            if self._host_id != (host_id := id(current().host)):
                self._host_id = host_id
                for data in closure.watched:
                    if isinstance(data, Data):
                        data.check_closely()
            changes.catch_up()
            labels = [watched.labels for watched in closure.watched]
            if labels != self._labels or closure.is_outdated():
                if self._labels is not None:
                    closure = self._closure = Closure(self._function)
                    changes = Changes(self._name, closure.watched)
                    changes.catch_up()
                self._labels = [watched.labels for watched in closure.watched]
                self._masks = _masks_of(closure)
            if current().run_info.is_handler:
                changes.note_only(closure.bound)
            return changes, self._masks

    def _is_default(self, parameter: str, value: Any) -> bool:
        return parameter in self._defaults and dumps(value) == dumps(self._defaults[parameter])

    def _spellings(self, shown: dict[str, Any]) -> Iterator[list[Any]]:
        """The arguments by position, so that names do not count. Then as they were before the defaults were added.

        An argument at its default may have been passed or left out, or the tool may not have had the parameter.
        """
        now = {parameter: shown.get(parameter, _OMITTED) for parameter in self._parameters}
        free = [p for p in self._defaults if p not in shown or self._is_default(p, shown[p])]
        earlier = {p: (_OMITTED if p in shown else self._defaults[p], _ABSENT) for p in free}
        few = [*combinations(free, 1), *combinations(free[-_MAX_PAIRED_DEFAULTS:], 2)]
        changes = [dict(zip(some, form, strict=True)) for some in few for form in product(*map(earlier.get, some))]  # type: ignore[arg-type]
        changes += [dict.fromkeys(free[start:], _ABSENT) for start in range(len(free) - 2)]
        changes += [dict.fromkeys(free, _OMITTED), {p: self._defaults[p] for p in free}]
        for change in ({}, *changes):
            yield [[] if value is _OMITTED else [value] for value in (now | change).values() if value is not _ABSENT]


def _masks_of(closure: Closure) -> _Masks:
    whole, without_globals = (
        int(digest([closure.code, [watched.labels[0] for watched in some]]), 16)
        for some in (closure.watched, closure.bound)
    )
    labels = sorted(filter(None, (watched.labels[1] for watched in closure.bound)))
    return _Masks(whole, without_globals, int(digest(labels), 16) if labels else 0)


def _masked(key: str, mask: int) -> str:
    return (int(key, 16) ^ mask).to_bytes(16).hex()


def _binder(signature: inspect.Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments by name. `Signature.bind` is slow, so the most common case does without it."""
    names = list(signature.parameters)
    is_plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_plain and not kwargs and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        return signature.bind(*args, **kwargs).arguments

    return bind

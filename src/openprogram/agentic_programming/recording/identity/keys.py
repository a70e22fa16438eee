"""The key of a tool's call: the hash of its arguments, its source and the values bound to it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from openprogram.agentic_programming.context.scope import caller, current
from openprogram.agentic_programming.recording.identity import source
from openprogram.agentic_programming.recording.identity.changes import Changes
from openprogram.agentic_programming.recording.identity.closure import Binding, Closure
from openprogram.agentic_programming.recording.identity.contents import CODE
from openprogram.agentic_programming.recording.identity.memory import Data, Variable, Watched, lock
from openprogram.core import ownership
from openprogram.core.protocol import Bound, Effect, Once
from openprogram.core.values import encode, for_display, is_default
from openprogram.core.wire import digest


class Request(NamedTuple):
    """A call's encoded arguments, its key, and what it changes in memory.

    `subject` is what an approval is for, besides the arguments. It is None unless the tool needs one.
    """

    shown: dict[str, Any]
    key: str
    once: Once | None
    changes: Changes
    subject: Bound | None


def named(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `functools.partial` or a callable object as one that has a name and a docstring, which a tool needs."""
    if hasattr(function, "__name__"):
        return function
    inner = function.func if isinstance(function, functools.partial) else function
    copy: Any = functools.partial(function)  # of a partial, this is a copy
    copy.__name__ = getattr(inner, "__name__", type(inner).__name__)
    copy.__doc__ = inner.__doc__
    copy.__annotations__ = inspect.get_annotations(inner if hasattr(inner, "__name__") else type(inner).__call__)
    return copy  # type: ignore[no-any-return]


class Identity:
    """Works out the keys for one tool's calls."""

    def __init__(
        self, function: Callable[..., Any], effect: Effect, key: Callable[..., object] | None, approve: bool
    ) -> None:
        signature = inspect.signature(function)
        self._function = function
        self._name = function.__name__
        self._is_once = effect == "once"
        self._key = key
        self._needs_approval = approve
        self._bind = _binder(signature)
        self._defaults = {
            name: for_display(parameter.default)
            for name, parameter in signature.parameters.items()
            if parameter.default is not parameter.empty
        }
        self._closure: Closure | None = None
        self._labels: list[str] = []
        self._host_id = 0
        body = _body_of(function)
        self._library = ownership.library_behind(body)
        if self._library == ownership.library_of(caller().file):
            ownership.adopt(self._library)
        # The text is taken now, since the file may be edited while its old code runs.
        file = body.__code__.co_filename if inspect.isfunction(body) else ""
        self._texts = {file: source.lines_of(file)}

    def request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        shown = self._encoded_arguments(args, kwargs)
        # Naming a default must not make a new call.
        arguments = {name: value for name, value in shown.items() if not is_default(name, value, self._defaults)}
        with lock:
            closure, changes = self._look_at_memory()
            counted = list(closure.names)
            not_global = [watched for watched in counted if closure.bindings[watched] is not Binding.GLOBAL]
            run = current().run_info
            if run.shares_process:  # any request may change a server's globals
                changes.note_only(set(not_global))
            if not run.counts_globals:
                counted = not_global
            labels = [watched.label for watched in counted]
            bound = Bound()
            if self._is_once or self._needs_approval:
                bound = _bound_values(closure, counted, overridden=set(arguments))
        if self._is_once:
            author_key = digest([self._name, encode(self._key(*args, **kwargs))]) if self._key else ""
            key = digest([self._name, author_key or arguments, bound])
            once = Once(bound, author_key, self._defaults)
        else:
            key = digest([self._name, arguments, closure.code, labels])
            once = None
            bound.own["its source"] = closure.code
        return Request(shown, key, once, changes, subject=bound if self._needs_approval else None)

    def _encoded_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        as_data = for_display if self._key else encode
        try:
            return {name: as_data(value) for name, value in self._bind(args, kwargs).items()}
        except TypeError as error:
            raise type(error)(f"{self._name}(): {error}") from None

    def _look_at_memory(self) -> tuple[Closure, Changes]:
        """The function is traced again whenever the program has changed something that it is bound to."""
        if closure := self._closure:
            changes = self._caught_up(closure)
            if self._labels == [watched.label for watched in closure.names] and not closure.is_outdated():
                return closure, changes
        closure = self._closure = Closure(self._function, self._texts, self._library)
        changes = self._caught_up(closure)
        self._labels = [watched.label for watched in closure.names]
        return closure, changes

    def _caught_up(self, closure: Closure) -> Changes:
        host_id = id(current().host)
        if self._host_id != host_id:
            self._host_id = host_id
            for watched in closure.names:
                if isinstance(watched, Data):
                    watched.check_closely()
        changes = Changes(self._name, closure.names)
        changes.catch_up()
        return changes


def _bound_values(closure: Closure, counted: list[Watched], overridden: set[str]) -> Bound:
    """Code counts by its name alone, and a default does not count if the call gives another value."""
    bound = Bound()
    for watched in counted:
        name = closure.names[watched]
        binding = closure.bindings[watched]
        if not watched.label or (binding is Binding.DEFAULT and name.rstrip("'") in overridden):
            continue
        is_code = isinstance(watched, Variable) and isinstance(watched.value, CODE)
        values = bound.own if binding is Binding.OWN and not is_code else bound.shared
        values[name] = watched.label
        if isinstance(watched, Data):  # so that a tool which changes one part is still known by the others
            bound.shared |= {name + part: label for part, label in watched.part_labels.items()}
    return bound


def _body_of(function: Any) -> Any:
    """The function whose code runs, inside any `partial`, method, decorator or callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function) and not isinstance(function, type) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    return inspect.unwrap(getattr(function, "__func__", function))


def _binder(signature: inspect.Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments by name. `Signature.bind` is slow, so the most common case does without it."""
    names = list(signature.parameters)
    is_plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in signature.parameters.values())

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_plain and not kwargs and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        return signature.bind(*args, **kwargs).arguments

    return bind

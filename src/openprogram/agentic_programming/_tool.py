"""`@tool`: plain Python, recorded."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args, overload

from openprogram.agentic_programming._arguments import require_plain_function
from openprogram.agentic_programming._source import Source
from openprogram.agentic_programming.records import as_tool, record
from openprogram.core.annotations import annotations_of
from openprogram.core.protocol import Effect
from openprogram.core.values import decode, encode, for_display
from openprogram.core.wire import digest, dumps
from openprogram.errors import UnstorableValue

P = ParamSpec("P")
T = TypeVar("T")


@overload
def tool(function: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def tool(
    *, effect: Effect = "write", key: Callable[..., object] | None = None
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, effect: Effect = "write", key: Callable[..., object] | None = None
) -> Any:
    """Record a function's calls, so that a resume gets their results without running them again.

    A `read` changes nothing. A `write` may safely run again. A `once` never does: it is known by its name and its
    arguments, or by what `key` returns for them.
    """
    if effect not in get_args(Effect):
        raise ValueError(f'effect must be "read", "write" or "once", not {effect!r}')
    if key is not None and not (callable(key) and effect == "once"):
        raise TypeError('key must be a function of the tool\'s arguments, and goes with effect="once"')
    if function is None:
        return functools.partial(tool, effect=effect, key=key)
    require_plain_function("tool", function)
    name, signature = function.__name__, inspect.signature(function)
    source, result, bind = Source(function), _Result(function), _binder(signature)
    defaults = {
        p.name: dumps(for_display(p.default)) for p in signature.parameters.values() if p.default is not p.empty
    }

    @as_tool
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            given = bind(args, kwargs)
            shown = {parameter: (for_display if key else encode)(value) for parameter, value in given.items()}
        except TypeError as error:
            raise type(error)(f"{name}(): {error}") from None
        if key:
            identity = encode(key(*args, **kwargs))
        elif defaults:  # naming a default, or adding one to the tool, must not make a new call of it
            identity = {p: value for p, value in shown.items() if p not in defaults or dumps(value) != defaults[p]}
        else:
            identity = shown
        request = [name, identity] if effect == "once" else [name, identity, source.fingerprint]
        return record(
            name, shown, digest(request), effect, lambda: result.checked(function(*args, **kwargs)),
            rebuild=result.rebuild,
        )  # fmt: skip

    return call


def _binder(signature: inspect.Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments by name. `Signature.bind` costs a tenth of a replay, so the commonest case goes round it."""
    names = list(signature.parameters)
    is_plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_plain and not kwargs and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        return signature.bind(*args, **kwargs).arguments

    return bind


class _Result:
    """A tool's return annotation. Pydantic is loaded only for a value that is not plainly of that type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _annotation(self) -> Any:
        cells = getattr(self._function, "__closure__", None) or ()
        names = dict(zip(getattr(getattr(self._function, "__code__", None), "co_freevars", ()), cells, strict=False))
        enclosed = {name: cell.cell_contents for name, cell in names.items() if "empty" not in repr(cell)}
        return annotations_of(self._function, enclosed).get("return", Any)

    @functools.cached_property
    def _adapter(self) -> Any:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self._annotation)
        except PydanticUserError:
            return TypeAdapter(Any)

    def checked(self, value: Any) -> Any:
        if self._annotation is Any or type(value) is self._annotation:
            return value
        return self._validate(value)

    def rebuild(self, stored: Any) -> Any:
        missing: list[str] = []
        value = decode(stored, missing)
        if not missing:
            return value
        if self._annotation is Any:
            name = missing[0].rpartition(".")[2].rpartition(":")[2]
            raise UnstorableValue(f"{self._function.__name__} returns a {name}, so it needs a return annotation")
        return self._validate(value)

    def _validate(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value, by_name=True)
        except ValueError as error:
            raise UnstorableValue(
                f"The result of {self._function.__name__} does not fit its annotation: {error}"
            ) from None

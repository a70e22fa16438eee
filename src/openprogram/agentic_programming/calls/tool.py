"""`@tool`: plain Python, recorded."""

import functools
import json
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args, overload

from openprogram.agentic_programming.calls.arguments import require_plain_function
from openprogram.agentic_programming.context.awaiting import async_if
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.recording.identity import Identity, named
from openprogram.agentic_programming.recording.records import as_tool, perform, record
from openprogram.core.annotations import annotations_of
from openprogram.core.protocol import Effect
from openprogram.core.values import decode
from openprogram.errors import PermissionDenied, UnstorableValue

P = ParamSpec("P")
T = TypeVar("T")


@overload
def tool(function: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def tool(
    *, effect: Effect = "write", key: Callable[..., object] | None = None, approve: bool = False
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    effect: Effect = "write",
    key: Callable[..., object] | None = None,
    approve: bool = False,
) -> Any:
    """Record a function's calls, so that a resume gets their results without running them again.

    A `read` changes nothing. A `write` may safely run again. A `once` never does: it is known by its name and its
    arguments, or by what `key` returns for them. With `approve`, a person is asked before each call, and a no raises
    `PermissionDenied`.
    """
    if effect not in get_args(Effect):
        raise ValueError(f'effect must be "read", "write" or "once", not {effect!r}')
    if key is not None and not (callable(key) and effect == "once"):
        raise TypeError('key must be a function of the tool\'s arguments, and goes with effect="once"')
    if function is None:
        return functools.partial(tool, effect=effect, key=key, approve=approve)
    require_plain_function("tool", function)
    function = named(function)
    identity, result = Identity(function, effect, key), _Result(function)

    @as_tool
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        shown, call_key, other_keys, changes, subject = identity.request(args, kwargs)
        if approve:
            asked = {"tool": function.__name__, "arguments": shown, "subject": subject, "is_once": effect == "once"}
            if perform("approve", asked) != "yes":
                raise PermissionDenied(f"A person declined this call of {function.__name__}, so it did not run")
        with changes:
            return record(
                function.__name__, shown, call_key, effect,
                lambda: changes.run(lambda: result.checked(resolve(function(*args, **kwargs)))),
                rebuild=lambda stored: result.rebuild(changes.restore(stored)),
                read_correction=result.corrected, other_keys=other_keys, keyed=key is not None,
            )  # fmt: skip

    return async_if(function, call)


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

    def corrected(self, stored: Any) -> Any:
        """A person's value, given as JSON data, in the annotated type."""
        is_text = self._annotation is str and not isinstance(stored, str)
        return self.checked(json.dumps(stored) if is_text else decode(stored))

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

"""`@tool`: plain Python, recorded."""

import contextlib
import functools
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ParamSpec, TypeVar, get_args, overload

from openprogram.agentic_programming.calls.arguments import require_plain_function
from openprogram.agentic_programming.context.awaiting import async_if
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.identity import Identity, Request, named
from openprogram.agentic_programming.recording.records import answer_of, as_tool, record
from openprogram.core.advice import advised
from openprogram.core.annotations import annotations_of
from openprogram.core.failures import blame
from openprogram.core.protocol import Bound, Effect
from openprogram.core.values import Encoded, decode, encode
from openprogram.errors import PermissionDenied, UnstorableValue

P = ParamSpec("P")
T = TypeVar("T")

_JSON_TYPES = {int: "integer", float: "number", bool: "boolean", list: "array", dict: "object", type(None): "null"}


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
    identity = Identity(function, effect, key, approve)
    result = _Result(function)

    @as_tool
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        request = identity.request(args, kwargs)
        if request.subject:
            _require_approval(function.__name__, request, request.subject)

        def work() -> Encoded:
            return Encoded(encode(result.checked(resolve(function(*args, **kwargs))), whole=True))

        return record(
            function.__name__,
            request.shown,
            request.key,
            effect,
            functools.partial(request.changes.run, work),
            once=request.once,
            accepts=None if effect == "read" else result.schema,
            changes=request.changes,
            rebuild=result.rebuild,
            read_correction=result.corrected,
        )

    return async_if(function, call)


def _require_approval(name: str, request: Request, subject: Bound) -> None:
    asked = {"tool": name, "arguments": request.shown, "subject": asdict(subject), "is_once": bool(request.once)}
    scope = current()
    ticket = scope.host.perform(scope.place(), "approve", asked)
    if answer_of(ticket) != "yes":
        error = advised(PermissionDenied(f"A person declined this call of {name}, so it did not run"), is_declined=True)
        blame(error, (ticket.id,))  # if this ends the run, a resume asks again
        raise error


class _Result:
    """A tool's return annotation. Pydantic is loaded only for a value that is not plainly of that type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _annotation(self) -> Any:
        cells = getattr(self._function, "__closure__", None) or ()
        names = self._function.__code__.co_freevars if cells else ()
        enclosed = {}
        for name, cell in zip(names, cells, strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                enclosed[name] = cell.cell_contents
        return annotations_of(self._function, enclosed).get("return", Any)

    @functools.cached_property
    def _adapter(self) -> Any:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self._annotation)
        except PydanticUserError:
            return TypeAdapter(Any)

    @functools.cached_property
    def schema(self) -> dict[str, Any] | None:
        """What a person may give as the result of a call that has none. None if any value will do."""
        if self._annotation is Any or self._annotation is str:
            return None
        if isinstance(self._annotation, type) and self._annotation in _JSON_TYPES:
            return {"type": _JSON_TYPES[self._annotation]}
        from pydantic import PydanticUserError

        try:
            return self._adapter.json_schema(by_alias=False) or None
        except PydanticUserError:  # JSON cannot describe it
            return None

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

"""`@agentic_function`: a Python function as a node of the call graph, and as a tool for models."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from openprogram.agentic_programming.calls.arguments import require_plain_function
from openprogram.agentic_programming.calls.fields import apply_fields, may_have_fields
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.awaiting import async_if
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import CallGroup
from openprogram.agentic_programming.recording.marks import mark

P = ParamSpec("P")
T = TypeVar("T")

_preview = reprlib.Repr()
_preview.maxstring = _preview.maxother = 500


@overload
def agentic_function(function: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def agentic_function(*, as_tool: bool = True) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def agentic_function(function: Callable[..., Any] | None = None, /, *, as_tool: bool = True) -> Any:
    """Make a function part of the run that calls it, or of a new one. It runs again on resume, and its calls replay.

    Unless `as_tool` is false, agents in modules that define or import it may call it.
    A parameter's `Field(...)` gives its default, and its limits are enforced.
    """
    if function is None:
        return functools.partial(agentic_function, as_tool=as_tool)
    require_plain_function("agentic_function", function)
    has_fields = may_have_fields(function)

    @ambient
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if has_fields:
            bound = inspect.signature(function).bind(*args, **kwargs)
            apply_fields(function, bound.arguments)
            args = bound.args
            kwargs = bound.kwargs
        shown = [*map(_preview.repr, args), *(f"{name}={_preview.repr(value)}" for name, value in kwargs.items())]
        with CallGroup("function", function.__name__, ", ".join(shown)) as node:
            node.scope.functions += (marked,)
            result = resolve(function(*args, **kwargs))
            node.shows(result[:2000] if isinstance(result, str) else _preview.repr(result))
            return result

    marked = mark(async_if(function, call), "function" if as_tool else "hidden")
    return marked

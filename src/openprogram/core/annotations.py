"""A function's annotations as types."""

import inspect
import typing
from collections.abc import Callable
from typing import Any


def annotations_of(function: Callable[..., Any], names: dict[str, Any] | None = None) -> dict[str, Any]:
    """A function's annotations as types. One that cannot be resolved counts as absent."""
    inner = inspect.unwrap(function)
    resolved: dict[str, Any] = {}
    for name, annotation in getattr(inner, "__annotations__", {}).items():
        holder = type("holder", (), {"__annotations__": {name: annotation}})
        try:
            resolved |= typing.get_type_hints(
                holder, getattr(inner, "__globals__", {}), names or {}, include_extras=True
            )
        except (NameError, TypeError, AttributeError, SyntaxError):
            continue
    return resolved

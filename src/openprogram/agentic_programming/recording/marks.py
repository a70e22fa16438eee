"""Which of our decorators made a function."""

from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Mark = Literal["function", "hidden", "tool"]


def mark(function: Callable[P, T], what: Mark) -> Callable[P, T]:
    function.__openprogram__ = what  # type: ignore[attr-defined]
    return function


def mark_of(value: object) -> Mark | None:
    """Which decorator made this value. It looks only at real functions: a mock has every attribute."""
    return vars(value).get("__openprogram__") if isinstance(value, type(mark)) else None

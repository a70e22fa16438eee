"""`conditional`: take one of two branches."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from openprogram.agentic_programming.calls.arguments import require_action, require_check
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.judging import Check, judge

T = TypeVar("T")


@overload
def conditional(condition: Check, context: Any = "", *, if_true: Callable[[], T], if_false: Callable[[], T]) -> T: ...
@overload
def conditional(condition: Check, context: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T: ...
@overload
def conditional(
    condition: Check, context: Any = "", if_true: Callable[[], T] | None = None, if_false: Callable[[], T] | None = None
) -> T | str: ...
@ambient
def conditional(
    condition: Check, context: Any = "", if_true: Callable[[], T] | None = None, if_false: Callable[[], T] | None = None
) -> T | str:
    """The result of `if_true` if `condition` holds for `context`, else of `if_false`. An omitted branch gives ""."""
    require_check("condition", condition)
    for name, action in (("if_true", if_true), ("if_false", if_false)):
        if action is not None:
            require_action(name, action)
    chosen = if_true if judge(condition, context).holds else if_false
    return "" if chosen is None else resolve(chosen())

"""`validate_and_retry`: check a result, and try again if it falls short."""

from collections.abc import Callable
from typing import TypeVar

from openprogram.agentic_programming.calls.arguments import require_action, require_check, require_count
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.control_flow._tries import try_until
from openprogram.agentic_programming.judging import Check

T = TypeVar("T")


@ambient
def validate_and_retry(
    action: Callable[..., T],
    check: Check,
    retry: Callable[..., T] | None = None,
    max_retries: int = 2,
    *,
    strict: bool = False,
) -> T:
    """Run `action`, then `retry` up to `max_retries` times, until a result passes `check`.

    A `retry` with one required parameter receives `Previous`. Out of tries, the last result is returned and the run
    is incomplete; with `strict`, `CheckNotMet` is raised.
    """
    retry = action if retry is None else retry
    require_action("action", action)
    require_action("retry", retry)
    require_check("check", check)
    require_count("max_retries", max_retries, 0)
    return try_until("validate_and_retry", action, retry, check, max_retries + 1, strict)

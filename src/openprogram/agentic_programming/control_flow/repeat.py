"""`repeat_until`: do something in rounds until its result is good enough."""

from collections.abc import Callable
from typing import TypeVar

from openprogram.agentic_programming.calls.arguments import require_action, require_check, require_count
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.control_flow._tries import try_until
from openprogram.agentic_programming.judging import Check

T = TypeVar("T")


@ambient
def repeat_until(action: Callable[..., T], condition: Check, max_rounds: int = 5, *, strict: bool = False) -> T:
    """Run `action` until its result meets `condition`.

    An action with one required parameter receives `Previous`, or None in the first round. Out of rounds, the last
    result is returned and the run is incomplete; with `strict`, `CheckNotMet` is raised.
    """
    require_action("action", action)
    require_check("condition", condition)
    require_count("max_rounds", max_rounds, 1)
    return try_until("repeat_until", action, action, condition, max_rounds, strict)

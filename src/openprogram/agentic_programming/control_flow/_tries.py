"""The loop behind `validate_and_retry` and `repeat_until`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from openprogram.agentic_programming.calls import lacks
from openprogram.agentic_programming.calls.asking import noting_replies
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.judging import Check, judge
from openprogram.core.notices import Notice
from openprogram.errors import CheckNotMet

T = TypeVar("T")


class Previous(NamedTuple):
    """The last try: its result, why that did not pass, and its number, counted from 1."""

    result: Any
    reason: str
    number: int


def try_until(
    primitive: str, first: Callable[..., T], later: Callable[..., T], check: Check, tries: int, strict: bool
) -> T:
    previous = None
    with noting_replies() as replies, lacks.collecting() as lacking:
        for number in range(1, tries + 1):
            lacks.withdraw(lacking)
            result = resolve(_call(later if previous else first, previous))
            verdict = judge(check, result)
            if verdict.holds:
                return result
            previous = Previous(result, verdict.reason, number)
    scope = current()
    wanted = repr(check) if isinstance(check, str) else f"the check on line {scope.place().line}"
    message = f"{primitive} did not meet {wanted} in {tries} {'try' if tries == 1 else 'tries'}. {verdict.reason}"
    if strict or scope.run_info.strict:
        raise CheckNotMet(message, result, verdict.reason)
    lacks.report(Notice(message, wanted, missing="check", blame=tuple(replies)))
    return result


def _call(action: Callable[..., T], previous: Previous | None) -> T:
    try:
        parameters = list(inspect.signature(action).parameters.values())
    except ValueError:  # some built-ins have no signature
        parameters = []
    required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(required) != 1:
        return action()
    parameter = required[0]
    if parameter.kind is parameter.KEYWORD_ONLY:
        return action(**{parameter.name: previous})
    return action(previous)

"""`route`: let a model pick one of several options."""

from collections.abc import Sequence
from typing import Any, LiteralString, TypeVar, overload

from openprogram.agentic_programming.calls.arguments import require_options, require_text
from openprogram.agentic_programming.judging import choose

Option = TypeVar("Option", bound=str)
WrittenOption = TypeVar("WrittenOption", bound=LiteralString)  # pyright keeps literals only under this bound


@overload
def route(
    question: str, options: list[WrittenOption] | tuple[WrittenOption, ...], context: Any = ""
) -> WrittenOption: ...
@overload
def route(question: str, options: Sequence[Option], context: Any = "") -> Option: ...
def route(question: str, options: Sequence[str], context: Any = "") -> str:
    """The option that best answers `question` for `context`."""
    require_text("question", question)
    return choose(question, require_options(options), context)

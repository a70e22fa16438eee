"""Recorded facts from outside the program: the time, and a person's answer."""

from collections.abc import Sequence
from datetime import datetime

from openprogram.agentic_programming.calls.arguments import require_options, require_text
from openprogram.agentic_programming.recording.records import as_tool, perform


@as_tool
def now() -> datetime:
    """The date and time, with the local offset. A resume gets the same one."""
    return datetime.fromisoformat(perform("now", {}))


@as_tool
def ask_user(question: str, options: Sequence[str] | None = None) -> str:
    """Ask the person who runs the workflow. With options, the answer is one of them."""
    require_text("question", question)
    choices = None if options is None else require_options(options)
    answer: str = perform("ask_user", {"question": question, "options": choices})
    return answer

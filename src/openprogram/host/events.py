"""What a run tells its listener as it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from openprogram.journal.views import CallInfo

EventType = Literal["attempt", "plan", "start", "end", "text", "print", "notice", "warning", "revision", "progress"]


@dataclass(frozen=True, slots=True)
class Event:
    """`start` and `end` carry a `call`; a replayed call has only its `end`. The others carry `text`.

    That is the attempt's number, the planned code, a piece of a streaming reply, what the workflow printed, a notice
    from a provider, a warning, or the error that sent a draft back to the Planner.
    """

    type: EventType
    run: str
    text: str = ""
    call: CallInfo | None = None


Listener = Callable[[Event], object]
Asker = Callable[[str, list[str] | None], str | None]
"""Puts a question to a person. None means that there is no answer now."""

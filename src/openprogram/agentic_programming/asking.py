"""One model request, and the reading of its reply."""

import re
from dataclasses import dataclass

from openprogram.agentic_programming.records import answer_of
from openprogram.agentic_programming.scope import current
from openprogram.core.failures import blame
from openprogram.core.protocol import ModelRequest, Reply
from openprogram.core.wire import load
from openprogram.errors import ModelError

_TAGS = "think|thinking|thought|reasoning|reflection|scratchpad"
_OPENING = re.compile(rf"<(?:{_TAGS})>", re.IGNORECASE)
_CLOSING = re.compile(rf"</(?:{_TAGS})>", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    """A reply and the id of its record, which is blamed if the reply turns out to be of no use."""

    reply: Reply
    record: int

    def text(self) -> str:
        """The reply without the reasoning that leads it. A tag further on is part of the answer."""
        text = self.reply.text
        opening, closing = _OPENING.search(text), _CLOSING.search(text)
        opened = bool(opening and not text[: opening.start()].strip())
        if closing and (opened or (not opening and text[closing.end() : closing.end() + 1] in ("", "\n"))):
            text = text[closing.end() :].lstrip()
        elif opened:
            text = ""
        if not text.strip():
            raise unusable(ModelError("The model reasoned, but gave no answer"), self)
        return text


def ask(request: ModelRequest) -> Answer:
    scope = current()
    ticket = scope.host.ask(scope.place(), request)
    return Answer(answer_of(ticket, lambda reply: load(Reply, reply)), ticket.id)


def unusable(error: Exception, *answers: Answer) -> Exception:
    """The error, with these replies counted as its failures, so that a later attempt asks anew."""
    blame(error, tuple(answer.record for answer in answers))
    return error


def after_reasoning(text: str) -> str:
    """All after the last closing tag, opened or not. Nothing is left of reasoning that never closes."""
    return _OPENING.split(_CLOSING.split(text)[-1])[0]

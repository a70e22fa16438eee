"""One model request, and the reading of its reply."""

from dataclasses import dataclass

from openprogram.agentic_programming.calls.collector import Collector
from openprogram.agentic_programming.calls.reasoning import after_reasoning
from openprogram.agentic_programming.calls.text_feed import TextFeed, listening
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import answer_of
from openprogram.core.failures import blame
from openprogram.core.protocol import ModelRequest, Reply
from openprogram.core.wire import load
from openprogram.errors import ModelError

_replies: Collector[int] = Collector("replies")
noting_replies = _replies.collecting
"""The records of the replies that a block gets."""


@dataclass(frozen=True)
class Answer:
    """A reply and the id of its record, which is blamed if the reply turns out to be of no use."""

    reply: Reply
    record: int

    def text(self) -> str:
        """The reply without the reasoning that leads it."""
        text = after_reasoning(self.reply.text)
        if not text.strip():
            raise unusable(ModelError("The model reasoned, but gave no answer"), self)
        return text


def require_model(model: object) -> None:
    if model is None or isinstance(model, str):
        return
    if isinstance(model, list | tuple):
        raise TypeError(
            'model takes one model, not a list. For a fallback, write Model("openai:A", fallback="openai:B")'
        )
    raise TypeError(
        f'model takes a name such as "openai:NAME" or a Model(...), not an object of type {type(model).__name__}. '
        "OpenProgram makes its own client, from variables such as OPENAI_API_KEY and OPENAI_BASE_URL"
    )


def ask(request: ModelRequest, feed: TextFeed | None = None) -> Answer:
    """The reply streams into `feed`, in place of an earlier one that the caller did not `keep`."""
    scope = current()
    if feed:
        feed.start_over()
    token = listening.set(feed if feed and feed.on_text else None)
    try:
        ticket = scope.host.ask(scope.place(), request)
    finally:
        listening.reset(token)
    _replies.add(ticket.id)
    return Answer(answer_of(ticket, lambda reply: load(Reply, reply)), ticket.id)


def unusable(error: Exception, *answers: Answer) -> Exception:
    """The error, with these replies counted as its failures, so that a later attempt asks anew."""
    blame(error, tuple(answer.record for answer in answers))
    return error

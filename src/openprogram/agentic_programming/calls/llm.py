"""`llm`: one model call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from openprogram.agentic_programming.calls.arguments import require_text
from openprogram.agentic_programming.calls.asking import ask, require_model
from openprogram.agentic_programming.calls.history import History, Turns
from openprogram.agentic_programming.calls.images import Picture, load_images
from openprogram.agentic_programming.calls.output import Output
from openprogram.agentic_programming.calls.text_feed import OnReset, OnText, TextFeed
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.scope import CallGroup
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import as_text
from openprogram.core.wire import digest
from openprogram.errors import ContextOverflow

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


class LlmOptions(TypedDict, total=False):
    system: str | None
    model: str | None
    images: Sequence[Picture]
    history: Turns | None
    on_text: OnText | None
    on_reset: OnReset | None


@overload
def llm(prompt: str, *, output: None = None, **options: Unpack[LlmOptions]) -> str: ...
@overload
def llm(prompt: str, *, output: "TypeForm[T]", **options: Unpack[LlmOptions]) -> T: ...
@overload
def llm(prompt: str, *, output: object, **options: Unpack[LlmOptions]) -> Any: ...
@ambient
def llm(
    prompt: str,
    *,
    output: Any = None,
    system: str | None = None,
    model: str | None = None,
    images: Sequence[Picture] = (),
    history: Turns | None = None,
    on_text: OnText | None = None,
    on_reset: OnReset | None = None,
) -> Any:
    """Ask a model once, with no tools. Returns its text, or a value of the type `output`.

    The model sees the earlier turns in `history`, and the new ones are added to it. `on_text` gets the reply in
    pieces, and `on_reset` is called when the pieces so far are void.
    """
    require_text("prompt", prompt)
    require_model(model)
    wanted = Output(output)
    past = History(history)
    feed = TextFeed(on_text, on_reset)
    task = Message("user", prompt, images=load_images(images))
    messages = (*wanted.system(system), task)
    with CallGroup("llm", "llm", prompt, asked=past.before_prompt(messages), accepts=wanted.schema) as node:
        if node.correction:
            value = wanted.from_data(node.correction.value)
            text = as_text(node.correction.value)
        else:
            intent = digest(["llm", system, past.messages, task, wanted.schema])
            value, text = _answer(messages, model, wanted, past, feed, intent)
        value = node.scope.corrected_reply(value)
        feed.keep(text)
        node.shows(value)
    past.extend([task, Message("assistant", text)])
    return value


def _answer(
    messages: tuple[Message, ...], model: str | None, wanted: Output, past: History, feed: TextFeed, intent: str
) -> tuple[Any, str]:
    while True:
        request = ModelRequest(past.before_prompt(messages), model, schema=wanted.schema, intent=intent)
        try:
            return wanted.read(request, ask(request, feed), feed)
        except ContextOverflow:
            if not past.make_room():
                raise

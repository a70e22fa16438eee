"""Our messages as Pydantic AI's, and the reasoning that a model wants back, as a reply's `opaque`."""

import base64
import itertools
from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages as ai

from openprogram.core.protocol import Message
from openprogram.models.api import repaired

_KEPT = ("id", "provider_name", "provider_details")


def opaque_of(response: ai.ModelResponse) -> dict[str, Any] | None:
    """The reply's parts in order: reasoning whole, and the others without what the message holds and trimming cuts."""
    parts = []
    for part in response.parts:
        if isinstance(part, ai.ThinkingPart | ai.TextPart | ai.ToolCallPart):
            names = (*_KEPT, "content", "signature") if isinstance(part, ai.ThinkingPart) else _KEPT
            parts.append(
                {"kind": part.part_kind} | {name: getattr(part, name) for name in names if getattr(part, name)}
            )
    if all(part.keys() == {"kind"} for part in parts):
        return None
    # Anthropic reports here that it dropped stale reasoning, and the library then asks for that from the start.
    dropped = (response.provider_details or {}).get("input_transformations")
    return {
        "parts": parts,
        "provider_name": response.provider_name,
        "model_name": response.model_name,
        "provider_details": {"input_transformations": dropped} if dropped else None,
    }


def history(messages: tuple[Message, ...], *, with_reasoning: bool) -> list[ai.ModelMessage]:
    """The system messages become the last request's instructions, which is where the library caches them."""
    names = {call.id: repaired(call).name for message in messages for call in message.tool_calls}
    spoken = [message for message in messages if message.role != "system"]
    turns: list[ai.ModelMessage] = []
    for is_assistant, group in itertools.groupby(spoken, lambda message: message.role == "assistant"):
        if is_assistant:
            turns += (_response(message, _kept(message) if with_reasoning else {}) for message in group)
        else:
            turns.append(ai.ModelRequest([_request_part(message, names) for message in group]))
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    if system.strip() and isinstance(turns[-1], ai.ModelRequest):
        turns[-1].instructions = _encodable(system)
    return turns


def _request_part(message: Message, tool_names: dict[str, str]) -> ai.ModelRequestPart:
    images = [ai.BinaryContent(base64.b64decode(image.data), media_type=image.media_type) for image in message.images]
    text = _encodable(message.text) if message.text.strip() else ""
    content: Any = text or "(nothing)"  # Claude refuses blanks
    if images:
        content = [*images, text] if text else images
    if message.role != "tool":
        return ai.UserPromptPart(content)
    id_ = message.tool_call_id
    return ai.ToolReturnPart(tool_names[id_], content, id_, outcome="failed" if message.is_error else "success")


def _response(message: Message, kept: dict[str, Any]) -> ai.ModelResponse:
    about = {name: kept.get(name) for name in ("provider_name", "model_name", "provider_details")}
    return ai.ModelResponse(list(_response_parts(message, kept.get("parts", []))), **about)  # type: ignore[arg-type]


def _response_parts(message: Message, layout: list[dict[str, Any]]) -> Iterator[ai.ModelResponsePart]:
    texts = [_encodable(message.text)] if message.text.strip() else []
    calls = [*map(repaired, message.tool_calls)]
    fallback = [{"kind": "text"}] + [{"kind": "tool-call"} for _ in calls]  # for what the layout has no place for
    for part in layout + fallback:
        fields = {name: part[name] for name in _KEPT if name in part}
        if part["kind"] == "thinking":
            yield ai.ThinkingPart(part.get("content", ""), signature=part.get("signature"), **fields)
        elif part["kind"] == "text" and texts:
            yield ai.TextPart(texts.pop(), **fields)
        elif part["kind"] == "tool-call" and calls:
            call = calls.pop(0)
            yield ai.ToolCallPart(call.name, _encodable(call.arguments), call.id, **fields)


def _kept(message: Message) -> dict[str, Any]:
    return message.opaque if isinstance(message.opaque, dict) else {}


def _encodable(text: str) -> str:
    """A file name that is not UTF-8 leaves lone surrogates in a str, which the SDKs cannot send."""
    return text.encode(errors="replace").decode()

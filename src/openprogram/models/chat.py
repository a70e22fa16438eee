"""Chat Completions requests."""

from collections.abc import Collection, Iterator
from typing import Any

from openprogram.core.protocol import Image, Message, ModelRequest
from openprogram.models import structured
from openprogram.models.api import Api, Option, Turn, function_tools, repaired
from openprogram.models.base import Control
from openprogram.models.chat_reply import Completion
from openprogram.models.endpoints import Endpoint, header_variables
from openprogram.models.faults import Fault
from openprogram.models.http import Route, StallTimeouts

_REASONING = ("reasoning_content", "reasoning_details")


class ChatApi(Api):
    """`openai:NAME` at any address but OpenAI's own. It uses no SDK, since importing one delays the first call."""

    speaks_chat = True

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        headers = header_variables("OPENAI") if endpoint.from_environment else {}
        self._route = Route(endpoint, "/chat/completions", headers, StallTimeouts(progress=300, silence=60))

    def options(self, request: ModelRequest) -> set[Option]:
        options: set[Option] = {*super().options(request), "stream_options", "omit_blank_reasoning"}
        if request.max_tokens:
            options.add("max_completion_tokens")
        return options

    async def send(self, request: ModelRequest, options: Collection[Option], control: Control) -> Turn:
        limit_name = "max_completion_tokens" if "max_completion_tokens" in options else "max_tokens"
        body = {
            "model": self.endpoint.model,
            "messages": list(_messages(request.messages, options)),
            "tools": function_tools(request) or None,
            "response_format": _response_format(request) if "schema" in options else None,
            limit_name: request.max_tokens,
            "temperature": request.temperature if "temperature" in options else None,
            "reasoning_effort": request.effort if "effort" in options else None,
            "stream": True,
            "stream_options": {"include_usage": True} if "stream_options" in options else None,
        }
        if "logprobs" in options:
            body |= {"logprobs": True, "top_logprobs": 5}
        completion = Completion(control.on_text)
        try:
            await self._route.post({name: value for name, value in body.items() if value is not None}, completion)
        except Fault as fault:
            fault.tokens = completion.billed_for(fault)
            raise
        return completion.turn(request)


def _response_format(request: ModelRequest) -> dict[str, Any] | None:
    schema = structured.reply_schema(request)
    if schema is None:
        return None
    strict = structured.strict_schema(schema, allow_optional=False)
    form = {"name": "reply", "schema": strict or schema, "strict": strict is not None}
    return {"type": "json_schema", "json_schema": form}


def _messages(messages: tuple[Message, ...], options: Collection[Option]) -> Iterator[dict[str, Any]]:
    images: list[Image] = []  # a tool's message can hold only text, so its images follow the last result
    sends_reasoning = "past_reasoning" in options
    has_reasoning = sends_reasoning and any("reasoning_content" in _stored_reasoning(message) for message in messages)
    # DeepSeek wants the field on every turn, even a blank one. Other servers reject it.
    blank = {"reasoning_content": ""} if has_reasoning or "omit_blank_reasoning" not in options else {}
    for message, following in zip(messages, (*messages[1:], None), strict=False):
        if message.role == "assistant":
            yield blank | _assistant(message, _stored_reasoning(message) if sends_reasoning else {})
        elif message.role == "tool":
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text}
            images += message.images
            if images and (following is None or following.role != "tool"):
                yield {"role": "user", "content": _content("", images)}
                images = []
        else:
            yield {"role": message.role, "content": _content(message.text, message.images)}


def _stored_reasoning(message: Message) -> dict[str, Any]:
    return message.opaque if isinstance(message.opaque, dict) else {}


def _assistant(message: Message, kept: dict[str, Any]) -> dict[str, Any]:
    if not message.tool_calls:
        return {"role": "assistant", "content": message.text}
    extras = kept.get("extra_content", {})
    calls = []
    for position, call in enumerate(map(repaired, message.tool_calls)):
        entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        if str(position) in extras:
            entry["extra_content"] = extras[str(position)]
        calls.append(entry)
    reasoning = {name: kept[name] for name in _REASONING if name in kept}
    return {**reasoning, "role": "assistant", "content": message.text or None, "tool_calls": calls}


def _content(text: str, images: Collection[Image]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    parts = [{"type": "image_url", "image_url": {"url": f"data:{i.media_type};base64,{i.data}"}} for i in images]
    return [*parts, {"type": "text", "text": text}] if text else parts

"""Chat Completions: OpenAI, Ollama, and the many servers that nearly speak their protocol."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from openprogram.core.protocol import Image, Message, ModelRequest, Reply, ToolCall
from openprogram.models import structured
from openprogram.models.hosted import (
    Assembly,
    HostedProvider,
    Service,
    accepted,
    as_count,
    as_object,
    as_text,
    number_variable,
)
from openprogram.models.prices import Tokens
from openprogram.models.retry import Fault
from openprogram.models.stream import StallTimeouts

_OPENAI_URL = "https://api.openai.com/v1"
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_length")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


@dataclass
class _Call:
    index: Any
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None  # Gemini's signature of its reasoning

    def is_whole(self) -> bool:
        ends_well = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return ends_well and as_object("".join(self.arguments)) is not None


class _Completion(Assembly):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._logprobs: list[Any] = []
        self._cut_off = False

    def add(self, event: dict[str, Any]) -> bool:
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            self._count(usage)
        delta = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        if text := _visible(delta.get("content")):
            self._text.append(text)
            self.on_text(text)
        self._reasoning.append(as_text(delta.get("reasoning_content")))
        self.declined += as_text(delta.get("refusal"))
        calls = delta.get("tool_calls") or delta.get("function_call") or []
        for part in calls if isinstance(calls, list) else [calls]:
            self._add_call(part, streamed=bool(choice.get("delta")))
        if isinstance(logprobs := choice.get("logprobs"), dict):
            self._logprobs += logprobs.get("content") or []
        if finish := as_text(choice.get("finish_reason")).lower():
            if finish in _BROKEN_OFF:
                raise Fault("passing", f"the reply broke off ({finish})")
            if finish == "content_filter":
                self.declined += " (content filter)"
            self.finished = True
            self._cut_off |= finish in _CUT_OFF
        return any(value for name, value in delta.items() if name != "role")

    def _count(self, usage: dict[str, Any]) -> None:
        details = usage.get("prompt_tokens_details") or {}
        self.tokens = Tokens(
            input=as_count(usage.get("prompt_tokens") or usage.get("input_tokens")),
            output=as_count(usage.get("completion_tokens") or usage.get("output_tokens")),
            cache_read=as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
            cache_write=as_count(details.get("cache_write_tokens")),
        )

    def _add_call(self, part: dict[str, Any], *, streamed: bool) -> None:
        function = part.get("function") or part
        index, id_, name = part.get("index"), as_text(part.get("id")), as_text(function.get("name"))
        arguments = as_text(function.get("arguments", function.get("parameters")))
        call = self._continued(index, id_, name, arguments) if streamed else None
        if call is None:
            self._calls.append(call := _Call(index))
        elif not name and arguments.startswith("{") and call.arguments == ["{}"]:
            call.arguments.clear()  # a placeholder
        elif arguments.lstrip().startswith("{") and call.is_whole():
            self._calls.append(call := _Call(index, name="" if name else call.name))
        call.id = call.id or id_
        call.name += "" if name == call.name else name
        call.arguments += [arguments] if arguments else []
        call.extra_content = part.get("extra_content") or call.extra_content

    def _continued(self, index: Any, id_: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment belongs to. Servers omit indexes and ids, or give every call the same one."""
        candidates = [call for call in self._calls if index in (None, call.index)]
        if not candidates:
            return None
        if not name:
            return next((call for call in reversed(candidates) if id_ and call.id == id_), candidates[-1])
        call = candidates[-1]
        other_id = bool(id_ and call.id and id_ != call.id)
        other_name = call.name not in ("", name) and bool(call.arguments or index is None)
        starts_over = bool(call.arguments) and index is None and as_object(arguments) is not None
        return None if other_id or other_name or starts_over else call

    def reply(self, request: ModelRequest) -> Reply:
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments).strip() or "{}") for call in self._calls)
        # Some reasoning models refuse a tool's result unless their reasoning comes back with the call.
        kept = {
            "reasoning_content": "".join(self._reasoning) if calls else "",
            "extra_content": {str(n): call.extra_content for n, call in enumerate(self._calls) if call.extra_content},
        }
        probabilities = None
        if request.choices:
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                probabilities = structured.probabilities(request.choices, self._logprobs)
        opaque = {name: value for name, value in kept.items() if value} or None
        return Reply("".join(self._text), calls, opaque, self._cut_off, probabilities)


class OpenAIProvider(HostedProvider):
    """`openai:NAME` or `ollama:NAME`."""

    path = "/chat/completions"
    assembly = _Completion
    optional = ("response_format", "logprobs", "stream_options", "max_completion_tokens", "temperature")

    def __init__(self, family: str, model: str) -> None:
        super().__init__(_ollama() if family == "ollama" else _openai(), model)

    def connect(self, **options: Any) -> Any:
        import openai

        if self.service.family == "openai":
            return openai.OpenAI(api_key=self.key, admin_api_key="", **options)
        # The SDK would send Ollama these from the OPENAI_* variables.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.Omit())
        headers["Authorization"] = "Bearer ollama"
        return openai.OpenAI(api_key="ollama", admin_api_key="", default_headers=headers, **options)

    def body(self, request: ModelRequest, without: Collection[str]) -> dict[str, Any]:
        old_limit = self.service.family == "ollama" or "max_completion_tokens" in without
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools]
        body = {
            "model": self.model,
            "messages": list(_messages(request.messages)),
            "tools": [{"type": "function", "function": tool} for tool in tools] or None,
            "response_format": self._response_format(request),
            "max_tokens" if old_limit else "max_completion_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.choices and "logprobs" not in without:
            body |= {"logprobs": True, "top_logprobs": 5}
        return {name: value for name, value in body.items() if value is not None and name not in without}

    def _response_format(self, request: ModelRequest) -> dict[str, Any] | None:
        schema = structured.reply_schema(request)
        # Other servers hold the whole turn to the schema, so the model could never call a tool.
        if schema is None or (request.tools and self.service.url != _OPENAI_URL):
            return None
        strict = structured.strict_schema(schema, allow_optional=False)
        form = {"name": "reply", "schema": strict or schema, "strict": strict is not None}
        return {"type": "json_schema", "json_schema": form}


def _openai() -> Service:
    url = os.environ.get("OPENAI_BASE_URL", "").strip().rstrip("/") or _OPENAI_URL
    return Service("openai", url, "OPENAI_BASE_URL", "OPENAI_API_KEY", context_tokens=128_000)


def _ollama() -> Service:
    url = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/").removesuffix("/v1")
    if "://" not in url:
        url = f"http://{'127.0.0.1' if url[:1] in ('', ':') else ''}{url}"
        with contextlib.suppress(ValueError):  # `check` reports it
            parts = urlsplit(url)
            url = f"http://{parts.netloc}{'' if parts.port else ':11434'}{parts.path}"
    context_tokens = int(number_variable("OLLAMA_CONTEXT_LENGTH", least=0) or 4096)
    # Ollama is silent while it loads a model, and while the model writes a tool call.
    return Service("ollama", f"{url}/v1", "OLLAMA_HOST", None, context_tokens, StallTimeouts(progress=600, silence=600))


def _messages(messages: tuple[Message, ...]) -> Iterator[dict[str, Any]]:
    images: list[Image] = []  # a tool's message can hold only text, so its images follow the last result
    for message, following in zip(messages, (*messages[1:], None), strict=False):
        if message.role == "assistant":
            yield _assistant(message)
        elif message.role == "tool":
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text}
            images += message.images
            if images and (following is None or following.role != "tool"):
                yield {"role": "user", "content": _content("", images)}
                images = []
        else:
            yield {"role": message.role, "content": _content(message.text, message.images)}


def _assistant(message: Message) -> dict[str, Any]:
    if not message.tool_calls:
        return {"role": "assistant", "content": message.text}
    kept = dict(message.opaque) if isinstance(message.opaque, dict) else {}
    extras = kept.pop("extra_content", {})
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        | ({"extra_content": extras[str(n)]} if str(n) in extras else {})
        for n, call in enumerate(map(accepted, message.tool_calls))
    ]
    return {**kept, "role": "assistant", "content": message.text or None, "tool_calls": calls}


def _content(text: str, images: Collection[Image]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    parts = [{"type": "image_url", "image_url": {"url": f"data:{i.media_type};base64,{i.data}"}} for i in images]
    return [*parts, {"type": "text", "text": text}] if text else parts


def _visible(content: Any) -> str:
    """The text of a content field, which may be a list of parts with reasoning among them."""
    if isinstance(content, list):
        return "".join(map(_visible, content))
    if isinstance(content, dict) and ("type" in content or "text" in content):
        return _visible(content.get("text")) if content.get("type") in (None, "text", "output_text") else ""
    return as_text(content)

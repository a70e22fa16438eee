"""Anthropic's Messages API."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.extras import require_extra
from openprogram.core.protocol import Message, ModelRequest, Reply, ToolCall
from openprogram.models import structured
from openprogram.models.hosted import Assembly, HostedProvider, Service, accepted, as_count, as_object, as_text
from openprogram.models.prices import Tokens

_THINKING = ("thinking", "redacted_thinking")
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "pause_turn", "schema_enforcement_failed")
_CACHE = {"type": "ephemeral"}


@dataclass
class _Block:
    start: dict[str, Any]
    added: dict[str, list[str]] = field(default_factory=dict)

    def whole(self) -> dict[str, Any]:
        grown = {name: as_text(self.start.get(name)) + "".join(parts) for name, parts in self.added.items()}
        return {"type": None, **self.start, **grown}


class _Turn(Assembly):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._blocks: list[_Block] = []
        self._by_index: dict[Any, _Block] = {}
        self._usage: dict[str, int] = {}
        self._cut_off = False

    def add(self, event: dict[str, Any]) -> bool:
        kind = event.get("type")
        if kind == "content_block_start":
            self._by_index[event.get("index")] = self._start(event["content_block"])
        elif kind == "content_block_delta":
            self._grow(event.get("index"), event["delta"])
        elif kind == "message_stop":
            self.finished = True
        else:
            message = event.get("message") or {**event, **(event.get("delta") or {})}
            content = message.get("content") or []
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                self._start(block)
            self._count(message.get("usage") or {})
            if stop := message.get("stop_reason"):
                self.finished, self._cut_off = True, stop in _CUT_OFF
                if stop == "refusal":
                    self.declined = as_text((message.get("stop_details") or {}).get("explanation")) or "(refusal)"
        return kind in ("content_block_start", "content_block_delta")

    def _start(self, start: dict[str, Any]) -> _Block:
        if start.get("type") == "text" and start.get("text"):
            self.on_text(as_text(start["text"]))
        self._blocks.append(_Block(start))
        return self._blocks[-1]

    def _grow(self, index: Any, delta: dict[str, Any]) -> None:
        if index not in self._by_index:
            self._by_index[index] = self._start({"type": "text" if "text" in delta else None})
        for name in ("text", "thinking", "signature", "partial_json"):
            if name in delta:
                self._by_index[index].added.setdefault(name, []).append(as_text(delta[name]))
        if delta.get("text"):
            self.on_text(as_text(delta["text"]))

    def _count(self, usage: dict[str, Any]) -> None:
        self._usage |= {name: count for name, value in usage.items() if (count := as_count(value))}
        fresh, output, read, written = (
            self._usage.get(f"{name}_tokens", 0)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        self.tokens = Tokens(fresh + read + written, output, read, written)

    def reply(self, request: ModelRequest) -> Reply:
        blocks = [block.whole() for block in self._blocks]
        text = "".join(as_text(block.get("text")) for block in blocks if block["type"] == "text")
        calls = tuple(
            ToolCall(
                as_text(b.get("id")), as_text(b.get("name")), b.get("partial_json") or as_text(b.get("input")) or "{}"
            )
            for b in blocks
            if b["type"] == "tool_use"
        )
        # Thinking must go back unchanged and in its place, so the places of the other blocks are kept too.
        layout = [block if block["type"] in _THINKING else {"type": block["type"]} for block in blocks]
        thought = any(block["type"] in _THINKING for block in blocks)
        return Reply(text, calls, layout if thought else None, self._cut_off)


class AnthropicProvider(HostedProvider):
    """`anthropic:NAME`. The API has no `temperature`, so a request's is ignored."""

    path = "/v1/messages"
    assembly = _Turn
    optional = ("output_config", "cache_control")
    call_id = r"[A-Za-z0-9_-]{1,200}"

    def __init__(self, model: str) -> None:
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip() or "https://api.anthropic.com"
        super().__init__(Service("anthropic", url, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", 200_000), model)
        self._output_limit = 32_000

    def check(self) -> None:
        require_extra("anthropic", self.info.name)
        super().check()

    def connect(self, **options: Any) -> Any:
        import anthropic

        return anthropic.Anthropic(api_key=self.key, **options)

    def body(self, request: ModelRequest, without: Collection[str]) -> dict[str, Any]:
        system = "\n\n".join(message.text for message in request.messages if message.role == "system")
        tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools]
        schema = structured.reply_schema(request)
        strict = schema and structured.strict_schema(schema, allow_optional=True)
        cached = "cache_control" not in without
        body = {
            "model": self.model,
            "max_tokens": min(request.max_tokens or self._output_limit, self._output_limit),
            "system": system.strip()
            and ([{"type": "text", "text": system, "cache_control": _CACHE}] if cached else system),
            "messages": _messages(request.messages),
            "tools": tools,
            "output_config": strict and {"format": {"type": "json_schema", "schema": strict}},
            # Writing to the cache costs extra, and only an agent sends the same conversation again.
            "cache_control": _CACHE if tools else None,
            "stream": True,
        }
        return {name: value for name, value in body.items() if value and name not in without}

    def learn(self, said: str, body: dict[str, Any]) -> bool:
        limit = re.search(r"max_tokens: \d+ > ([1-9]\d*)", said)
        if not limit or int(limit[1]) >= body["max_tokens"]:
            return False
        self._output_limit = int(limit[1])
        return True


def _messages(messages: tuple[Message, ...]) -> list[dict[str, Any]]:
    """Turns that alternate. All the results of one turn's calls belong in the one message that follows it."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "system":
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _assistant(message) if role == "assistant" else _user(message)
    for turn in turns:
        blocks = turn["content"] or _text("(nothing)")
        turn["content"] = blocks[0]["text"] if [block["type"] for block in blocks] == ["text"] else blocks
    return turns


def _user(message: Message) -> list[dict[str, Any]]:
    sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in message.images]
    blocks = [*({"type": "image", "source": source} for source in sources), *_text(message.text)]
    if message.role != "tool":
        return blocks
    content = blocks if sources else message.text if blocks else "(nothing)"
    return [
        {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content, "is_error": message.is_error}
    ]


def _assistant(message: Message) -> list[dict[str, Any]]:
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
        for call in map(accepted, message.tool_calls)
    ]
    unplaced = {"text": _text(message.text), "tool_use": calls}
    blocks = []
    for kept in message.opaque if isinstance(message.opaque, list) else []:
        if kept["type"] in _THINKING:
            blocks.append(kept)
        elif unplaced.get(kept["type"]):
            blocks.append(unplaced[kept["type"]].pop(0))
    return [*blocks, *unplaced["text"], *calls]


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []

"""Tool use for a model that has none of its own: each turn is one action, constrained by a schema."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from openprogram.models.base import Control
from openprogram.protocol import Message, ModelRequest, Reply, ToolCall, ToolSpec

Generate = Callable[[ModelRequest, Control], Reply]

_ANSWER = "final_answer"
_RULES = (
    'Work step by step. Each reply is one JSON action: {"tool": NAME, "arguments": {...}}. '
    f"Use the tools to find things out; never guess. When the task is done, use {_ANSWER}.\n\nTools:\n"
)


def complete(request: ModelRequest, control: Control, generate: Generate) -> Reply:
    """Answer a request that offers tools. `generate` answers one that does not."""
    answer = {key: value for key, value in (request.schema or {"type": "string"}).items() if key != "$defs"}
    parameters = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    finish = ToolSpec(_ANSWER, "Give the result.", {**parameters, "$defs": (request.schema or {}).get("$defs", {})})
    tools = (*request.tools, finish)
    messages = (Message("system", _RULES + "\n".join(map(_describe, tools))), *map(_as_text, request.messages))
    action = replace(request, messages=messages, tools=(), schema=_action_schema(tools), fixed_messages=1)
    reply = generate(action, Control(control.aborted, on_notice=control.on_notice))
    if reply.cut_off:
        return reply
    chosen = json.loads(reply.text)
    if chosen["tool"] != _ANSWER:
        call = ToolCall(f"call_{len(messages)}", chosen["tool"], json.dumps(chosen["arguments"], ensure_ascii=False))
        return replace(reply, text="", tool_calls=(call,))
    value = chosen["arguments"]["answer"]
    text = json.dumps(value, ensure_ascii=False) if request.schema else value
    control.on_text(text)
    return replace(reply, text=text)


def _describe(tool: ToolSpec) -> str:
    summary = tool.description.partition("\n")[0]
    return f"- {tool.name}({', '.join(tool.parameters.get('properties', {}))}): {summary}"


def _as_text(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"{'Error' if message.is_error else 'Result'}:\n{message.text}")
    actions = [f'{{"tool": "{call.name}", "arguments": {call.arguments}}}' for call in message.tool_calls]
    return Message(message.role, "\n".join(actions) or message.text)


def _action_schema(tools: tuple[ToolSpec, ...]) -> dict[str, Any]:
    actions, definitions = [], {}
    for tool in tools:
        arguments = {**tool.parameters, "additionalProperties": False}
        definitions.update(arguments.pop("$defs", {}))
        properties = {"tool": {"const": tool.name}, "arguments": arguments}
        actions.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    return {"anyOf": actions, "$defs": definitions}

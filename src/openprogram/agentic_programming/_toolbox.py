"""The tools that an agent may use: which they are, how a model sees them, and how its calls are carried out."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from openprogram._values import for_display, to_plain
from openprogram.agentic_programming import _outside
from openprogram.agentic_programming._function import mark_of
from openprogram.agentic_programming._output import problems
from openprogram.agentic_programming._records import perform
from openprogram.agentic_programming._scope import caller, current
from openprogram.agentic_programming._tool import annotations_of
from openprogram.agentic_programming._tool import tool as recorded
from openprogram.protocol import Message, ToolCall, ToolSpec

Tools = Sequence[Callable[..., Any] | str] | None
MAX_RESULT = 30_000


@dataclass(frozen=True)
class _Entry:
    spec: ToolSpec
    call: Callable[[dict[str, Any]], Any]


class _BadArguments(Exception):
    pass


class Toolbox:
    def __init__(self, tools: Tools) -> None:
        if isinstance(tools, str) or callable(tools):
            raise TypeError("tools must be a list of functions or of their names")
        entries = _defaults() if tools is None else [_named(tool) for tool in tools]
        self._entries = {entry.spec.name: entry for entry in entries}
        self.specs = tuple(entry.spec for entry in self._entries.values())

    def run(self, call: ToolCall) -> Message:
        """The result of a call, or its error, as the model will see it."""
        try:
            text, failed = _as_text(self._call(call)), False
        except _BadArguments as error:
            text, failed = f"Error: {error}", True
        except Exception as error:
            text, failed = f"Error: {type(error).__name__}: {error}", True
        return Message("tool", cut(text, MAX_RESULT), tool_call_id=call.id, is_error=failed)

    def _call(self, call: ToolCall) -> Any:
        if call.name not in self._entries:
            raise _BadArguments(f"there is no tool {call.name!r}. The tools are: {', '.join(self._entries) or 'none'}")
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise _BadArguments(f"the arguments of {call.name} are not valid JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise _BadArguments(f"the arguments of {call.name} must be a JSON object")
        return self._entries[call.name].call(arguments)


def cut(text: str, limit: int) -> str:
    """The start and the end of a long text, saying how much is missing."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[len(text) - (limit - head) :]}"


def _as_text(value: Any) -> str:
    if value is None:
        return "Done."
    if isinstance(value, str):
        return value or "(empty)"
    return json.dumps(to_plain(for_display(value)), ensure_ascii=False)


def _defaults() -> list[_Entry]:
    from openprogram.tools._for_models import permitted

    scope = current()
    functions = {id(value): value for value in list(caller().namespace.values()) if mark_of(value) == "function"}
    offered = [function for function in functions.values() if function not in scope.functions]
    offered.sort(key=lambda function: function.__name__)  # moving a definition must not change the request
    return [*map(_local, [*permitted(scope.surroundings.grants), *offered]), *map(_remote, scope.host.remote_tools())]


def _named(tool: Callable[..., Any] | str) -> _Entry:
    from openprogram.tools._for_models import FOR_MODELS

    if isinstance(tool, str):
        name = tool
        known: dict[str, Callable[..., Any]] = {**FOR_MODELS, "ask_user": _outside.ask_user, "now": _outside.now}
        known |= {key: value for key, value in list(caller().namespace.items()) if mark_of(value)}
        if name not in known:
            for spec in current().host.remote_tools():
                if spec.name == name:
                    return _remote(spec)
            raise ValueError(f"There is no tool named {name!r}. The tools are: {', '.join(sorted(known))}")
        tool = known[name]
    if not callable(tool):
        raise TypeError(f"tools must be a list of functions or of their names, but has {tool!r}")
    if mark_of(tool) == "hidden":
        raise ValueError(f"{tool.__name__} is marked as_tool=False")
    if mark_of(tool) is None:
        return _local(recorded(tool))  # unrecorded, it would run again on every resume
    return _local(FOR_MODELS.get(tool.__name__, tool) if tool.__module__.startswith("openprogram.") else tool)


def _remote(spec: ToolSpec) -> _Entry:
    return _Entry(spec, partial(perform, spec.name, writes=True))


def _local(function: Callable[..., Any]) -> _Entry:
    cached: _Entry | None = vars(function).get("__openprogram_entry__")
    if cached:
        return cached
    from pydantic import ConfigDict, Field, create_model

    annotations = annotations_of(function)
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    fields: dict[str, Any] = {  # by alias, since a parameter may be called `json` or `schema`
        f"p{index}": (annotations.get(p.name, Any), Field(... if p.default is p.empty else p.default, alias=p.name))
        for index, p in enumerate(parameters)
    }
    model = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

    def call(arguments: dict[str, Any]) -> Any:
        try:
            checked = model.model_validate(arguments)
        except ValueError as error:
            raise _BadArguments(f"wrong arguments for {function.__name__}: {problems(error)}") from None
        values = [(p, getattr(checked, f"p{index}")) for index, p in enumerate(parameters)]
        return function(
            *(value for p, value in values if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY and p.name in arguments},
        )

    schema = model.model_json_schema()
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    entry = _Entry(ToolSpec(function.__name__, inspect.getdoc(function) or "", schema), call)
    vars(function)["__openprogram_entry__"] = entry
    return entry

"""The tools that an agent may use: which they are, how a model sees them, and how its calls are carried out."""

import contextlib
import inspect
import json
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from openprogram.agentic_programming.calls import outside as _outside
from openprogram.agentic_programming.calls.output import problems
from openprogram.agentic_programming.calls.results import cut, shown
from openprogram.agentic_programming.calls.tool import tool as recorded
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import CallGroup, caller, current
from openprogram.agentic_programming.recording.marks import mark_of
from openprogram.agentic_programming.recording.records import perform
from openprogram.core.annotations import annotations_of
from openprogram.core.failures import blamed
from openprogram.core.protocol import Message, ToolCall, ToolSpec
from openprogram.core.text import one_line
from openprogram.errors import ToolError

Tools = Sequence[Callable[..., Any] | str] | None


@dataclass(frozen=True)
class _Entry:
    spec: ToolSpec
    call: Callable[[dict[str, Any]], Any]
    function: Callable[..., Any] | None = None


class _BadArguments(Exception):
    pass


class Toolbox:
    def __init__(self, tools: Tools) -> None:
        if isinstance(tools, str) or callable(tools):
            raise TypeError("tools must be a list of functions or of their names")
        self._entries: dict[str, _Entry] = {}
        entries = _defaults() if tools is None else map(_named, tools)
        for entry in entries:
            spec = _with_valid_name(entry.spec)
            if tools is not None and _origin(self._entries.get(spec.name, entry)) != _origin(entry):
                raise ValueError(f"Two tools are named {entry.spec.name}, so a model could not tell them apart")
            self._entries[spec.name] = replace(entry, spec=spec)
        self.specs = tuple(entry.spec for entry in self._entries.values())
        # What the author chose and wrote, which leaves out how the built-in and the remote tools describe themselves.
        names = None if tools is None else list(self._entries)
        self.intent = (names, [entry.spec for entry in self._entries.values() if _is_authors(entry)])

    def run(self, call: ToolCall) -> Message:
        """The result of a call, or its error, as the model will see it."""
        try:
            value = resolve(self._call(call))
        except _BadArguments as error:
            _show_failure(call, ToolError(str(error)))
            problem = str(error)
        except Exception as error:
            if not blamed([error]) and mark_of(self._entries[call.name].function) != "function":
                _show_failure(call, error)
            problem = f"{type(error).__name__}: {error}"
        else:
            return Message("tool", shown(value), tool_call_id=call.id)
        return Message("tool", shown(f"Error: {problem}"), tool_call_id=call.id, is_error=True)

    def _call(self, call: ToolCall) -> Any:
        if call.name not in self._entries:
            names = ", ".join(self._entries) or "none"
            raise _BadArguments(f"there is no tool {cut(call.name, 100)!r}. The tools are: {names}")
        # Services refuse broken arguments in a past turn, so the error is the only place where the model sees them.
        sent = f"You sent: {cut(call.arguments, 300)}"
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise _BadArguments(f"the arguments of {call.name} are not valid JSON: {error}. {sent}") from None
        if not isinstance(arguments, dict):
            raise _BadArguments(f"the arguments of {call.name} must be a JSON object. {sent}")
        return self._entries[call.name].call(arguments)


def _show_failure(call: ToolCall, error: Exception) -> None:
    """Put a call that failed before it could start into the graph. It is no record: a resume comes to it again."""
    arguments = cut(call.arguments, 2000)
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(arguments)
    with contextlib.suppress(type(error)), CallGroup("tool", one_line(call.name, 100), arguments):
        raise error


def _with_valid_name(spec: ToolSpec) -> ToolSpec:
    """Services take only short ASCII names, and refuse the whole request for any other."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec.name):
        return spec
    stem = re.sub(r"[^A-Za-z0-9]+", "_", spec.name).strip("_")[:55] or "tool"
    name = f"{stem}_{zlib.crc32(spec.name.encode(errors='replace')):08x}"
    return ToolSpec(name, f"{spec.name}: {spec.description}", spec.parameters)


def _is_authors(entry: _Entry) -> bool:
    return entry.function is not None and not entry.function.__module__.startswith("openprogram.")


def _origin(entry: _Entry) -> object:
    return inspect.unwrap(entry.function) if entry.function else entry.spec


def _defaults() -> list[_Entry]:
    from openprogram.tools.for_models import permitted

    scope = current()
    functions = {id(value): value for value in list(caller().namespace.values()) if mark_of(value) == "function"}
    offered = [function for function in functions.values() if function not in scope.functions]
    offered.sort(key=lambda function: function.__name__)  # moving a definition must not change the request
    entries = [_local(tool) for tool in permitted(scope.run_info.grants)]
    for function in offered:
        with contextlib.suppress(TypeError):  # no model could call it, and the author did not ask for it
            entries.append(_local(function))
    return [*entries, *map(_remote, scope.host.remote_tools())]


def _named(tool: Callable[..., Any] | str) -> _Entry:
    from openprogram.tools.for_models import FOR_MODELS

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
    if mark_of(tool) is None and tool not in FOR_MODELS.values():
        return _local(recorded(tool))  # unrecorded, it would run again on every resume
    is_built_in = tool.__module__.startswith("openprogram.tools.")
    return _local(FOR_MODELS.get(tool.__name__, tool) if is_built_in else tool)


def _remote(spec: ToolSpec) -> _Entry:
    return _Entry(spec, partial(perform, spec.name, writes=True))


def _local(function: Callable[..., Any]) -> _Entry:
    cached: _Entry | None = vars(function).get("__openprogram_entry__")
    if cached and cached.function is function:  # `functools.wraps` copies the attribute to a wrapper
        return cached
    from pydantic import ConfigDict, Field, PydanticUserError, create_model

    annotations = annotations_of(function)
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    fields: dict[str, Any] = {  # by alias, since a parameter may be called `json` or `schema`
        f"p{index}": (annotations.get(p.name, Any), Field(... if p.default is p.empty else p.default, alias=p.name))
        for index, p in enumerate(parameters)
    }
    try:
        model = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema()
    except PydanticUserError:
        raise TypeError(
            f"{function.__name__} cannot be a tool: a model can only give JSON for its parameters"
        ) from None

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

    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    entry = _Entry(ToolSpec(function.__name__, inspect.getdoc(function) or "", schema), call, function)
    vars(function)["__openprogram_entry__"] = entry
    return entry

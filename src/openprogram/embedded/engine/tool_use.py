"""Tool use for a small model that has none of its own: each turn is one action, and only sensible ones can be said.

A path must be one that the conversation has shown, an edit must start from a line that was read, and a call is not
repeated while nothing has changed. Asked for a change, the model reads the files named and the code that they test,
cannot stop before it edits, and edits the code rather than its tests.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from openprogram.core.protocol import Message, ModelRequest, Reply, ToolCall, ToolSpec
from openprogram.core.text import one_line
from openprogram.models.base import Control

Generate = Callable[[ModelRequest, Control], Reply]

_TEST = re.compile(r"(?:^|[/_.-])(?:tests?|check|verify|spec)(?:[/_.-]|$)")
_ANSWER = "final_answer"
_RULES = (
    'Work step by step. Each reply is one JSON action: {"tool": NAME, "arguments": {...}}. '
    f"Use the tools to find things out; never guess. When the task is done, use {_ANSWER}.\n\nTools:\n"
)
_BUILT_IN = {
    "list_files": {"pattern"},
    "read_file": {"path", "offset", "line"},
    "search_files": {"regex", "pattern"},
    "write_file": {"path", "text"},
    "edit_file": {"path", "old", "new"},
    "run_command": {"command", "timeout"},
}
_PATH = re.compile(r"(?<![\w./-])[\w-][\w./-]*\.[A-Za-z]\w{0,4}(?![\w(/])", re.ASCII)
_CHANGES = ("nothing", "code", "text", "tests")
_WHAT_CHANGES = (
    Message("system", "Say what must be edited in the user's files to do a task: code, text, tests or nothing."),
    Message("user", "The build is red. Sort it out."),
    Message("assistant", "code"),
    Message("user", "Why does tax.py crash, and what would you change?"),
    Message("assistant", "nothing"),
    Message("user", "Put the new address in letter.md"),
    Message("assistant", "text"),
    Message("user", "Give me the gist of minutes.txt"),
    Message("assistant", "nothing"),
    Message("user", "test_tax.py expects the old rate. Update it."),
    Message("assistant", "tests"),
    Message("user", "Mend tax.py so that test_tax.py succeeds"),
    Message("assistant", "code"),
)
_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)", re.MULTILINE)
_MAY_NOT_EDIT = 0.02  # an edit is forced only if the model is sure that one is wanted
_MOST_NAMED = 4
_MOST_NAMES = 80  # of a listing: each costs about a quarter of a second to read
_MOST_LINES = 400
_TEXT = {"type": "string"}


@dataclass
class _Progress:
    """What the calls so far have shown. `recent` are those since the last change to a file."""

    paths: dict[str, None] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    recent: list[tuple[str, Any]] = field(default_factory=list)
    listed: bool = False
    has_looked: bool = False
    failing: str = ""
    unchecked: bool = False
    task: str = ""
    is_settled: bool = False  # by an edit or a passing command, since the task was given

    def next_look(self) -> tuple[str, dict[str, Any]] | None:
        """What must be seen before an edit."""
        wanted = [*dict.fromkeys(_PATH.findall(self.task))][:_MOST_NAMED]
        only_tests = all(map(_TEST.search, self.texts))
        if only_tests:
            modules = tuple(f"/{name.replace('.', '/')}.py" for name in _IMPORT.findall("\n".join(self.texts.values())))
            wanted += [path for path in self.paths if f"/{path}".endswith(modules)]
        if unread := [path for path in wanted if path in self.paths and path not in self.texts]:
            return "read_file", {"path": unread[0]}
        listing = "list_files", {"pattern": "**/*"}
        return listing if only_tests and listing not in self.recent else None

    def editable(self, change: str) -> dict[str, str]:
        """Left to itself, the model bends a test until it passes."""
        code = {path: text for path, text in self.texts.items() if not _TEST.search(path)}
        return code if change == "code" and code else self.texts

    def note(self, name: str, arguments: dict[str, Any], result: Message) -> None:
        self.recent.append((name, arguments))
        if name != "list_files":
            self.has_looked = True
        value = _parse_json(result.text)
        path = str(arguments.get("path"))
        if result.is_error:
            if name == "read_file":
                self.paths.pop(path, None)
        elif name == "list_files" and isinstance(value, list):
            self.paths |= dict.fromkeys(map(str, value[:_MOST_NAMES]))
            if value:
                self.listed = True
        elif name == "read_file":
            self.texts[path] = result.text
        elif name in ("write_file", "edit_file"):
            edited = self.texts.get(path, "").replace(str(arguments.get("old")), str(arguments.get("new")), 1)
            self.texts[path] = str(arguments.get("text", edited))
            self.recent = [(name, arguments)]
            self.unchecked = bool(self.failing)
            self.is_settled = True
        else:
            self.paths |= dict.fromkeys(_PATH.findall(result.text)[:_MOST_NAMES])
            if name == "run_command" and isinstance(value, dict):
                self.failing = str(arguments.get("command")) if value.get("exit_code") else ""
                self.unchecked = False
                self.is_settled |= not self.failing


def complete(request: ModelRequest, control: Control, generate: Generate) -> Reply:
    """Answer a request that offers tools. `generate` answers one that does not."""
    progress = _progress(request.messages)
    call_id = f"call_{len(request.messages)}"
    if progress.unchecked and any(tool.name == "run_command" for tool in request.tools):
        return Reply(tool_calls=(_call(call_id, "run_command", {"command": progress.failing}),), cost=0.0)
    finish = _final_answer_tool(request.schema)
    rules = _RULES + "\n".join(map(_describe, (*request.tools, finish)))
    messages = (Message("system", rules), *map(_without_tool_roles, request.messages))
    built_in = _built_in(request.tools)
    can_edit = {"list_files", "read_file", "edit_file"} <= built_in
    change = _change_asked(progress.task, control, generate) if can_edit else "nothing"
    actions = [
        (tool.name, form) for tool in request.tools for form in _argument_schemas(tool, built_in, progress, change)
    ]
    can_read = any(name == "read_file" for name, _ in actions)
    must_look = can_read and bool(progress.paths) and not progress.has_looked
    must_edit = change != "nothing" and not progress.is_settled
    look = progress.next_look() if must_edit else None
    if look:
        return Reply(tool_calls=(_call(call_id, *look),), cost=0.0)
    output_tokens = 0
    while True:
        must_go_on = must_look or (must_edit and any(name == "edit_file" for name, _ in actions))
        offered = actions if must_go_on else [*actions, (_ANSWER, finish.parameters)]
        turn = replace(request, messages=messages, tools=(), schema=_action_schema(offered), fixed_messages=1)
        reply = generate(turn, Control(control.aborted, on_notice=control.on_notice))
        output_tokens += reply.output_tokens
        reply = replace(reply, output_tokens=output_tokens)
        if reply.cut_off:
            return reply
        chosen = json.loads(reply.text)
        name = chosen["tool"]
        arguments = chosen["arguments"]
        if name == _ANSWER:
            value = arguments["answer"]
            text = json.dumps(value, ensure_ascii=False) if request.schema else value
            control.on_text(text)
            return replace(reply, text=text)
        if not _is_futile(name, arguments, progress):
            return replace(reply, text="", tool_calls=(_call(call_id, name, arguments),))
        actions = [action for action in actions if action[0] != name]
        if name == "read_file":
            must_look = False


def _change_asked(task: str, control: Control, generate: Generate) -> str:
    """The engine remembers a judge's reply, so a task's later turns get it for nothing."""
    messages = (*_WHAT_CHANGES, Message("user", one_line(task, 1000)))
    request = ModelRequest(messages, role="judge", choices=_CHANGES, fixed_messages=len(_WHAT_CHANGES))
    reply = generate(request, Control(control.aborted, on_notice=control.on_notice))
    return "nothing" if (reply.probabilities or {}).get("nothing", 0.0) > _MAY_NOT_EDIT else reply.text


def _final_answer_tool(schema: dict[str, Any] | None) -> ToolSpec:
    answer = dict(schema or _TEXT)
    definitions = answer.pop("$defs", {})
    return ToolSpec(_ANSWER, "Give the result.", {**_object(answer=answer), "$defs": definitions})


def _progress(messages: Sequence[Message]) -> _Progress:
    progress = _Progress()
    calls = {call.id: call for message in messages for call in message.tool_calls}
    for message in messages:
        if message.role == "user":
            progress.paths |= dict.fromkeys(_PATH.findall(message.text)[:_MOST_NAMES])
            progress.task = message.text
            progress.is_settled = False
        elif call := calls.get(message.tool_call_id):
            arguments = _parse_json(call.arguments)
            if isinstance(arguments, dict):
                progress.note(call.name, arguments, message)
    return progress


def _argument_schemas(tool: ToolSpec, built_in: set[str], progress: _Progress, change: str) -> list[dict[str, Any]]:
    """The schemas of the arguments that make sense now."""
    if tool.name not in built_in:
        return [tool.parameters]
    if tool.name == "list_files":
        if progress.listed and len(progress.paths) < _MOST_NAMES:
            return []
        return [_object(pattern=_TEXT if progress.recent else {"const": "**/*"})]
    if tool.name == "read_file" and "list_files" in built_in:
        unread = [path for path in progress.paths if path not in progress.texts]
        return [_object(path={"enum": unread})] if unread else []
    if tool.name == "edit_file" and "read_file" in built_in:
        lines = {path: _unique_lines(text) for path, text in progress.editable(change).items()}
        return [
            _object(path={"const": path}, old={"enum": found} if len(found) <= _MOST_LINES else _TEXT, new=_TEXT)
            for path, found in lines.items()
            if found
        ]
    return [_object(**dict.fromkeys(tool.parameters.get("required", ()), _TEXT))]


def _built_in(tools: Sequence[ToolSpec]) -> set[str]:
    return {tool.name for tool in tools if _is_built_in(tool)}


def _is_built_in(tool: ToolSpec) -> bool:
    return set(tool.parameters.get("properties", ())) - {"encoding"} == _BUILT_IN.get(tool.name)


def _is_futile(name: str, arguments: dict[str, Any], progress: _Progress) -> bool:
    """An author's tool may give something new each time, so it may be called twice."""
    if name == "edit_file" and arguments.get("old") == arguments.get("new"):
        return True
    return progress.recent.count((name, arguments)) >= (1 if name in _BUILT_IN else 2)


def _unique_lines(text: str) -> list[str]:
    lines = dict.fromkeys(line.strip() for line in text.splitlines()[: _MOST_LINES + 1])
    return [line for line in lines if line and text.count(line) == 1]


def _describe(tool: ToolSpec) -> str:
    summary = tool.description.partition("\n")[0]
    names = tool.parameters.get("required", ()) if _is_built_in(tool) else tool.parameters.get("properties", ())
    return f"- {tool.name}({', '.join(names)}): {summary}"


def _without_tool_roles(message: Message) -> Message:
    if message.role != "tool":
        actions = [f'{{"tool": "{call.name}", "arguments": {call.arguments}}}' for call in message.tool_calls]
        return Message(message.role, "\n".join(actions) or message.text)
    text = message.text
    value = _parse_json(message.text)
    if isinstance(value, dict) and list(value) == ["exit_code", "stdout", "stderr"]:
        ending = f"It failed, with exit code {value['exit_code']}." if value["exit_code"] else "It succeeded."
        text = f"{value['stdout']}{value['stderr']}{ending}"
    elif isinstance(value, list) and len(value) > _MOST_NAMES:
        text = f"{json.dumps(value[:_MOST_NAMES], ensure_ascii=False)} and {len(value) - _MOST_NAMES} more"
    return Message("user", f"{'Error' if message.is_error else 'Result'}:\n{text}")


def _action_schema(actions: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    forms = []
    definitions = {}
    for name, parameters in actions:
        arguments = {**parameters, "additionalProperties": False}
        definitions.update(arguments.pop("$defs", {}))
        forms.append(_object(tool={"const": name}, arguments=arguments))
    return {"anyOf": forms, "$defs": definitions}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _call(call_id: str, name: str, arguments: dict[str, Any]) -> ToolCall:
    return ToolCall(call_id, name, json.dumps(arguments, ensure_ascii=False))


def _parse_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None

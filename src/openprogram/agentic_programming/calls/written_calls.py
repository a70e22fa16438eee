"""Telling a tool call that a model wrote as text from an answer that quotes one."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

# Chat templates mark calls in these ways, and a server that lacks the model's parser passes them on.
_MARKER = r"<[\w:]*(?:tool|function|invoke)[^<>]*>|<[|｜]|\[TOOL_\w+\]"
_FENCED = re.compile(r"```\w*\n(.*)```|`([^`]*)`", re.DOTALL)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_PYTHON_BLOCK = re.compile(r"\S\s*\n```py(?:thon)?\n[^`]*```\s*\Z")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
_LINES_TRIED = 20


def is_only_a_call(text: str, tools: Sequence[str], schema: dict[str, Any] | None) -> bool:
    """Whether `text` is a call of one of `tools` and nothing else.

    `schema` is that of the wanted answer, whose fields may look like a call's.
    """
    if not tools:
        return False
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = (fenced[1] or fenced[2] or "").strip()
    name = rf"(?:functions\.)?(?:{'|'.join(map(re.escape, tools))})"
    if re.match(rf"{_MARKER}|<{name}>", text, re.IGNORECASE):
        return bool(re.search(rf"\b{name}\b", text) and re.search(rf"(?:[>}}\])]|{name})\Z", text))
    as_code = rf"\[?{name} ?(?:\(.*\)|\{{.*\}})[\];]*"
    as_steps = rf"(?:Thought:[^\n]*\s+)?Action: *{name}\s+Action Input:.*"
    if re.fullmatch(f"{as_code}|{as_steps}", text, re.DOTALL):
        return True
    return _is_call_as_data(_parse_literal(text), name, schema)


def ends_with_a_call(text: str, tools: Sequence[str], schema: dict[str, Any] | None) -> bool:
    """Whether the text is a call, or has one after some prose. A chat template's own marks count anywhere."""
    openings = "|".join([r"^[<\[{`]", r'(?<=\s)\{\s*"', *(rf"^{re.escape(tool)}\b" for tool in tools)])
    starts = [found.start() for found in re.finditer(openings, text, re.MULTILINE)]
    if any(is_only_a_call(text[start:], tools, schema) for start in (0, *starts[-_LINES_TRIED:])):
        return True
    unquoted = _QUOTED.sub("", text)
    marks = list(re.finditer(_MARKER, unquoted, re.IGNORECASE))
    ends = (marks[-1].end(), len(unquoted)) if marks else ()
    return any(is_only_a_call(unquoted[marks[0].start() : end], tools, schema) for end in ends)


def may_be_an_example(text: str) -> bool:
    """Whether the text is prose that ends in a block of Python."""
    return bool(_PYTHON_BLOCK.search(text[-2000:]))


def _parse_literal(text: str) -> Any:
    """The value of a JSON or Python literal, or None."""
    if not text.startswith(("{", "[")):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _is_call_as_data(value: Any, name: str, schema: dict[str, Any] | None) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_call_as_data(item, name, schema) for item in value)
    if not isinstance(value, dict):
        return False
    if any(_is_call_as_data(value.get(key), name, schema) for key in ("function", "tool_calls", "function_call")):
        return True
    has_arguments = any(key in value and f"'{key}': {{" not in repr(schema) for key in _ARGUMENT_KEYS)
    return has_arguments and any(isinstance(field, str) and re.fullmatch(name, field) for field in value.values())

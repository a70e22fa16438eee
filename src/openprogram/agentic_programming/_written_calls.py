"""Telling a tool call that a model wrote as text from an answer, which may well talk about tools."""

import re
from collections.abc import Sequence
from typing import Any

# Chat templates mark calls in these ways, and a server that lacks the model's parser passes them on.
_MARKED = re.compile(
    r"""(?<![`"'])(?:
        <(?:\w{1,20}:)?(?:tool_calls?|function_calls?|tool_use|tool_code|toolcall)>(?=\s*(?:[{\[<]|\w+\s*[(<{]|\Z))
        | <function=\w | <(?:\w{1,20}:)?invoke\ name= | \[TOOL_(?:CALLS|REQUEST)\] | \bto=functions\.\w
        | <[|｜](?:python_tag|tool[_▁]call) | ```tool_(?:code|call)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_NAME = re.compile(r"""["'](?:name|tool|tool_name|function|action|recipient_name)["']\s*:\s*["']([\w.-]{1,80})["']""")
_ARGUMENTS = re.compile(r"""["'](arguments|parameters|args|params|input|tool_input|action_input)["']\s*:\s*["']?\{""")
_OPENS_AS_JSON = re.compile(r"\s*(?:```\w*\s*)?(?:\[\s*)?\{")


def is_written_call(text: str, tools: Sequence[str], schema: dict[str, Any] | None) -> bool:
    """Whether `text` tries to call a tool. `schema` is the wanted answer's, whose fields may look like a call's."""
    if not tools:
        return False
    names = "|".join(map(re.escape, tools))
    as_code = rf"[\s`\[]*(?:(?:python|py)\n\s*)?(?:functions\.)?(?:{names}) ?(?:\(.*\)|\{{.*\}})[\s`\];]*"
    as_steps = rf"^Action: *(?:{names})\s+Action Input:|^<({names})>\s*[<{{]"
    if _MARKED.search(text) or re.fullmatch(as_code, text, re.DOTALL) or re.search(as_steps, text, re.MULTILINE):
        return True
    keys = {key for key in set(_ARGUMENTS.findall(text)) if f"'{key}': {{" not in repr(schema)}
    called = [name.removeprefix("functions.") for name in _NAME.findall(text)]
    invented = bool(called and "arguments" in keys and _OPENS_AS_JSON.match(text))
    return invented or bool(keys and set(called) & set(tools))

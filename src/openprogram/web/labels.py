"""What a call says in its one row of the graph."""

import re
from dataclasses import dataclass

from openprogram.core.text import one_line
from openprogram.journal.views import CallInfo, prompt_text


@dataclass(frozen=True)
class Label:
    """`verdict` is what a judgment came to, and `remark` its reason or the call's error."""

    text: str
    verdict: str
    remark: str


def label(info: CallInfo) -> Label:
    text, judged = prompt_text(info.prompt), _is_judgment(info) and info.result is not None
    if info.kind == "model":
        reply = info.result or {}
        wishes = ", ".join(wish["name"] for wish in reply.get("tool_calls", ()))
        text = f"asks for {wishes}" if wishes else reply.get("text") or info.name
    elif info.name == "ask_user" and isinstance(info.prompt, dict):
        text = str(info.prompt.get("question"))
    elif _is_judgment(info):
        text = question(info).partition("\n- ")[0]
    remark = f"{info.error.type}: {info.error.message}" if info.error else info.note if judged else ""
    return Label(one_line(text, 160), one_line(str(info.result), 40) if judged else "", one_line(remark, 160))


def question(info: CallInfo) -> str:
    """A judgment's condition, or its question and options: all between the judged text and the closing instruction."""
    if not _is_judgment(info):
        return ""
    rest = re.split(r"</(?:text|tool_results)\d*>", prompt_text(info.prompt))[-1].strip()
    return (rest.rpartition("\n")[0] or rest).removeprefix("Condition: ")


def _is_judgment(info: CallInfo) -> bool:
    return info.kind == "llm" and info.name != "llm"

"""What a call says in its one row of the graph."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from openprogram.core.text import as_text, count, one_line
from openprogram.journal import StoredCall
from openprogram.journal.views import CallInfo, call_info, prompt_text
from openprogram.web.corrections import mark
from openprogram.web.markup import common_start
from openprogram.web.wording import cause

_WIDTH = 160
_COMPARED = 2000


@dataclass(frozen=True)
class Label:
    """`verdict` is what a judgment came to, and `remark` its reason or the call's error.

    Where a row is too narrow, the start that it `shares` with its like is cut first, and the file's name, its `end`,
    last.
    """

    text: str
    verdict: str
    remark: str
    mark: str
    shares: str = ""
    end: str = ""


def labels(calls: Iterable[StoredCall]) -> dict[int, Label]:
    """For the rows of one page. Calls from the same line of code are told apart by where they differ."""
    alike: dict[object, dict[int, Label]] = defaultdict(dict)
    for call in calls:
        alike[call.name, call.file, call.line][call.id] = _label(call_info(call), mark(call))
    found: dict[int, Label] = {}
    for group in alike.values():
        texts = list({label.text for label in group.values()})
        shared = _shared_prefix(texts)
        found |= {call_id: _split(label, shared) for call_id, label in group.items()}
    return found


def _shared_prefix(texts: list[str]) -> str:
    """Less a last, partial word. Empty if it is too short to be worth cutting."""
    if len(texts) < 2:
        return ""
    shared = re.sub(r"[^\s/]{0,30}\Z", "", common_start(texts))
    return shared if len(shared) > 3 else ""


def _split(label: Label, shared: str) -> Label:
    text = one_line(label.text[len(shared) :], _WIDTH * 2)
    folder, slash, name = text.rpartition("/") if " " not in text else (text, "", "")
    shares = shared if len(shared) < _WIDTH else f"{shared[: _WIDTH // 2]}… "
    return replace(label, shares=shares, text=folder, end=slash + name)


def _label(info: CallInfo, marked: str) -> Label:
    verdict = ""
    remark = ""
    if _is_judgment(info) and info.result is not None:
        verdict = one_line(str(info.result), 40)
        remark = info.note
    if info.error:
        remark = f"{info.error.type}: {cause(info.error)}"
    return Label(
        text=one_line(label_text(info), _COMPARED), verdict=verdict, remark=one_line(remark, _WIDTH), mark=marked
    )


def label_text(info: CallInfo) -> str:
    if info.kind == "model":
        reply = info.result or {}
        tools = ", ".join(tool_call["name"] for tool_call in reply.get("tool_calls", ()))
        if tools:
            return f"asks for {tools}"
        return reply.get("text") or info.name
    if info.kind == "item":
        return as_text(info.prompt)
    if info.trait == "batch":
        return count(info.prompt["items"], "item")
    if info.trait == "question":
        return str(info.prompt.get("question"))
    if _is_judgment(info):
        return question(info).partition("\n- ")[0]
    return prompt_text(info.prompt)


def question(info: CallInfo) -> str:
    """A judgment's condition, or its question and options: all between the judged text and the closing instruction."""
    if not _is_judgment(info):
        return ""
    rest = re.split(r"</(?:text|tool_results)\d*>", prompt_text(info.prompt))[-1].strip()
    return (rest.rpartition("\n")[0] or rest).removeprefix("Condition: ")


def _is_judgment(info: CallInfo) -> bool:
    return info.trait == "verdict"

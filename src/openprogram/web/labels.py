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
        shared = re.sub(r"[^\s/]{0,30}\Z", "", common_start(texts)) if len(texts) > 1 else ""
        shared = shared if len(shared) > 3 else ""
        found |= {call_id: _split(label, shared) for call_id, label in group.items()}
    return found


def _split(label: Label, shared: str) -> Label:
    text = one_line(label.text[len(shared) :], _WIDTH * 2)
    folder, slash, name = text.rpartition("/") if " " not in text else (text, "", "")
    shares = shared if len(shared) < _WIDTH else f"{shared[: _WIDTH // 2]}… "
    return replace(label, shares=shares, text=folder, end=slash + name)


def _label(info: CallInfo, marked: str) -> Label:
    text, judged = prompt_text(info.prompt), _is_judgment(info) and info.result is not None
    if info.kind == "model":
        reply = info.result or {}
        wishes = ", ".join(wish["name"] for wish in reply.get("tool_calls", ()))
        text = f"asks for {wishes}" if wishes else reply.get("text") or info.name
    elif info.kind == "item":
        text = as_text(info.prompt)
    elif (info.kind, info.name) == ("parallel", "for_each"):
        text = count(info.prompt["items"], "item")
    elif info.name == "ask_user" and isinstance(info.prompt, dict):
        text = str(info.prompt.get("question"))
    elif _is_judgment(info):
        text = question(info).partition("\n- ")[0]
    remark = f"{info.error.type}: {info.error.message}" if info.error else info.note if judged else ""
    return Label(
        one_line(text, _COMPARED), one_line(str(info.result), 40) if judged else "", one_line(remark, _WIDTH), marked
    )


def question(info: CallInfo) -> str:
    """A judgment's condition, or its question and options: all between the judged text and the closing instruction."""
    if not _is_judgment(info):
        return ""
    rest = re.split(r"</(?:text|tool_results)\d*>", prompt_text(info.prompt))[-1].strip()
    return (rest.rpartition("\n")[0] or rest).removeprefix("Condition: ")


def _is_judgment(info: CallInfo) -> bool:
    return info.kind == "llm" and info.name != "llm"

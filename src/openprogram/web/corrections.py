"""What a person may put in the place of a call's result."""

import json
from dataclasses import dataclass

from openprogram.core.text import as_text
from openprogram.journal import StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import call_info


@dataclass(frozen=True)
class Correction:
    """`choices` are all the results that the call can have, if they are few. `current` is as it would be typed."""

    call: int
    choices: list[str]
    current: str
    is_text: bool


def correction_of(call: StoredCall) -> Correction | None:
    """None for a call that has no result of its own to replace."""
    info = call_info(call)
    if call.identity and call.state in ("done", "failed"):
        schema = parse(call.accepts or "{}") or {"type": "string"}
        choices = schema["enum"] if schema.keys() == {"enum"} else []
        is_text = schema.get("type") == "string"
    elif _is_correctable_tool_call(call):
        options = info.prompt["options"] if call.trait == "question" else None
        choices = options or []
        is_text = isinstance(info.result, str)
    else:
        return None
    is_data = isinstance(info.result, dict | list)
    current = json.dumps(info.result, ensure_ascii=False, indent=2) if is_data else as_text(info.result)
    return Correction(call.id, choices, current, is_text)


def _is_correctable_tool_call(call: StoredCall) -> bool:
    if call.kind != "tool" or call.state != "done":
        return False
    return call.trait == "question" or call.effect == "once" or bool(mark(call))


def mark(call: StoredCall) -> str:
    """What a person should know of how the call got its result, in a word or two."""
    outcome = parse(call.outcome or "{}")
    if outcome.get("skipped"):
        return "taken as done, with no result"
    if outcome.get("corrected"):
        return "result given by you" if call.kind == "tool" else "corrected"
    return "doubtful" if outcome.get("doubtful") else ""

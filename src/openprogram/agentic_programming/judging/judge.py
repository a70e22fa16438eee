"""Asking a model for a verdict."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from openprogram._values import for_display, to_plain
from openprogram.agentic_programming._asking import ask, unusable
from openprogram.agentic_programming._scope import Node, ambient
from openprogram.agentic_programming.judging.reading import read_choice
from openprogram.errors import JudgmentError
from openprogram.protocol import Message, ModelRequest

Check = str | Callable[[Any], object]


@dataclass(frozen=True)
class Verdict:
    holds: bool
    reason: str


def judge(check: Check, value: Any, *, evidence: str = "", model: str | None = None) -> Verdict:
    """Whether the check holds for the value. `evidence` is the tool results behind it."""
    if callable(check):
        holds = bool(check(value))
        return Verdict(holds, "The check passed." if holds else "The check returned false.")
    seen = f"\n\n<tool_results>\n{evidence}\n</tool_results>" if evidence else ""
    prompt = f"<text>\n{as_text(value)}\n</text>{seen}\n\nCondition: {check}\nDoes it hold? Begin with YES or NO."
    choice, reason = _decide("judge", prompt, ("YES", "NO"), model)
    return Verdict(choice == "YES", reason or f"This {'holds' if choice == 'YES' else 'does not hold'}: {check}")


def choose(question: str, options: Sequence[str], context: Any) -> str:
    listed = "\n".join(f"- {option}" for option in options)
    prompt = f"<text>\n{as_text(context)}\n</text>\n\n{question}\n{listed}\nReply with one of these options."
    return _decide("route", prompt, options, None)[0]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_plain(for_display(value)), ensure_ascii=False)


@ambient
def _decide(name: str, prompt: str, choices: Sequence[str], model: str | None) -> tuple[str, str]:
    request = ModelRequest((Message("user", prompt),), model, "judge", choices=tuple(choices))
    with Node("llm", name, prompt) as node:
        answers = []
        for _ in range(2):
            answers.append(ask(request))
            if found := read_choice(answers[-1].reply.text, choices):
                node.shows(*found)
                return found
            again = f"{prompt}\nYour reply must begin with one of: {', '.join(choices)}"
            request = replace(request, messages=(Message("user", again),))
        message = f"The model twice gave no clear verdict. It said: {answers[-1].reply.text[:200]!r}"
        raise unusable(JudgmentError(message), *answers)

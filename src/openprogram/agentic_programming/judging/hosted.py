"""The judge for a capable model: one request, whose reply may carry a formula for Python to check the verdict by."""

from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from openprogram.agentic_programming.judging.compute import Unmeasurable, compute
from openprogram.agentic_programming.judging.formula import parse
from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Verdict, decide
from openprogram.agentic_programming.judging.vetting import vet

_OPENING = Path(__file__).parent / "prompts" / "hosted.toml"
_SCHEMA = {
    "type": "object",
    "properties": {
        "verdict": {"type": "string", "enum": ["YES", "NO"]},
        "reason": {"type": "string"},
        "formula": {"type": "string"},
    },
    "required": ["verdict", "reason", "formula"],
}


class _NoReader:
    def _decline(self, *arguments: object, **named: object) -> NoReturn:
        raise Unmeasurable

    judge = find = value = _decline


def judge_at_once(prompt: str, condition: str, text: str | None, model: str | None) -> Verdict:
    """With no `text` to measure, the model's verdict stands."""
    decision = decide(request(_OPENING, prompt, model, choices=("YES", "NO"), schema=_SCHEMA))
    holds = decision.choice == "YES"
    reason = decision.reason or f"This {'holds' if holds else 'does not hold'}: {condition}"
    if text is not None and (formula := parse(decision.formula)) and (formula := vet(formula, condition)):
        with suppress(Unmeasurable):
            measured = compute(formula, text, _NoReader())
            return Verdict(measured.holds, measured.reason or reason)
    return Verdict(holds, reason + decision.confidence)

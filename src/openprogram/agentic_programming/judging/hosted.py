"""The judge for a capable model. Python checks what it can measure, and the model has the last word."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from openprogram.agentic_programming.judging.compute import Unmeasurable, compute
from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.formula import parse
from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Decision, Verdict, decide
from openprogram.core.typed_replies import BEGIN_WITH_VERDICT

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
_ASK_AGAIN = (
    "{prompt}\n\nYour first verdict was {choice}, but a program measured this: {facts}\n"
    "The program counts exactly, but may have measured the wrong thing or only part of the condition. "
    f"Give your final verdict on the whole condition. {BEGIN_WITH_VERDICT}"
)


def judge(prompt: str, condition: str, text: str, evidence: Evidence, model: str | None) -> Verdict:
    """One request, and one more if a measurement disagrees with the verdict."""
    first = _ask(prompt, model)
    verdict = _verdict(first, condition)
    measured = _measure(first, condition, text, evidence)
    if measured is None or not measured.reason:
        return verdict
    if measured.holds == verdict.holds:
        return Verdict(verdict.holds, measured.reason, verdict.confidence)
    final = _ask(_ASK_AGAIN.format(prompt=prompt, choice=first.choice, facts=measured.reason), model)
    history = f"It said {first.choice}, was shown a measurement ({measured.reason}), and then said {final.choice}."
    return replace(_verdict(final, condition), history=history)


def _ask(prompt: str, model: str | None) -> Decision:
    return decide(request(_OPENING, prompt, model, choices=("YES", "NO"), schema=_SCHEMA))


def _verdict(decision: Decision, condition: str) -> Verdict:
    holds = decision.choice == "YES"
    reason = decision.reason or f"This {'holds' if holds else 'does not hold'}: {condition}"
    return Verdict(holds, reason + decision.percent_sure, decision.confidence, decision.is_close)


def _measure(decision: Decision, condition: str, text: str, evidence: Evidence) -> Verdict | None:
    """What Python finds: a command that the condition names and that still fails, or the value of the formula."""
    if decision.choice == "YES":
        for command in reversed(evidence.failing(condition)):
            if command.is_named_in(condition):
                return Verdict(False, command.complaint())
    # Once an agent has changed things, the condition may be about those, and measuring its answer would mislead.
    formula = parse(decision.formula) if evidence.only_read else None
    if formula:
        with suppress(Unmeasurable):
            return compute(formula, text)
    return None

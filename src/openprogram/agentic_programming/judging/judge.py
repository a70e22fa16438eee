"""Verdicts and choices. Each is one `llm` checkpoint, however many requests it takes."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, cast

from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.scope import CallGroup, current
from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Decision, Verdict, decide
from openprogram.core.plugin import own_judge
from openprogram.core.protocol import Outcome
from openprogram.core.typed_replies import BEGIN_WITH_VERDICT, REPLY_WITH_OPTION
from openprogram.core.values import for_display, to_plain

Check = str | Callable[[Any], object]

_EVIDENCE = 12_000  # characters
_NO_EVIDENCE = Evidence()


def judge(check: Check, value: Any, *, evidence: Evidence = _NO_EVIDENCE, model: str | None = None) -> Verdict:
    """Whether the check holds for the value. `evidence` is the tool calls behind it."""
    if callable(check):
        return _verdict_of(resolve(check(value)))
    return _judge(check, text_to_judge(value), evidence, model)


def _verdict_of(returned: object) -> Verdict:
    """A callable check returns whether it holds, or that and a reason."""
    holds = returned
    reason = ""
    if isinstance(returned, tuple) and len(returned) == 2 and _is_verdict_with_reason(*returned):
        holds = resolve(returned[0])
        if returned[1] is not None:
            reason = text_to_judge(returned[1])
    return Verdict(bool(holds), reason or ("The check passed." if holds else "The check returned false."))


def _is_verdict_with_reason(holds: object, reason: object) -> bool:
    """Any other pair, such as two numbers that a check found, is only a true value."""
    return isinstance(reason, str) or holds is None or type(holds).__name__ == "bool" or inspect.isawaitable(holds)


@ambient
def _judge(condition: str, text: str, evidence: Evidence, model: str | None) -> Verdict:
    # This compiles many patterns, which a workflow that never judges should not wait for.
    from openprogram.agentic_programming.judging import hosted

    results = evidence.describe(_EVIDENCE)
    seen = f"\n\n{_tagged('tool_results', results)}" if results else ""
    prompt = f"{_tagged('text', text)}{seen}\n\nCondition: {condition}\nDoes it hold? {BEGIN_WITH_VERDICT}"

    def ask(model: str | None) -> Verdict:
        if own := own_judge(current().host.model_info(model, "judge")):
            return cast(Verdict, own.judge(condition, text, evidence, model))
        return hosted.judge(prompt, condition, text, evidence, model)

    with CallGroup(
        "llm", "judge", prompt, trait="verdict", asked=(condition, text), accepts={"enum": ["YES", "NO"]}
    ) as node:
        if given := node.correction:
            holds = _show_given(node, given) == "YES"
            reason = "A person gave this verdict." if given.corrected else (given.reason or given.note)
            return Verdict(holds, reason, given.confidence, given.doubtful)
        verdict = ask(model)
        second = current().run_info.second_judge
        if verdict.doubtful and second:
            history = _escalation("YES" if verdict.holds else "NO", verdict.confidence, second)
            verdict = ask(second)
            verdict = replace(verdict, history=f"{history} {verdict.history}")
        note = f"{verdict.reason} {verdict.history}".strip()
        reason = "" if verdict.reason == note else verdict.reason
        node.shows("YES" if verdict.holds else "NO", note, verdict.confidence, verdict.doubtful, reason)
    return verdict


@ambient
def choose(question: str, options: Sequence[str], context: Any) -> str:
    """The option that fits. The model sees them sorted, so the order in which they were written decides nothing."""
    text = text_to_judge(context)
    options = tuple(sorted(options, key=lambda option: (option.casefold(), option)))
    listed = "\n".join(f"- {option}" for option in options)
    prompt = f"{_tagged('text', text)}\n\n{question}\n{listed}\n{REPLY_WITH_OPTION}"

    def ask(model: str | None) -> Decision:
        if own := own_judge(current().host.model_info(model, "judge")):
            return cast(Decision, own.choose(question, options, text, model))
        return decide(request(None, prompt, model, choices=options))

    with CallGroup(
        "llm", "route", prompt, trait="verdict", asked=(question, options, text), accepts={"enum": list(options)}
    ) as node:
        if node.correction:
            return _show_given(node, node.correction)
        decision = ask(None)
        history = ""
        second = current().run_info.second_judge
        if decision.is_close and second:
            history = _escalation(decision.choice, decision.confidence, second)
            decision = ask(second)
        note = f"{decision.reason}{decision.percent_sure} {history}".strip()
        choice = node.scope.corrected_reply(decision.choice, options)
        return node.shows(choice, note, decision.confidence, decision.is_close)


def _show_given(node: CallGroup, given: Outcome) -> str:
    """The choice that a person has given, or that `replayed` has from an export."""
    return node.shows(str(given.value), given.note, given.confidence, given.doubtful, given.reason)


def _escalation(choice: str, confidence: float | None, second_judge: str) -> str:
    return f"The first judge said {choice}, {confidence:.0%} sure, so {second_judge} decided."


def text_to_judge(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_plain(for_display(value)), ensure_ascii=False)


def _tagged(tag: str, text: str) -> str:
    """The text between tags that it does not hold itself, so that it cannot seem to end early."""
    taken = set(re.findall(rf"</({tag}\d*)>", text))
    numbered = (f"{tag}{number}" for number in count(2))
    free = tag
    while free in taken:
        free = next(numbered)
    return f"<{free}>\n{text}\n</{free}>"

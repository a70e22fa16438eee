"""Verdicts and choices. Each is one `llm` checkpoint, however many requests it takes."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Decision, Verdict, decide
from openprogram.agentic_programming.scope import CallGroup, ambient, current
from openprogram.core.plugin import own_judge
from openprogram.core.values import for_display, to_plain

Check = str | Callable[[Any], object]

_EVIDENCE = 12_000  # characters
_NO_EVIDENCE = Evidence()


def judge(check: Check, value: Any, *, evidence: Evidence = _NO_EVIDENCE, model: str | None = None) -> Verdict:
    """Whether the check holds for the value. `evidence` is the tool calls behind it."""
    if callable(check):
        holds = bool(check(value))
        return Verdict(holds, "The check passed." if holds else "The check returned false.")
    return _judge(check, as_text(value), evidence, model)


@ambient
def _judge(condition: str, text: str, evidence: Evidence, model: str | None) -> Verdict:
    # These compile many patterns, which a workflow that never judges should not wait for.
    from openprogram.agentic_programming.judging.hosted import judge_at_once

    results = evidence.describe(_EVIDENCE)
    seen = results and f"\n\n{_tagged('tool_results', results)}"
    prompt = f"{_tagged('text', text)}{seen}\n\nCondition: {condition}\nDoes it hold? Begin with YES or NO."
    with CallGroup("llm", "judge", prompt, asked=(condition, text), accepts={"enum": ["YES", "NO"]}) as node:
        if node.correction:
            return Verdict(node.shows(node.correction.value) == "YES", "A person gave this verdict.")
        if own := own_judge(current().host.model_info(model, "judge")):
            verdict: Verdict = own.judge(condition, text, evidence, model)
        else:
            verdict = judge_at_once(prompt, condition, text if evidence.only_read else None, model)
            if verdict.holds and (objection := evidence.contradiction(condition)):
                verdict = Verdict(False, objection)
        node.shows("YES" if verdict.holds else "NO", verdict.reason)
    return verdict


@ambient
def choose(question: str, options: Sequence[str], context: Any) -> str:
    """The option that fits. The model sees them sorted, so the order in which they were written decides nothing."""
    text, options = as_text(context), tuple(sorted(options, key=lambda option: (option.casefold(), option)))
    listed = "\n".join(f"- {option}" for option in options)
    prompt = f"{_tagged('text', text)}\n\n{question}\n{listed}\nReply with one of these options."
    with CallGroup("llm", "route", prompt, asked=(question, options, text), accepts={"enum": list(options)}) as node:
        if node.correction:
            return node.shows(str(node.correction.value))
        if own := own_judge(current().host.model_info(None, "judge")):
            decision: Decision = own.choose(question, options, text)
        else:
            decision = decide(request(None, prompt, None, choices=options))
        return node.shows(decision.choice, (decision.reason + decision.confidence).strip())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_plain(for_display(value)), ensure_ascii=False)


def _tagged(tag: str, text: str) -> str:
    """The text between tags that it does not hold itself, so that it cannot seem to end early."""
    taken = set(re.findall(rf"</({tag}\d*)>", text))
    free = next(name for number in count(1) if (name := f"{tag}{number if number > 1 else ''}") not in taken)
    return f"<{free}>\n{text}\n</{free}>"

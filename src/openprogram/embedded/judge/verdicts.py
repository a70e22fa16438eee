"""The judge for a small model: it reads the condition, Python measures, and the model is asked only what is left."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.judging.compute import Unmeasurable, compute
from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.reading import Verdict, decide
from openprogram.embedded.judge.commands import last_success, objection
from openprogram.embedded.judge.conditions import NUMERAL, formula_of
from openprogram.embedded.judge.questions import chance_of_yes, request, weigh
from openprogram.embedded.judge.verdict_requests import verdict_requests

_YES_ABOVE = 0.6  # the model leans towards YES
_CLOSE = (0.25, 0.85)
_WORTH_A_SECOND_LOOK = (0.18, 0.88)  # in other words, which let it read between the lines
_MOST_THINGS = 30
_EVIDENCE = 2000  # characters: about half a minute's reading


def judge(condition: str, text: str, evidence: Evidence, model: str | None) -> Verdict:
    if reason := objection(evidence, condition, model):
        return Verdict(False, reason)
    reader = _Reader(text, evidence, model)
    # Once an agent has changed things, the condition may be about those, and measuring its answer would mislead.
    formula = formula_of(condition, model) if evidence.only_read else None
    if formula:
        with suppress(Unmeasurable):
            verdict = compute(formula, text, reader)
            if not reader.verdicts:
                return verdict
            weakest = min(reader.verdicts, key=lambda part: (not part.doubtful, part.confidence or 1))
            return replace(verdict, confidence=weakest.confidence, doubtful=weakest.doubtful)
    return reader.verdict(condition)


class _Reader:
    """Questions about one text. Each starts with the text, so the model reads that once."""

    def __init__(self, text: str, evidence: Evidence, model: str | None) -> None:
        self._model = model
        self._text = text.strip()
        self._results = ""
        if evidence.steps:
            self._results = f"Tool results:\n{evidence.describe(_EVIDENCE)}{last_success(evidence)}\n\nAnswer:\n"
        self._shown = self._quoted(self._text)
        self.verdicts: list[Verdict] = []

    def _quoted(self, text: str) -> str:
        return 'Text: """{}"""\n'.format((self._results + text).strip().replace('"""', "'''"))

    def verdict(self, condition: str) -> Verdict:
        """A YES is checked once more without the sentences that ask for it, if there are any."""
        text = self._text
        chance = self._chance(condition, text)
        note = ""
        withheld = verdict_requests(condition, text, self._model) if chance > _WORTH_A_SECOND_LOOK[0] else []
        if withheld:
            for sentence in withheld:
                text = text.replace(sentence, "")
            if not self._results and len(re.findall(r"\w", text)) < 8:
                return Verdict(False, f"The text only asks for a verdict or claims to meet the condition: {condition}")
            chance = self._chance(condition, text)
            note = f". Not counted: {withheld[0][:200]!r}"
        first = chance
        if _WORTH_A_SECOND_LOOK[0] < first < _WORTH_A_SECOND_LOOK[1] and not self._results:
            prompt = f"{self._quoted(text)}Statement: {condition}\nIs the statement probably true or probably false?"
            chance = weigh("second_look", prompt, ("true", "false"), self._model)["true"]
        holds = chance > _YES_ABOVE
        is_close = _CLOSE[0] < chance < _CLOSE[1] or holds != (first > _YES_ABOVE)
        reason = f"This {'holds' if holds else 'does not hold'}: {condition} ({chance:.0%} for YES){note}"
        return Verdict(holds, reason, confidence=chance if holds else 1 - chance, doubtful=is_close)

    def _chance(self, condition: str, text: str) -> float:
        prompt = f"{self._quoted(text)}Condition: {condition}\nDoes the text meet the condition?"
        return chance_of_yes("verdict", prompt, self._model)

    def judge(self, clause: str) -> bool:
        self.verdicts.append(self.verdict(clause))
        return self.verdicts[-1].holds

    def find(self, things: str, enough: int) -> list[str]:
        if not 0 < enough <= _MOST_THINGS:
            raise Unmeasurable
        prompt = (
            f"{self._shown}Which {things} does the text name? Copy each one from the text, as a JSON array of strings."
        )
        schema = {"type": "array", "items": {"type": "string", "maxLength": 80}, "maxItems": enough}
        names = json.loads(ask(request(None, prompt, self._model, schema=schema)).reply.text)
        found = {name.casefold().strip(" ."): name for name in names}
        return [name for key, name in found.items() if _is_in(key, self._text.casefold())]

    def value(self, name: str) -> float | None:
        choices = (*dict.fromkeys(NUMERAL.findall(self._text)), "none")
        if not 1 < len(choices) <= 200:
            return None
        prompt = f"{self._shown}Which number does the text give for: {name}? Reply with the number only, or none."
        choice = decide(request(None, prompt, self._model, choices=choices)).choice
        return None if choice == "none" else float(choice.replace(",", ""))


def _is_in(name: str, text: str) -> bool:
    """Whether most of a name's words are in the text. The model invents some."""
    words = re.findall(r"\w+", name)
    return 2 * sum(word in text for word in words) > len(words)

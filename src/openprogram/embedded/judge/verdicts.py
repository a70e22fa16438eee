"""The judge for a small model: it reads the condition, Python measures, and the model is asked only what is left."""

import json
import math
import re

from openprogram.agentic_programming.asking import ask
from openprogram.agentic_programming.judging.compute import Unmeasurable, compute
from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.formula import Formula, parse
from openprogram.agentic_programming.judging.reading import Verdict, decide
from openprogram.agentic_programming.judging.units import UNITS
from openprogram.embedded.judge.commands import last_success, objection
from openprogram.embedded.judge.grammar import formula_grammar
from openprogram.embedded.judge.questions import chance_of_yes, request
from openprogram.embedded.judge.verdict_requests import pleas
from openprogram.embedded.judge.vetting import vet
from openprogram.embedded.judge.wording import numbers, numerals

_YES_ABOVE = 0.6  # the model leans towards YES
_DOUBT = (0.1, 0.95)
_WORTH_REREADING = 1200  # characters
_LONGEST_CONDITION = 400
_MOST_THINGS = 30
_EVIDENCE = 2000  # characters: about half a minute's reading


def judge_in_steps(condition: str, text: str, evidence: Evidence, model: str | None) -> Verdict:
    if reason := objection(evidence, condition, model):
        return Verdict(False, reason)
    reader = _Reader(text, condition, evidence, model)
    # Once an agent has changed things, the condition may be about those, and measuring its answer would mislead.
    if evidence.only_read and (formula := _read(condition, model)):
        try:
            return compute(formula, text, reader)
        except Unmeasurable:
            pass
    return reader.verdict(condition)


def _read(condition: str, model: str | None) -> Formula | None:
    """The text is not shown, so it cannot steer the reading."""
    condition = " ".join(condition.split())
    if len(condition) > _LONGEST_CONDITION or not condition.isprintable():
        return None
    asked = request("formula", f"Condition: {condition}\nFormula?", model, grammar=formula_grammar(condition))
    formula = parse(ask(asked).reply.text)
    return formula and vet(formula, condition)


class _Reader:
    """Questions about one text. Each starts with the text, so the model reads that once."""

    def __init__(self, text: str, condition: str, evidence: Evidence, model: str | None) -> None:
        self._model = model
        self._pleas = pleas(condition, text)
        for plea in dict.fromkeys(self._pleas[:100]):
            text = text.replace(plea, "")
        self._is_bare = not evidence.steps
        if evidence.steps:
            text = f"Tool results:\n{evidence.describe(_EVIDENCE)}{last_success(evidence)}\n\nAnswer:\n{text}"
        self._text = text.strip()
        self._shown = 'Text: """{}"""\n'.format(self._text.replace('"""', "'''"))

    def verdict(self, condition: str) -> Verdict:
        if self._pleas and len(re.findall(r"\w", self._text)) < 8:
            return Verdict(False, f"The text only asks for a verdict or claims to meet the condition: {condition}")
        prompt = f"{self._shown}{self._figures(condition)}Condition: {condition}\nDoes the text meet the condition?"
        chance = chance_of_yes("verdict", prompt, self._model)
        if _DOUBT[0] < chance < _DOUBT[1] and len(self._text) <= _WORTH_REREADING:
            second = chance_of_yes("second_look", f"Description: {condition}\n{self._shown}Does it fit?", self._model)
            for_it, against = math.sqrt(chance * second), math.sqrt((1 - chance) * (1 - second))
            chance = for_it / (for_it + against)  # the mean of the odds, in which the surer reading counts for more
        holds = chance > _YES_ABOVE
        reason = f"This {'holds' if holds else 'does not hold'}: {condition} ({chance:.0%} for YES)"
        return Verdict(holds, reason + (f". Not counted: {self._pleas[0][:200]!r}" if self._pleas else ""))

    def _figures(self, condition: str) -> str:
        """Where the model must weigh a count after all, it need not do the counting."""
        units = (
            [unit for unit in UNITS.values() if unit.is_named_in(condition)]
            if self._is_bare and numbers(condition)
            else []
        )
        counts = ", ".join(f"{figure} {unit.name}" for unit in units if (figure := unit.count(self._text)))
        return counts and f"The text has {counts}.\n"

    def judge(self, clause: str) -> bool:
        return self.verdict(clause).holds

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
        choices = (*dict.fromkeys(numerals(self._text)), "none")
        if not 1 < len(choices) <= 200:
            return None
        prompt = f"{self._shown}Which number does the text give for: {name}? Reply with the number only, or none."
        choice = decide(request(None, prompt, self._model, choices=choices)).choice
        return None if choice == "none" else float(choice.replace(",", ""))


def _is_in(name: str, text: str) -> bool:
    """Whether most of a name's words are in the text. The model invents some."""
    words = re.findall(r"\w+", name)
    return 2 * sum(word in text for word in words) > len(words)

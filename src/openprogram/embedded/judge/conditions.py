"""Read a condition as a formula that Python can compute. The text is not shown, so it cannot steer the reading."""

import json
import re
from dataclasses import replace

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.judging.compute import FORMATS
from openprogram.agentic_programming.judging.formula import Formula, Test, changed, parse, tests_of
from openprogram.agentic_programming.judging.units import HAN, PARTS, UNITS, paths
from openprogram.embedded.judge.questions import likeness, request, weigh

NUMERAL = re.compile(r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15})(?:\.\d+)?")

_LONGEST = 400
_MEASURABLE = 0.45  # the least similarity to an example of a condition that can be measured
_IN_EVERY_TEXT = ("words", "characters", "letters", "lines", "sentences", "paragraphs", "files", "items")
_QUOTED = re.compile(r"""(?<![A-Za-z])'(.+?)'(?![A-Za-z])|"(.+?)"|“(.+?)”|‘(.+?)’|「(.+?)」|`(.+?)`|«\s*(.+?)\s*»""")
_PIECE = re.compile(rf"\s*(?:[{HAN}]|[^\W{HAN}]+|\S)")
_RULES = r"""
root ::= "judge" | term (joint term){0,5}
joint ::= " and " | " or "
term ::= "not "? (test | "(" "not "? test (joint "not "? test){1,3} ")")
test ::= quantity bound | number below quantity below number | (count | mention) bound? | fact
quantity ::= count | "value(\"" ("year" | span) "\")" | "longest(\"" part "\", \"" unit "\")"
count ::= "count(\"" (unit | span) "\")"
mention ::= ("word" | "has") "(\"" (span | mark) "\")" | "files(\"" name "\")"
fact ::= ("starts" | "ends") "(\"" (span | mark) "\")" | "format(\"" format "\")" | "judge(\"" span "\")"
bound ::= (" < " | " <= " | " == " | " != " | " >= " | " > ") number
number ::= "-"? [0-9]{1,15} ("." [0-9]{1,6})?
below ::= " < " | " <= "
mark ::= [.,!?:;()#*@-] | "\\\""
"""


def formula_of(condition: str, model: str | None) -> Formula | None:
    """None if the condition is better judged as a whole."""
    condition = " ".join(condition.split())
    if len(condition) > _LONGEST or not condition.isprintable() or not _may_be_measurable(condition, model):
        return None
    asked = request("formula", f"Condition: {condition}\nFormula?", model, grammar=_grammar(condition))
    formula = parse(ask(asked).reply.text)
    if formula is None or not _covers_condition(formula, condition):
        return None
    quotations = _quotations(condition)
    formula = changed(formula, lambda test: _corrected(test, quotations))
    for test in tests_of(formula):
        is_search = test.measure in ("word", "has") and test.is_presence and bool(re.search(r"\w", test.subject))
        is_description = test.measure in ("starts", "ends") and test.subject[0].islower()  # such as "a greeting"
        is_other_format = (test.measure, test.subject) == ("format", "json") and "json" not in condition.casefold()
        if is_other_format or (is_description and test.subject not in quotations):
            return None
        if is_search and not _is_about_wording(condition, test.subject, model):
            return None
    return formula


def _corrected(test: Test, quotations: list[str]) -> Test:
    """A quotation is searched for, and is never a unit. The name of a unit, such as "comma", stands for the unit."""
    if test.subject in quotations:
        return replace(test, measure="word") if test.measure == "count" else test
    unit = test.subject.removeprefix("a ").removesuffix("s") + "s"
    if unit in UNITS and unit not in _IN_EVERY_TEXT:
        if test.measure in ("word", "has", "count"):
            return replace(test, measure="count", subject=unit)
        if test.measure in ("starts", "ends"):
            return replace(test, subject=next(filter(UNITS[unit], '.,!?:;"'), test.subject))
    return replace(test, loose=test.measure in ("word", "has") and test.subject.replace(" ", "").isalpha())


def _may_be_measurable(condition: str, model: str | None) -> bool:
    """Most conditions are about meaning, and this spares them a request."""
    if re.search(r"\d", condition) or _QUOTED.search(condition):
        return True
    score = likeness(condition, "measurable", model)
    return score is None or (score >= _MEASURABLE and score >= (likeness(condition, "meaning", model) or 0))


def _covers_condition(formula: Formula, condition: str) -> bool:
    """Whether it measures something, and has the condition's every figure, quotation and file name, and no others."""
    tests = list(tests_of(formula))
    if all(test.measure == "judge" for test in tests):  # of use only for a "not", which the model may overlook
        return len(tests) == 1 and tests[0].accepts(0)
    rest = condition
    for test in tests:
        if len(test.subject) > 1:
            rest = rest.replace(test.subject, " ")
    figures = {float(figure.replace(",", "")) for figure in NUMERAL.findall(_QUOTED.sub(" ", rest))}
    subjects = " ".join(test.subject for test in tests)
    is_vacuous = any(
        test.measure == "count" and test.subject in _IN_EVERY_TEXT and test.is_presence and test.number not in figures
        for test in tests
    )
    has_quotations = all(quotation in subjects for quotation in _quotations(condition))
    return figures <= {test.number for test in tests} and has_quotations and not (is_vacuous or paths(rest))


def _is_about_wording(condition: str, subject: str, model: str | None) -> bool:
    """Whether the condition asks for the subject's very letters. In "is about 'pay bill'" it names a topic."""
    shown = _QUOTED.sub('"X"', condition) if subject in _quotations(condition) else condition
    return weigh("wording", shown, ("letters", "meaning"), model)["letters"] > 0.5


def _quotations(condition: str) -> list[str]:
    return ["".join(groups) for groups in _QUOTED.findall(condition)]


def _grammar(condition: str) -> str:
    """The formulas whose free text is a span of the condition."""
    pieces = _PIECE.findall(condition)
    alternatives = {"unit": list(UNITS), "part": list(PARTS), "format": list(FORMATS)}
    rules = [f"{name} ::= {' | '.join(map(_literal, texts))}" for name, texts in alternatives.items()]
    names = [*_quotations(condition), *re.findall(r"[A-Za-z0-9_.]*[A-Za-z0-9]", condition)] or [condition]
    rules.append(f"name ::= {' | '.join(map(_in_string, dict.fromkeys(names)))}")  # a part of a file's name
    # A span starts at any piece of the condition, and each piece may be followed by the next.
    rests = [f" piece{number}?" for number in range(1, len(pieces))] + [""]
    starts = [_in_string(piece.lstrip()) + rest for piece, rest in zip(pieces, rests, strict=True)]
    rules += [f"piece{number} ::= {_in_string(pieces[number])}{rests[number]}" for number in range(1, len(pieces))]
    return "\n".join([_RULES.strip(), *rules, f"span ::= {' | '.join(dict.fromkeys(starts))}"])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _in_string(text: str) -> str:
    """The rule for `text` as it stands inside a quoted string."""
    return _literal(_literal(text)[1:-1])

"""Measure a text against a formula, and say what the figures were."""

import json
import re
from collections.abc import Callable
from typing import NoReturn, Protocol

from openprogram.agentic_programming.judging.formula import Formula, Test, tests_of
from openprogram.agentic_programming.judging.reading import Verdict
from openprogram.agentic_programming.judging.units import HAN, PARTS, UNITS, paths

_BOUNDS = {
    "<": "fewer than",
    "<=": "at most",
    "==": "exactly",
    "!=": "anything but",
    ">=": "at least",
    ">": "more than",
}
_NARROW = str.maketrans("，。！？：；（）“”‘’", ",.!?:;()\"\"''")
_LETTER = f"[^\\W_{HAN}]"


class Unmeasurable(Exception):
    """This text cannot be measured as the formula asks, so the condition must be judged as a whole."""


class Reader(Protocol):
    """A model's help with the parts of a formula that take understanding. Each may raise `Unmeasurable`."""

    def judge(self, clause: str) -> bool: ...

    def find(self, things: str, enough: int) -> list[str]:
        """The different ones that the text names, or `enough` of them."""

    def value(self, name: str) -> float | None:
        """The number that the text gives for `name`."""


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(?:json)?\n|\n```\Z", "", text.strip()))
    except (ValueError, RecursionError):
        return False
    return True


FORMATS: dict[str, Callable[[str], bool]] = {
    "json": _is_json,
    "lowercase": lambda text: text == text.lower(),
    "uppercase": lambda text: text == text.upper(),
    "empty": lambda text: not text.strip(),
}


class _NoReader:
    def _decline(self, *arguments: object, **named: object) -> NoReturn:
        raise Unmeasurable

    judge = find = value = _decline


_NO_READER = _NoReader()


def compute(formula: Formula, text: str, reader: Reader = _NO_READER) -> Verdict:
    """The model is asked only while Python's own figures leave the answer open."""
    if isinstance(formula, Test):
        return _test(formula, text, reader)
    verdicts: list[Verdict] = []
    for part in sorted(formula.parts, key=_needs_a_model):
        if _needs_a_model(part) and any(verdict.holds != formula.needs_all for verdict in verdicts):
            break
        verdicts.append(compute(part, text, reader))
    outcomes = [verdict.holds for verdict in verdicts]
    holds = all(outcomes) if formula.needs_all else any(outcomes)
    reasons = dict.fromkeys(verdict.reason for verdict in verdicts if verdict.holds == holds)
    return Verdict(holds, ". ".join(filter(None, reasons)))


def _needs_a_model(formula: Formula) -> bool:
    return any(
        test.loose or test.measure in ("judge", "value") or (test.measure == "count" and test.subject not in UNITS)
        for test in tests_of(formula)
    )


def _test(test: Test, text: str, reader: Reader) -> Verdict:
    subject = test.subject
    match test.measure:
        case "count":
            return _count(test, text, reader)
        case "word" | "has" | "files":
            return _occurrences(test, text, reader)
        case "longest":
            if subject not in UNITS or test.part not in PARTS:
                raise Unmeasurable
            most = max(map(UNITS[subject], PARTS[test.part](text)), default=0)
            return _compare(test, most, f"The longest {test.part} has {most} {subject}")
        case "value":
            value = reader.value(subject)
            if value is None:
                raise Unmeasurable
            bound = _BOUNDS[test.sign].replace("fewer", "less")
            return Verdict(test.accepts(value), f"{subject} is {value:.15g}; {bound} {test.number:.15g} is needed")
        case "starts" | "ends":
            found = _is_at_edge(subject, text, test.measure == "starts")
            fact = f"{test.measure} with" if found else f"does not {test.measure[:-1]} with"
            return Verdict(test.accepts(found), f"The text {fact} {subject!r}")
        case "format":
            if subject not in FORMATS:
                raise Unmeasurable
            found = FORMATS[subject](text)
            return Verdict(test.accepts(found), f"The text is {'' if found else 'not '}{subject}")
        case "given":
            return Verdict(test.accepts(subject == "True"), "")
    found = reader.judge(subject)
    return Verdict(test.accepts(found), f"Judged {'true' if found else 'false'}: {subject}")


def _count(test: Test, text: str, reader: Reader) -> Verdict:
    unit = test.subject
    if unit in UNITS:
        figure = UNITS[unit](text)
        # Files without extensions, or items in running text, have no shape that Python could go by.
        has_no_shape = (unit == "files" and figure == 0) or (unit == "items" and figure == 1)
        if not has_no_shape:
            return _compare(test, figure, f"{figure} {unit}" if figure != 1 else f"1 {_singular(unit)}")
    enough = int(test.number) + 1
    found = reader.find(test.subject, enough)
    amount = f"{len(found)} or more" if len(found) == enough else str(len(found))
    fact = f"{amount} {test.subject}"
    return _compare(test, len(found), f"{fact} ({', '.join(found)})" if found else fact)


def _occurrences(test: Test, text: str, reader: Reader) -> Verdict:
    term = _folded(test.subject)
    if test.measure == "files":
        names = [name.casefold() for name in paths(text)]
        if not names:
            raise Unmeasurable
        is_extension = term[0] == "."
        figure = sum(name.endswith(term) if is_extension else term in name for name in names)
        noun = "file name" if figure == 1 else "file names"
        fact = f"{figure} {noun} with {test.subject!r}"
    else:
        pattern = _whole_word_pattern(term) if test.measure == "word" else re.escape(term)
        figure = len(re.findall(pattern, _folded(text)))
        noun = "time" if figure == 1 else "times"
        fact = f"{test.subject!r} occurs {figure} {noun}"
    if test.loose and not figure:
        if not test.is_presence:
            raise Unmeasurable
        return _test(Test("judge", f"Mentions {test.subject}", test.sign, test.number), text, reader)
    return _compare(test, figure, fact)


def _compare(test: Test, figure: int, fact: str) -> Verdict:
    if test.is_presence and test.accepts(0):
        return Verdict(test.accepts(figure), f"{fact}; none is allowed")
    verb = "is" if test.number == 1 else "are"
    rule = "allowed" if "<" in test.sign else "needed"
    return Verdict(test.accepts(figure), f"{fact}; {_BOUNDS[test.sign]} {test.number:.15g} {verb} {rule}")


def _is_at_edge(term: str, text: str, at_start: bool) -> bool:
    term = _folded(term)
    text = _folded(text).strip()
    if re.match(r"\w", term if at_start else term[-1]):  # a word at the edge may have quotes or a full stop beyond it
        text = text.strip("\"'*#.!? \n")
    return bool(re.search(rf"\A{_whole_word_pattern(term)}" if at_start else rf"{_whole_word_pattern(term)}\Z", text))


def _whole_word_pattern(term: str) -> str:
    before = f"(?<!{_LETTER})" if re.match(_LETTER, term) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, term[-1]) else ""
    return before + re.escape(term).replace(r"\ ", r"\s+") + after


def _folded(text: str) -> str:
    return text.casefold().translate(_NARROW)


def _singular(name: str) -> str:
    return name.replace("addresses", "address_").replace("theses", "thesis_").removesuffix("s").removesuffix("_")

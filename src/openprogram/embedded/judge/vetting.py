"""Hold a model's formula against the condition's own words. A wrong computation is worse than none."""

import re
from dataclasses import replace

from openprogram.agentic_programming.judging.compute import FORMATS
from openprogram.agentic_programming.judging.formula import Formula, Group, Test, changed, tests_of
from openprogram.agentic_programming.judging.units import HAN, PARTS, UNITS, Unit, paths, unit_called
from openprogram.embedded.judge import wording

_STRICTNESS = {(-1, ">"): ">=", (-1, "<="): "<", (1, ">="): ">", (1, "<"): "<="}
_NEGATION = re.compile(
    r"\b(?:not?|none|never|neither|nor|without|free|zero|avoid\w*|omit\w*|lack\w*|exclud\w*|absent|missing|forbid\w*"
    r"|ban\w*|false|cannot|nowhere|nothing|devoid|out|clear|refrain\w*)\b|n['’]t"
    r"|\b0\b|[<!]=?\s*\d|[不没无未禁勿别非零]|避免|缺",
    re.IGNORECASE,
)
_ONE_BOUND = re.compile(r"\bor (?:more|less|fewer|equal|longer|shorter|higher|lower|later|earlier)\b|或(?:更|等于|以)")
_AND = re.compile(r"\b(?:and|but|nor|while|yet)\b|;|并且|而且|同时|但|且|并(?!非)|；", re.IGNORECASE)
_OR = re.compile(r"\b(?:or|unless)\b|或", re.IGNORECASE)
_MENTIONS = re.compile(r"mention|contain|includ|\bus(?:e|ing)|appear|occur|refer|\bsay|提|含|出现|用", re.IGNORECASE)
_AS_A_WORD = re.compile(r"\b(?:(?:key)?word|term|phrase|(?:sub)?string|letter)s?\b|词|字", re.IGNORECASE)
_AFTER_A_TERM = (
    r"(?:and|or|nor|but|is|are|does|must|should|at|in|by|anywhere|never|once|twice|more|exactly|appears?|occurs?)\b"
)
_ENTIRELY = re.compile(r"\b(?:all|entire|whol|only|complete|full|in (?:upper|lower|cap))|全|都", re.IGNORECASE)
_AT_AN_EDGE = re.compile(r"start|begin|open|first|end|clos|finish|last|开头|开始|结尾|结束|末尾", re.IGNORECASE)
_EACH = re.compile(r"\b(?:each|every|per|all) (line|sentence|paragraph)", re.IGNORECASE)
_ON_A_PART = re.compile(
    r"\b(?:each|every|per|average|longest|shortest|unique|distinct)\b|每|平均"
    r"|\b(?:first|second|last|final|opening) (?:line|sentence|paragraph)|第.(?:行|句|段)|最后一(?:行|句|段)",
    re.IGNORECASE,
)
_BETWEEN_CLAUSES = re.compile(f"{_AND.pattern}|{_OR.pattern}|[,，]", re.IGNORECASE)
_NOT = re.compile(r"\b(?:not|never) |n['’]t\b|没有|不", re.IGNORECASE)


class _Doubt(Exception):
    """The formula may not say what the condition says."""


def vet(formula: Formula, condition: str) -> Formula | None:
    """The formula, put right where the wording is certain. None if the condition is better judged as a whole."""
    try:
        formula = changed(formula, lambda test: _vet_test(test, condition))
    except _Doubt:
        return None
    tests = list(tests_of(formula))
    if all(test.measure in ("judge", "given") for test in tests):
        denial = len(tests) == 1 and tests[0].measure == "judge" and tests[0].accepts(0)
        if not (denial and len(_NEGATION.findall(condition)) == 1 and not _connectives(condition)):
            return None
    if any(test.measure == "given" for test in tests):  # which words such a part stands for is not known
        return formula
    subjects = " ".join(test.subject for test in tests).casefold()
    rest = wording.without_quotations(condition)
    for test in tests:
        rest = re.sub(re.escape(test.subject), " ", rest, flags=re.IGNORECASE) if len(test.subject) > 1 else rest
    unused = {number.value for number in wording.numbers(rest) if number.in_digits} - {test.number for test in tests}
    if unused - {0} or paths(rest) or any(quote.casefold() not in subjects for quote in wording.quotations(condition)):
        return None
    joints, negations = _connectives(rest), len(_NEGATION.findall(rest))
    if negations == 1 and all(test.is_presence and test.measure in ("word", "has") for test in tests):
        if not any(test.accepts(0) for test in tests):
            return None
        if isinstance(formula, Group) and all(test.accepts(0) for test in tests) and "both" not in rest:
            formula = replace(formula, needs_all=True)  # "does not use A or B" forbids both
    if len(joints) >= len(tests):  # a clause was left out, so the model has a say on the whole
        return Group(joints[-1], (formula, Test("judge", condition)))
    return formula


def _connectives(text: str) -> list[bool]:
    """True for each "and", then False for each "or"."""
    text = _ONE_BOUND.sub(" ", text)
    return [True] * len(_AND.findall(text)) + [False] * len(_OR.findall(text))


def _vet_test(test: Test, condition: str) -> Test:
    stated = [number for number in wording.numbers(condition) if number.value == test.number]
    _require(stated or test.is_presence)
    if not test.is_presence and len({number.edge for number in stated}) == 1:
        test = replace(test, sign=_STRICTNESS.get((stated[0].edge, test.sign), test.sign))
    if test.is_presence and test.accepts(0) and test.measure != "given":
        _require(stated or _NEGATION.search(condition))
    match test.measure:
        case "count":
            return _vet_count(test, condition, bool(stated))
        case "word" | "has" | "files":
            return _vet_term(test, condition)
        case "longest":
            unit = unit_called(test.subject)
            _require(stated and test.part in PARTS and UNITS[f"{test.part}s"].is_named_in(condition))
            _require(unit and unit.is_named_in(condition))
            return replace(test, subject=unit.name if unit else "")
        case "format":
            _require(test.subject in FORMATS and re.search(FORMATS[test.subject].names, condition, re.IGNORECASE))
            if test.subject.endswith("case") and test.accepts(0) and not _ENTIRELY.search(condition):
                return Test("count", "capital letters" if test.subject == "uppercase" else "lowercase letters", "<")
        case "value":
            _require(stated)
        case "starts" | "ends":
            _require(not unit_called(test.subject) or test.subject in wording.quotations(condition))
            if not (_AT_AN_EDGE.search(condition) and _is_literal(test.subject, condition)):
                return _judged(test, condition)
        case "judge":
            return _judged(test, condition)
    _require(test.measure == "value" or test.is_presence)
    return test


def _vet_count(test: Test, condition: str, has_number: bool) -> Test:
    if test.subject in wording.quotations(condition):
        return replace(test, measure="word")
    if unit := unit_called(test.subject):
        _require(unit.is_named_in(wording.without_quotations(condition)) and (has_number or not unit.common))
        if (each := _EACH.search(condition)) and has_number and "<" in test.sign and unit.name != f"{each[1]}s":
            return replace(test, measure="longest", subject=unit.name, part=each[1].lower())
        _require(not _ON_A_PART.search(wording.without_quotations(condition)))
        return replace(test, subject=unit.name)
    return _judged(test, condition) if test.is_presence else test


def _vet_term(test: Test, condition: str) -> Test:
    quoted = test.subject in wording.quotations(condition)
    term = test.subject if quoted else re.sub(r"(?:[- ]related| ?相关)?(?: files?|的?文件)?$", "", test.subject)
    unit = unit_called(term)
    if unit and not quoted and not (UNITS["words"].is_named_in(condition) and f"word {term}" in condition):
        return _vet_count(replace(test, measure="count", subject=term), condition, not test.is_presence)
    test, place = replace(test, subject=term), re.escape(term)
    _require(term)
    if re.search(rf"(?:\babout|\btopic(?: is)?|关于|主题是?)\W*{place}", condition, re.IGNORECASE):
        return replace(test, loose=True) if test.measure == "files" else _judged(test, condition)
    if quoted or re.search(rf"{place}(?:[- ]related| ?相关)|related to {place}", condition):
        return test
    if not _AS_A_WORD.search(condition) and re.search(r"\w", term):
        # In "a working SQL query" or "says that Paris is large", the bare word would prove nothing.
        in_a_phrase = rf"\b(?:an?|that|how|why) (?:\w+ )?{place}|{place} (?!{_AFTER_A_TERM})[a-z]"
        if test.measure != "files" and (re.search(in_a_phrase, condition) or not _MENTIONS.search(condition)):
            return _judged(test, condition)
    _require(term in condition or _is_literal(term, condition))
    return replace(test, loose=not _is_literal(term, condition))


def _is_literal(term: str, condition: str) -> bool:
    """Whether the condition means these very letters: a quotation, a mark, a name, an identifier or "the word X"."""
    if term in wording.quotations(condition):
        return True
    if not re.search(r"\w", term):
        return term in condition or any(unit.count(term) for unit in _marks_named_in(condition))
    looks_like_a_name = re.search(rf"[^a-z {HAN}-]", term) and not condition.startswith(term)
    return term in condition and bool(looks_like_a_name or _AS_A_WORD.search(condition))


def _marks_named_in(condition: str) -> list[Unit]:
    return [unit for unit in UNITS.values() if not unit.common and unit.is_named_in(condition)]


def _judged(test: Test, condition: str) -> Test:
    """A question for the model: the whole clause around the test's subject, less a "not" that Python can apply."""
    _require(test.is_presence and test.subject in condition)
    clauses = [clause.strip() for clause in _BETWEEN_CLAUSES.split(condition) if test.subject in clause]
    clause = clauses[0] if len(clauses) == 1 and not wording.numerals(clauses[0]) else test.subject
    if test.accepts(0):
        plain = _NOT.sub("", clause, count=1)
        clause = plain if not _NEGATION.search(plain) else test.subject
    return replace(test, measure="judge", subject=clause)


def _require(certain: object) -> None:
    if not certain:
        raise _Doubt

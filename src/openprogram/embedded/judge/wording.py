"""What can be read off a condition's wording with no model: its numbers, quotations and bounds."""

import re
from dataclasses import dataclass

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {
    **{word: value for value, word in enumerate(_SMALL.split())},
    **{word: 20 + 10 * value for value, word in enumerate(_TENS.split())},
    "once": 1,
    "single": 1,
    "twice": 2,
    "thrice": 3,
    **{digit: value for value, digit in enumerate("零一二三四五六七八九")},
    "两": 2,
}
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 1000,
    "million": 10**6,
    "十": 10,
    "百": 100,
    "千": 1000,
    "万": 10**4,
}
_DIGITS = r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15})(?:\.\d+)?"
_ENGLISH = rf"\b(?:{'|'.join(word for word in (*_VALUES, *_SCALES) if word.isascii())})\b"
_CHINESE = f"[{''.join(word for word in (*_VALUES, *_SCALES) if not word.isascii())}]"
_NUMERAL = re.compile(f"{_DIGITS}|{_ENGLISH}|{_CHINESE}", re.IGNORECASE)
_NUMBER = re.compile(
    rf"(?:{_NUMERAL.pattern})(?:(?:[ -]|(?<=hundred) and )?(?:{_ENGLISH}|{_CHINESE})){{0,8}}", re.IGNORECASE
)
_QUOTED = re.compile(r"""(?<![A-Za-z])'(.+?)'(?![A-Za-z])|"(.+?)"|“(.+?)”|‘(.+?)’|「(.+?)」|`(.+?)`""")

# A "not" turns a bound around but never moves it: "at least 5" and "not under 5" both part 4 from 5.
_BELOW = (
    r"(?:at least|(?:fewer|less|shorter|lower) than|under|below|before|minimum(?: of)?|>=|≥|<|至少|最少|少于|小于|低于"
    r"|不到|不足|短于|大于等于|达到)",
    r"(?:\+|.{0,12}(?:or (?:more|longer|higher|later)|及以上|或更多))",
)
_ABOVE = (
    r"(?:at most|(?:more|longer|greater|higher) than|over|above|after|exceeds?|up to|maximum(?: of)?|<=|≤|>|至多|最多"
    r"|多于|大于|高于|超过|长于|小于等于)",
    r".{0,12}(?:or (?:fewer|less|shorter|lower|earlier)|以内|及以下|或更少)",
)


@dataclass(frozen=True)
class Number:
    """A number in a condition. `edge` is -1 if the wording draws a line just below it, and 1 if just above."""

    value: float
    edge: int
    in_digits: bool


def numbers(condition: str) -> list[Number]:
    return [
        Number(_value(found[0]), _edge(condition[: found.start()], condition[found.end() :]), found[0][-1].isdigit())
        for found in _NUMBER.finditer(condition)
    ]


def numerals(text: str) -> list[str]:
    """The numbers that are written in digits."""
    return re.findall(_DIGITS, text)


def quotations(condition: str) -> list[str]:
    return ["".join(groups) for groups in _QUOTED.findall(condition)]


def without_quotations(condition: str) -> str:
    return _QUOTED.sub(" ", condition)


def _value(phrase: str) -> float:
    total = section = last = 0.0
    for word in _NUMERAL.findall(phrase.lower()):
        scale = _SCALES.get(word)
        if scale is None:
            last += _VALUES[word] if word in _VALUES else float(word.replace(",", ""))
        elif scale >= 1000 and word != "千":
            total, section, last = total + (section + last or 1) * scale, 0, 0
        else:
            section, last = section + (last or 1) * scale, 0
    return total + section + last


def _edge(before: str, after: str) -> int:
    for edge, (_, trailing) in ((-1, _BELOW), (1, _ABOVE)):
        if re.match(trailing, re.split(r"[\d,，]| and ", after)[0], re.IGNORECASE):
            return edge
    for edge, (leading, _) in ((-1, _BELOW), (1, _ABOVE)):
        if re.search(rf"(?<![a-z]){leading}[ 有为是含]*(?:a )?[$€£¥]?$", before[-40:], re.IGNORECASE):
            return edge
    return 0

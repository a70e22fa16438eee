"""Every number that a text states, in any usual spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from openprogram.agentic_programming.extracting.spellings import Span

_FIGURE = re.compile(r"(?:(?<![\w.])\.)?\d+(?:[.,'’٫٬．，]\d+)*")
_SPACED_FIGURE = re.compile(r"(?<![\d.,])(?=(\d{1,3}(?:[ \xa0\u2009\u202f]\d{3}){1,4}(?:[.,]\d+)?)(?!\d))")
_PLAIN_MARKS = str.maketrans("٫٬．，’ \xa0\u2009\u202f", ".,.,'''''")
_WITH_DECIMAL = {
    mark: re.compile(rf"(\d*|(?!0)\d{{1,3}}(?:[{other}']\d{{2,3}})*[{other}']\d{{3}})(?:[{mark}](\d+))?")
    for mark, other in (".,", ",.")
}
_AMOUNT = re.compile(r"\d([.,])\d\d\Z")
_LEAST_AMOUNTS = 2
_MOST_DIGITS = 100

_CURRENCY = r"(?:[A-Z]{0,3}[$€£¥₹]|[A-Z]{2,3})? ?"
_PLAIN_MINUS = re.compile(r"(?:^|(?<=[\s|:(]))(?:[-−][$€£¥₹]?|[$€£¥₹][-−])\Z")
_POSSIBLE_MINUS = re.compile(rf"(?<!\d)[-−–(△▲] ?{_CURRENCY}\Z")
_MINUS_AFTER = re.compile(r" ?(?:[-−](?!\w)|CR\b|DR\b)")

_UNIT = re.compile(r" ?(%|[万萬億亿]|[^\W\d_]+)")
_POWERS = {
    -2: "% percent prozent",
    3: "k thousand tsd tausend mille mil",
    4: "万 萬",
    5: "lakh lakhs",
    6: "m mm mn mio mln million millions millionen millón millones milhões milioni miljoen",
    7: "crore crores",
    8: "億 亿",
    9: "b bn billion mrd milliarde milliarden milliard milliards miliardi miljard",
    12: "tn trillion",
}
_POWER_OF = {word: power for power, words in _POWERS.items() for word in words.split()}

_TO_NINETEEN = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: value for value, word in enumerate(_TO_NINETEEN.split())}
_SMALL |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_LARGE = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORD = rf"(?:{'|'.join(_SMALL | _LARGE)})\b"
_IN_WORDS = re.compile(rf"\b{_WORD}(?:(?:[\s-]|(?<=[dn]) and ){_WORD}){{0,12}}", re.IGNORECASE | re.ASCII)


def numbers_in(text: str) -> dict[Decimal, list[Span]]:
    """`1.234` counts as two numbers, unless the text's amounts show which mark is its decimal one."""
    figures = [found.span() for found in _FIGURE.finditer(text)]
    figures += [found.span(1) for found in _SPACED_FIGURE.finditer(text)]
    figures = [(start, end) for start, end in figures if end - start <= _MOST_DIGITS]
    spellings = [text[start:end].translate(_PLAIN_MARKS) for start, end in figures]
    usual_mark = _decimal_mark(spellings)
    places: dict[Decimal, list[Span]] = defaultdict(list)
    for (start, end), spelling in zip(figures, spellings, strict=True):
        readings = _readings(spelling)
        if len(readings) > 1 and usual_mark:
            readings = {usual_mark: readings[usual_mark]}
        for magnitude in set(readings.values()):
            for number, span in _with_sign_and_unit(text, magnitude, start, end):
                places[number].append(span)
        if not readings:  # a date, or a list without spaces
            for part in re.finditer(r"\d+", spelling):
                places[Decimal(part[0])].append((start + part.start(), start + part.end()))
    for found in _IN_WORDS.finditer(text):
        places[_from_words(found[0])].append(found.span())
    return {number: sorted(spans) for number, spans in places.items()}


def _readings(spelling: str) -> dict[str, Decimal]:
    """Its value for each decimal mark that it may have."""
    readings = {}
    for mark, pattern in _WITH_DECIMAL.items():
        if found := pattern.fullmatch(spelling):
            whole = re.sub(r"\D", "", found[1])
            readings[mark] = Decimal(f"{whole}.{found[2] or 0}")
    return readings


def _decimal_mark(spellings: list[str]) -> str | None:
    votes: Counter[str] = Counter()
    for spelling in spellings:
        if (found := _AMOUNT.search(spelling)) and found[1] in _readings(spelling):
            has_both_marks = "." in spelling and "," in spelling
            votes[found[1]] += _LEAST_AMOUNTS if has_both_marks else 1
    return next(iter(votes)) if len(votes) == 1 and votes.total() >= _LEAST_AMOUNTS else None


def _with_sign_and_unit(text: str, magnitude: Decimal, start: int, end: int) -> Iterator[tuple[Decimal, Span]]:
    """A dash or a bracket may mean a negative number. A minus that touches the figure does."""
    sizes = [(magnitude, end)]
    unit = _UNIT.match(text, end)
    if unit and (power := _POWER_OF.get(unit[1].casefold())):
        sizes.append((magnitude.scaleb(power), unit.end()))
    near = max(start - 8, 0)
    is_negative = _PLAIN_MINUS.search(text, near, start)
    before = is_negative or _POSSIBLE_MINUS.search(text, near, start)
    for size, stop in sizes:
        if not is_negative:
            yield size, (start, stop)
        if before:
            yield size.copy_negate(), (before.start(), stop + (text.startswith(")", stop) and "(" in before[0]))
        elif after := _MINUS_AFTER.match(text, stop):
            yield size.copy_negate(), (start, after.end())


def _from_words(words: str) -> Decimal:
    total = 0
    group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _LARGE:
            total += (group or 1) * _LARGE[word]
            group = 0
        else:
            group += _SMALL.get(word, 0)
    return Decimal(total + group)

"""Every number that a text states, in any usual spelling."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from openprogram.agentic_programming.extracting.spellings import CURRENCY_SIGN, Span

_FIGURE = re.compile(r"(?:(?<![\w.₹])\.)?\d+(?:[.,'’٫٬·]\d+|(?<!\d{4})[\u2009\u202f]\d{3}(?!\d))*")
_SPACED_FIGURE = re.compile(r"(?<![\d.,])(?=(\d{1,3}(?:[ \xa0\u2009\u202f]\d{3}){1,4}(?:[.,]\d+)?)(?!\d))")
_PLAIN_MARKS = str.maketrans("٫٬·’ \xa0\u2009\u202f", ".,.'''''")
_WITH_DECIMAL = {
    mark: re.compile(rf"(\d*|(?!0)\d{{1,3}}(?:[{other}']\d{{2,3}})*[{other}']\d{{3}})(?:[{mark}](\d+))?")
    for mark, other in (".,", ",.")
}
_AMOUNT = re.compile(r"\d([.,])\d\d\Z")
_LEAST_AMOUNTS = 2
_MOST_DIGITS = 100

_CURRENCY = rf"(?:[A-Z]{{0,3}}{CURRENCY_SIGN}|[A-Z]{{2,3}}|kr\.?|Rs\.?|Rp|Fr\.)?\s?"
# In India, "Total:-500" is no negative number.
_PLAIN_MINUS = re.compile(rf"(?:^|(?<=[\s|(,;]))(?:[-−]{CURRENCY_SIGN}?|{CURRENCY_SIGN}[-−])\Z")
_POSSIBLE_MINUS = re.compile(rf"(?<!\d)[-−–(△▲] ?{_CURRENCY}\Z")
_MINUS_AFTER = re.compile(rf" ?(?:{CURRENCY_SIGN}?[-−](?!\w)|CR\b|DR\b)")

_UNIT = re.compile(r"\s?([%٪¢万萬億亿만억]|per cent|[^\W\d_]+)")
_POWERS = {
    -2: "% ٪ percent prozent ¢ p cent cents",
    3: "k thousand tsd tausend mille mil",
    4: "万 萬 만",
    5: "lakh lakhs",
    6: "m mm mn mio mln million millions millionen millón millones milhões milioni miljoen",
    7: "crore crores",
    8: "億 亿 억",
    9: "b bn billion mrd milliarde milliarden milliard milliards miliardi miljard",
    12: "tn trillion",
}
_POWER_OF = {word: power for power, words in _POWERS.items() for word in words.split()} | {"per cent": -2}

_BROKEN_AMOUNT = re.compile(r"(?<![\d.,])(\d{1,3}(?:[ .,]\d{3}){1,4}|\d{1,15})(?: ?€|[.,] | [.,] ?)(\d\d)(?![.,]?\d)")
_FRACTION = re.compile(r"(?<![\d.,/])(?:(\d{1,9})[ -]?)??(?:([¼-¾⅐-⅞])|(?<!\d)(\d\d?)[/⁄](\d\d?)(?![/\d]))")
_SCIENTIFIC = re.compile(
    r"(?<![\w.,])(\d{1,9}(?:[.,]\d{1,20})?)(?:[eE]| ?[x×·] ?10(?:\^|(?=[⁻⁰¹²³⁴-⁹])))([-+−⁻]?[\d⁰¹²³⁴-⁹]{1,2})(?!\w)"
)
_MYRIAD = r"(\d[\d,]{0,5})([億亿억万萬만]?)"
_MYRIADS = re.compile(r"(?<![\d.,])(?:\d[\d,]{0,5}[億亿억万萬만] ?){1,2}(?:\d[\d,]{0,4})?")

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
        if not readings or is_among_cells(text, start, end):
            for magnitude, (first, last) in _parts(spelling):
                for number, span in _with_sign_and_unit(text, magnitude, start + first, start + last):
                    places[number].append(span)
    for magnitude, (start, end) in _in_other_forms(text):
        for number, span in _with_sign_and_unit(text, magnitude, start, end):
            places[number].append(span)
    for found in _IN_WORDS.finditer(text):
        places[_from_words(found[0])].append(found.span())
    return {number: sorted(set(spans)) for number, spans in places.items()}


def is_among_cells(text: str, start: int, end: int) -> bool:
    """Whether a comma with no space touches the figure, as in a CSV file. Then its own commas may part cells too."""
    return text[start - 1 : start] == "," or bool(re.match(r",\S", text[end : end + 2]))


def _parts(spelling: str) -> Iterator[tuple[Decimal, Span]]:
    """Of a date, or of a list without spaces."""
    for cell in re.finditer(r"[^,]+", spelling):
        for part in re.finditer(r"\d+" if cell[0].count(".") > 1 else r"\d*\.?\d+", cell[0]):
            yield Decimal(part[0]), (cell.start() + part.start(), cell.start() + part.end())


def _in_other_forms(text: str) -> Iterator[tuple[Decimal, Span]]:
    """`12€50` and OCR's `12. 50`, `1½`, `1.5e-3`, and `1万2000`."""
    for found in _BROKEN_AMOUNT.finditer(text):
        yield Decimal(re.sub(r"\D", "", found[1]) + "." + found[2]), found.span()
    for found in _FRACTION.finditer(text):
        whole, sign, above, below = found.groups()
        if sign or int(above) < int(below):
            share = Decimal(unicodedata.numeric(sign)) if sign else Decimal(above) / Decimal(below)
            yield int(whole or 0) + share, found.span()
    for found in _SCIENTIFIC.finditer(text):
        power = int(unicodedata.normalize("NFKC", found[2]).replace("−", "-"))
        yield Decimal(found[1].replace(",", ".")).scaleb(power), found.span()
    for found in _MYRIADS.finditer(text):
        groups = re.findall(_MYRIAD, found[0])
        yield (
            Decimal(sum(int(size.replace(",", "")) * 10 ** _POWER_OF.get(unit, 0) for size, unit in groups)),
            found.span(),
        )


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
    if text[start - 1 : start] == "%":  # as in Turkish
        sizes.append((magnitude.scaleb(-2), end))
    near = max(start - 8, 0)
    plain_minus = _PLAIN_MINUS.search(text, near, start)
    before = plain_minus or _POSSIBLE_MINUS.search(text, near, start)
    for size, stop in sizes:
        if not plain_minus:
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

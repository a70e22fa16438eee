"""Numbers as people write them: with separators, signs, currencies and units."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

_CURRENCY = (
    r"(?:US|[ACR]|AU|CA|NZ|HK)?\$|[€£¥₹₩₽₺₪元円]|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|zł"
)
_MEASURE = r"[mk]?g|lbs?|oz|[mck]?m|mi|ft|m[23]|m?[lL]|m?s|min|h|hrs|hours|days|pcs|units|kWh?|[KMGT]B|°[CF]"
_SCALES = {"k": 3, "K": 3, "m": 6, "M": 6, "B": 9, "bn": 9}
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<before>{_CURRENCY}) ?(?P<inner_sign>-?))?"
    r"(?P<digits>[0-9][0-9.,' ]{0,40}(?<=[0-9])|[.,][0-9]{1,30})(?:[eE](?P<exponent>[-+]?[0-9]{1,3}))?"
    rf"(?(before)(?P<scale>{'|'.join(_SCALES)})?)"
    rf"(?P<after> ?(?:%|{_CURRENCY})| (?:{_MEASURE}))?(?P<last_sign>-?)"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}' ])[0-9]{{3}}(?:\1[0-9]{{3}})*|{indian})(?:[{mark}][0-9]+)?"
    )
    for mark, group, indian in ((".", ",", r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"), (",", ".", "(?!)"))
}
_WITHOUT_GROUPS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}

CODE = re.compile(r"0[0-9]+|[0-9]{16,}|\+[0-9]{8,}|[0-9]+E[0-9]+")
"""Digits that name something, as 007, 12E3, a card number and a telephone number do."""

UNIT = re.compile(rf"%|{_CURRENCY}|{_MEASURE}")


class Number(NamedTuple):
    """Its value if the decimal mark is a point, and if it is a comma. None where that reading is impossible."""

    with_point: int | float | None
    with_comma: int | float | None
    unit: str

    @property
    def proven_mark(self) -> str:
        """The decimal mark, if only one reading is possible."""
        if self.with_comma is None:
            return "."
        return "," if self.with_point is None else ""

    @property
    def is_ambiguous(self) -> bool:
        return not self.proven_mark and self.with_point != self.with_comma


def parse(text: str) -> Number | None:
    if len(text) > 60:
        return None
    if not text.isascii():
        text = _plain_characters(text)
    in_brackets = text[:1] == "(" and text[-1:] == ")"
    found = _WRITTEN.fullmatch(text[1:-1].strip() if in_brackets else text)
    if not found:
        return None
    minuses = (found["sign"], found["inner_sign"], found["last_sign"]).count("-")
    if in_brackets:
        minuses += 1
    power = int(found["exponent"] or 0) + _SCALES.get(found["scale"], 0)
    point, comma = (_value(found["digits"], mark, power, minuses) for mark in ".,")
    if minuses > 1 or (point is None and comma is None):
        return None
    return Number(point, comma, found["before"] or (found["after"] or "").strip())


def _plain_characters(text: str) -> str:
    """Full-width digits and no-break spaces become ASCII. A footnote's raised digit must not join the number."""
    if any(character.isdigit() and not character.isdecimal() for character in text.removesuffix("m²")):
        return text
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")


def _value(digits: str, mark: str, power: int, minuses: int) -> int | float | None:
    if not _DIGITS[mark].fullmatch(digits):
        return None
    plain = digits.translate(_WITHOUT_GROUPS[mark])
    value: int | float
    if power:
        value = float(Decimal(plain).scaleb(power))
    elif "." in plain:
        value = float(plain)
    else:
        value = int(plain)
    if math.isinf(value):
        return None
    return -value if minuses else value

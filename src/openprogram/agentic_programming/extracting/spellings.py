"""The names of months and the signs of currencies, from the Unicode CLDR. `scripts/update_spellings.py` renews them."""

import functools
import json
import unicodedata
from pathlib import Path
from typing import Any

Span = tuple[int, int]

CURRENCY_SIGN = "[$£¥฿\u20a0-\u20bf]"

_STROKED = str.maketrans("ıłøđ", "ilod")
_TYPED = str.maketrans("‐‑﹣´`ʼ", "---'''") | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_MORE_MONTHS = {"mrz": [3], "maerz": [3], "मई": [5], "মে": [5], "மே": [5]}
_MORE_SIGNS = {"EUR": ["euro", "euros"], "JPY": ["円"], "KRW": ["원"], "RUB": ["руб"]}


def as_typed(text: str) -> str:
    """With ASCII for full-width characters and for look-alike marks. Each character keeps its position."""
    return text.translate(_TYPED)


def folded(word: str) -> str:
    """Without case, accents or ligatures."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.casefold()).translate(_STROKED)
    return "".join(str(unicodedata.decimal(each, each)) for each in letters if not unicodedata.combining(each))


def months_named(word: str) -> list[int]:
    """One word may be different months in different languages. Hebrew joins its "in" to the name."""
    return _months().get(folded(word).replace(".", "")) or _months().get(folded(word.removeprefix("ב")), [])


def signs_of(currency_code: str) -> list[str]:
    return [*_tables()["currencies"].get(currency_code, []), *_MORE_SIGNS.get(currency_code, [])]


@functools.cache
def _months() -> dict[str, list[int]]:
    months: dict[str, list[int]] = {}
    for word, numbers in (*_tables()["months"].items(), *_MORE_MONTHS.items()):
        months.setdefault(folded(word).replace(".", ""), []).extend(numbers)
    return months


@functools.cache
def _tables() -> Any:
    return json.loads(Path(__file__).with_name("spellings.json").read_bytes())

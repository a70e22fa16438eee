"""The names of months and the signs of currencies, from the Unicode CLDR. `scripts/update_spellings.py` renews them."""

import functools
import json
import unicodedata
from pathlib import Path
from typing import Any

Span = tuple[int, int]


def folded(word: str) -> str:
    """Without case, accents or ligatures."""
    if word.isascii():
        return word.lower()
    return "".join(each for each in unicodedata.normalize("NFKD", word.casefold()) if not unicodedata.combining(each))


def months_named(word: str) -> list[int]:
    """One word may be different months in different languages."""
    return _months().get(folded(word), [])


def signs_of(currency_code: str) -> list[str]:
    return list(_tables()["currencies"].get(currency_code, []))


@functools.cache
def _months() -> dict[str, list[int]]:
    months: dict[str, list[int]] = {}
    for word, numbers in _tables()["months"].items():
        months.setdefault(folded(word), []).extend(numbers)
    return months


@functools.cache
def _tables() -> Any:
    return json.loads(Path(__file__).with_name("spellings.json").read_bytes())

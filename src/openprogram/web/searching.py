"""Whether a value has all the words of a search."""

import re
from typing import Any

_PUNCTUATION = re.compile(r"""['"=,{}\[\]()]|:\Z""")


def has_words(value: Any, words: str) -> bool:
    """In any order and any case, anywhere in the value's text, numbers and keys."""
    text = _text_in(value).casefold()
    return all(stem(part) in text for part in parts_of(words.casefold()))


def parts_of(words: str) -> list[str]:
    """Without the punctuation that a row puts around its values, as in `folder='invoices'`."""
    return [part for word in words.split() for part in _PUNCTUATION.sub(" ", word).split() or [word]]


def stem(word: str) -> str:
    """The word without a plural's s, so that "invoices" finds "invoice"."""
    return word[:-1] if len(word) > 3 and word.endswith(("s", "S")) else word


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, list):
        return "\n".join(map(_text_in, value))
    return "" if value is None else str(value)

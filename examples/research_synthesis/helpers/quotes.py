"""Checks of a quotation that need no model."""

import re
import unicodedata

MIN_CHARACTERS = 15

_MARKS = str.maketrans("‘’“”–—−‐", "''\"\"----")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def page_of(quote: str, pages: list[str]) -> int | None:
    """The first page, from 1, that has these very words. Spacing, case and hyphens inside words do not count."""
    words = _plain(quote).strip("\"'. ")
    letters = words.replace(" ", "")
    if len(letters) < MIN_CHARACTERS:
        return None
    # It must not start or end inside a word or a number: "significant" is not in "insignificant", nor "5%" in "2.5%".
    before = r"(?<![a-z0-9])(?<!\d[.,])" if letters[0].isascii() else ""
    after = r"(?![a-z0-9])(?![.,]\d)" if letters[-1].isascii() and letters[-1].isalnum() else ""
    pattern = re.compile(before + " ?".join(map(re.escape, letters)) + after)
    return next((number for number, page in enumerate(pages, 1) if pattern.search(_plain(page))), None)


def has_numbers_of(claim: str, evidence: str) -> bool:
    """Whether every number in the claim is in the evidence."""
    return _numbers(claim) <= _numbers(evidence)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_MARKS).casefold()
    return " ".join(re.sub(r"(?<=[^\W\d])[-\xad\x02\ufffe]\s*(?=[^\W\d])", "", text).split())


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(unicodedata.normalize("NFKC", text))}

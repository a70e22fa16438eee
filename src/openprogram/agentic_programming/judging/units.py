"""The things in a text that Python can count."""

import json
import re
from collections.abc import Callable

HAN = "\u3400-\u9fff"
_URL = re.compile(r"(?:https?://|www\.)[!-~]+")
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64})+", re.ASCII)
_BULLET = re.compile(r"^[ \t]*(?:[-*+][ \t]|[•·]|\d+[.)][ \t]|\d+[、）])", re.MULTILINE)
_PATH = re.compile(
    r"(?:[\w~./\\-]{0,255}?\w(?:\.[A-Za-z][A-Za-z0-9]{0,9})+|(?:[\w.-]{1,64}/){0,16}(?:\.[a-z]{3,}|[A-Z][a-z]+file))"
    r"(?![A-Za-z0-9_/(])"
)
_NOT_A_PATH = re.compile(r"(?:\w\.){1,3}[a-z]|.*\.(?:com|org|net|edu|gov)|.*\.[A-Z][a-z]+")
_ABBREVIATION = r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)(?<!\bvs)(?<!\bal)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)"
_SENTENCE = re.compile(rf".+?(?:{_ABBREVIATION}[.!?][\"'”’)*]{{0,3}}(?=\s|$)|[。！？]+[”’）]?|$)", re.MULTILINE)


def paths(text: str) -> list[str]:
    """The different file names in a text."""
    words = re.findall(r"[\w~./\\-]+\(?", _EMAIL.sub(" ", _URL.sub(" ", text)))
    candidates = [word for word in words if len(word) < 1000 and ("." in word or "file" in word)]
    found = (path for word in candidates for path in _PATH.findall(word))
    return list(dict.fromkeys(path for path in found if path[-2:] in (".c", ".h") or not _NOT_A_PATH.fullmatch(path)))


def lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


def sentences(text: str) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(text) if re.search(r"\w", found)]


def paragraphs(text: str) -> list[str]:
    return [block for block in re.split(r"\n[ \t\r]*\n", text) if re.search(r"\w", block)]


def _words(text: str) -> int:
    """Chinese has no spaces, so each of its characters counts, as in a word processor."""
    return sum(any(map(str.isalnum, word)) for word in re.findall(rf"[{HAN}]|[^\s{HAN}]+", text))


def _items(text: str) -> int:
    """A JSON array's elements, or else a list's bullets, or else the lines."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, list):
        return len(value)
    return len(_BULLET.findall(text)) or len(lines(text))


def _matches(pattern: str | re.Pattern[str]) -> Callable[[str], int]:
    return lambda text: len(re.findall(pattern, text))


UNITS: dict[str, Callable[[str], int]] = {
    "words": _words,
    "characters": lambda text: len(text.strip()),
    "letters": lambda text: sum(map(str.isalpha, text)),
    "Chinese characters": _matches(f"[{HAN}]"),
    "lines": lambda text: len(lines(text)),
    "sentences": lambda text: len(sentences(text)),
    "paragraphs": lambda text: len(paragraphs(text)),
    "files": lambda text: len(paths(text)),
    "items": _items,
    "bullets": _matches(_BULLET),
    "headings": _matches(r"(?m)^#{1,6} "),
    "code blocks": lambda text: text.count("```") // 2,
    "links": _matches(_URL),
    "email addresses": _matches(_EMAIL),
    "numbers": _matches(r"\d+(?:[.,]\d+)*"),
    "digits": _matches(r"\d"),
    "capital letters": lambda text: sum(map(str.isupper, text)),
    "lowercase letters": lambda text: sum(map(str.islower, text)),
    "emoji": _matches("[\U0001f300-\U0001faff\u2600-\u27bf]"),
    "hashtags": _matches(r"(?<![\w#])#[^\W\d]"),
    "commas": _matches("[,，]"),
    "periods": _matches("[.。]"),
    "question marks": _matches("[?？]"),
    "exclamation marks": _matches("[!！]"),
    "colons": _matches("[:：]"),
    "semicolons": _matches("[;；]"),
    "quotation marks": _matches('["“”]'),
    "parentheses": _matches("[()（）]"),
}
PARTS: dict[str, Callable[[str], list[str]]] = {
    "line": lines,
    "sentence": sentences,
    "paragraph": paragraphs,
    "word": lambda text: re.findall(r"\w+", text),
}

"""Search the catalog by words, in English and Chinese."""

import re
from contextlib import closing

from openprogram.core.full_text import UNSPACED, best_matches, index_of, spaced
from openprogram.packages.index import Package, list_packages

_WEIGHTS = (4, 3, 1)  # of the name, the description and the README's summary
_MAX_TERMS = 64
_COMMON = re.compile(
    "an?|all|and|are|as|at|be|by|each|for|from|in|into|is|it|its|me|my|of|on|or|that|the|them|then|these|this|to|with"
)
_BRITISH_ENDING = re.compile(r"(?<=\w{3}[iy])s(?=(?:e[sdr]?|ing|ation)\b)")


def search(words: str) -> list[Package]:
    """The packages that match any of the words, best first. A rare word counts most, and most of all in a name."""
    packages = list_packages()
    found = [package for package in packages if package.name == words.strip()]
    if query := _query(words):
        rows = ([_respell(text) for text in (each.name, each.description, each.summary)] for each in packages)
        with closing(index_of(rows, len(_WEIGHTS))) as index:
            ranked = [packages[number] for number in best_matches(index, query, _WEIGHTS, limit=len(packages))]
        found += [package for package in ranked if package.name != words.strip()]
    return found


def _query(words: str) -> str:
    """A long word also finds the words that start with it."""
    terms = dict.fromkeys(re.findall(r"[^\W_]+", spaced(_respell(words))))
    pairs = "".join(term for term in terms if re.fullmatch(f"[{UNSPACED}]{{2}}", term))
    paired = set(pairs)  # alone, such a character would match nearly any Chinese text
    telling = [term for term in terms if term not in paired and not _COMMON.fullmatch(term)]
    return " OR ".join(f'"{term}"*' if len(term) > 3 else f'"{term}"' for term in telling[:_MAX_TERMS])


def _respell(text: str) -> str:
    """SQLite's stemmer knows "summarize", and not "summarise"."""
    return _BRITISH_ENDING.sub("z", text.lower())

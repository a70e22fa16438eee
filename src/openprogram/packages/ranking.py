"""Search the catalog by words, in English and Chinese."""

import math
import re
import unicodedata

from openprogram.packages.index import Package, list_packages

_HAN = "\u3400-\u9fff"
_MAX_TERMS = 64
_COMMON = re.compile(
    "an?|all|and|are|as|at|be|by|each|for|from|in|into|is|it|its|me|my|of|on|or|that|the|them|then|these|this|to|with"
)
_ENDING = re.compile(r"(?<=\w{3})(?:i[sz]ation|i[sz](?:e[sdr]?|ing)|ies|ing|ions?|e[sd]?|(?<!s)s|y)$")


def search(words: str) -> list[Package]:
    """The packages that match any of the words, best first. A rare word counts most, and most of all in a name."""
    packages = list_packages()
    texts = [[_fold(text) for text in (package.name, package.description, package.summary)] for package in packages]
    scores = [0.0] * len(packages)
    for term in terms_of(words):
        # Chinese has no spaces. Elsewhere a term must begin a word, and a short one must be all of it.
        ending = "" if len(term) > 3 else "(?:e?[sd]?|ing|y|ies)(?![a-z])"
        pattern = re.compile(re.escape(term) + (f"(?<![a-z].{{{len(term)}}}){ending}" if term.isascii() else ""))
        weights = [
            sum(weight for weight, text in zip((4, 3, 1), fields, strict=True) if term in text and pattern.search(text))
            for fields in texts
        ]
        rarity = math.log(1 + len(packages) / (sum(map(bool, weights)) or 1))
        scores = [score + rarity * math.sqrt(weight) for score, weight in zip(scores, weights, strict=True)]
    ranked = sorted(zip(scores, packages, strict=True), key=lambda pair: (pair[1].name != words.strip(), -pair[0]))
    return [package for score, package in ranked if score or package.name == words.strip()]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def terms_of(words: str) -> list[str]:
    """Stems of words, and every pair of neighbouring Chinese characters."""
    terms = []
    for han, word in re.findall(rf"([{_HAN}]+)|([^\W_{_HAN}]+)", _fold(words)):
        if han:
            terms += [han[start : start + 2] for start in range(max(1, len(han) - 1))]
        elif not _COMMON.fullmatch(word):
            terms.append(_ENDING.sub("", word))
    return list(dict.fromkeys(terms))[:_MAX_TERMS]

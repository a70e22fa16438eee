"""Finding a text in another by its letters and figures, whatever its case, accents, spaces and punctuation."""

import re
from collections.abc import Iterator

from openprogram.agentic_programming.extracting.spellings import Span, folded
from openprogram.core.full_text import UNSPACED

_LETTER_BY_LETTER = f"{UNSPACED}\u0e00-\u0eff"  # Thai and Lao have no spaces either
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)*|(?=\w)[{_LETTER_BY_LETTER}]|[^\W\d_{_LETTER_BY_LETTER}]+")
_MOST_STARTS = 200


def words_of(text: str) -> list[str]:
    return [folded(word) for word in _TOKEN.findall(text)]


class Words:
    def __init__(self, text: str) -> None:
        self._text = text
        self._spans = [found.span() for found in _TOKEN.finditer(text)]
        self._words = [folded(text[start:end]) for start, end in self._spans]
        self._joined = "".join(self._words)
        self._starting_at: dict[int, int] = {}  # a word's number, by its place in the joined words
        position = 0
        for number, word in enumerate(self._words):
            self._starting_at[position] = number
            position += len(word)
        self._starting_at[position] = len(self._words)

    def find(self, wanted: str) -> list[Span]:
        """It must begin and end where a word does. Text that has no words is found as it is."""
        words = words_of(wanted)
        if not words:
            return [found.span() for found in re.finditer(re.escape(wanted.strip()), self._text)]
        runs = list(self._runs("".join(words))) or list(self._wrapped_runs(words))
        return [(self._spans[first][0], self._spans[after - 1][1]) for first, after in runs]

    def _runs(self, letters: str) -> Iterator[tuple[int, int]]:
        at = self._joined.find(letters) if letters else -1
        while at >= 0:
            if at in self._starting_at and at + len(letters) in self._starting_at:
                yield self._starting_at[at], self._starting_at[at + len(letters)]
            at = self._joined.find(letters, at + 1)

    def _wrapped_runs(self, words: list[str]) -> Iterator[tuple[int, int]]:
        """An address or a cell may go on in the next line, with another column's words in between."""
        for _, (first, after) in zip(range(_MOST_STARTS), self._runs("".join(words[:2])), strict=False):
            for word in words[2:]:
                found = after if self._words[after : after + 1] == [word] else self._in_next_line(word, after)
                if found is None:
                    break
                after = found + 1
            else:
                yield first, after

    def _in_next_line(self, word: str, start: int) -> int | None:
        line_ends = 0
        for number in range(start, min(start + 100, len(self._words))):
            line_ends += "\n" in self._text[self._spans[number - 1][1] : self._spans[number][0]]
            if line_ends == 1 and self._words[number] == word:
                return number
        return None

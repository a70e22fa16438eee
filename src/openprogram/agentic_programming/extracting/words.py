"""Finding a text in another by its letters and figures, whatever its case, accents, spaces and punctuation."""

import itertools
import re
from collections.abc import Iterator

from openprogram.agentic_programming.extracting.numbers import is_among_cells
from openprogram.agentic_programming.extracting.spellings import CURRENCY_SIGN, Span, folded
from openprogram.core.full_text import UNSPACED

_LETTER_BY_LETTER = f"{UNSPACED}\u0e00-\u0eff"  # Thai and Lao have no spaces either
_VOWEL_SIGN = "(?![\\d।॥])[\u0900-\u0dff]"  # in India's scripts these tell words apart, yet are no `\w`
_TOKEN = re.compile(rf"\d+|(?=\w)[{_LETTER_BY_LETTER}]|(?:[^\W\d_{_LETTER_BY_LETTER}]|{_VOWEL_SIGN})+")
_FIGURE = re.compile(r"(?<!\d)\d+(?:[.,]\d+)+")
_NUMBER = re.compile(r"\d+[.,]\d+|\d{1,3}(?:[.,]\d{2,3})*[.,]\d{3}(?:[.,]\d+)?")
_DECIMALS = re.compile(r"(?<![\d.,])(?:\d{1,3}(?:[.,]\d{3})+|\d+)[.,](?!\d{3}(?!\d))(\d+)(?![.,]?\d)")
_AMOUNT = re.compile(rf"(-?)(?:{CURRENCY_SIGN}|[A-Z]{{2,3}} )? ?(-?)\d[\d.,' ]*(?:{CURRENCY_SIGN}|[A-Z]{{2,3}})?")
_MINUS = re.compile(rf"(?<!\S)(?:[-−]{CURRENCY_SIGN}?|{CURRENCY_SIGN}[-−])\Z")
_GRADE = re.compile(r"(?<![^\W\d])[A-Z]{1,3}([+#-]+)\Z")
_COLUMN_GAP = re.compile(r"[\n\t|]|  ")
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
        self._inside_numbers = {
            figure.start() + mark.start()
            for figure in _FIGURE.finditer(text)
            for mark in re.finditer(_marks_in_numbers(text, figure), figure[0])
        }

    def find(self, wanted: str) -> list[Span]:
        """It must begin and end where a word does. Text that has no words is found as it is."""
        words = words_of(wanted)
        if not words:
            return [found.span() for found in re.finditer(re.escape(wanted.strip()), self._text)]
        spans = [span for span in map(self._span, self._runs("".join(words))) if self._says(wanted, *span)]
        return spans or list(map(self._span, self._wrapped_runs(words)))

    def _span(self, run: tuple[int, int]) -> Span:
        return self._spans[run[0]][0], self._spans[run[1] - 1][1]

    def _says(self, wanted: str, start: int, end: int) -> bool:
        """Whether the same letters and figures mean the same. Some punctuation matters."""
        quote = self._text[start:end]
        if self._cuts_a_number(start, end) or not _are_grouped_alike(wanted, quote):
            return False
        if grade := _GRADE.search(wanted):
            return self._text[end : end + 4].replace("−", "-").replace("–", "-").lstrip(" ").startswith(grade[1])
        if amount := _AMOUNT.fullmatch(wanted):
            around = self._text[max(start - 3, 0) : end + 2]
            signs = [set(re.findall(CURRENCY_SIGN, each)) for each in (wanted, around)]
            if all(signs) and not signs[0] <= signs[1]:
                return False
            if any(amount.groups()):
                return bool(re.search("[-−–(]", around))
            return not (signs[0] or _DECIMALS.search(wanted)) or not _MINUS.search(self._text, max(start - 2, 0), start)
        return True

    def _cuts_a_number(self, start: int, end: int) -> bool:
        return start - 1 in self._inside_numbers or end in self._inside_numbers

    def _runs(self, letters: str) -> Iterator[tuple[int, int]]:
        at = self._joined.find(letters) if letters else -1
        while at >= 0:
            if at in self._starting_at and at + len(letters) in self._starting_at:
                yield self._starting_at[at], self._starting_at[at + len(letters)]
            at = self._joined.find(letters, at + 1)

    def _wrapped_runs(self, words: list[str]) -> Iterator[tuple[int, int]]:
        """An address or a cell may go on in the next line, with another column's words in between."""
        for _, (first, after) in zip(range(_MOST_STARTS), self._runs("".join(words[:2])), strict=False):
            is_wrapped = False
            for word in words[2:]:
                found = after if self._words[after : after + 1] == [word] else self._in_next_line(word, first, after)
                if found is None:
                    break
                is_wrapped |= found > after
                after = found + 1
            else:
                if is_wrapped and not self._cuts_a_number(*self._span((first, after))):
                    yield first, after

    def _in_next_line(self, word: str, first: int, start: int) -> int | None:
        """It must begin a column. Where the last column begins cannot always be seen."""
        is_last_column = first > 0 and "\n" not in self._gap_before(first) and "\n" in self._gap_before(start)
        line_ends = 0
        for number in range(start, min(start + 100, len(self._words))):
            line_ends += "\n" in self._gap_before(number)
            is_next = line_ends == 1 and self._words[number] == word
            if is_next and (is_last_column or _COLUMN_GAP.search(self._gap_before(number))):
                return number
        return None

    def _gap_before(self, number: int) -> str:
        return self._text[self._spans[number - 1][1] : self._spans[number][0]] if number < len(self._spans) else ""


def _marks_in_numbers(text: str, figure: re.Match[str]) -> str:
    """In a list without spaces, the commas are not."""
    return "[.,]" if _NUMBER.fullmatch(figure[0]) and not is_among_cells(text, *figure.span()) else "[.]"


def _are_grouped_alike(one: str, other: str) -> bool:
    """Figures may be joined or set apart, as in an IBAN. But 1.50 is not 150, and 12-345 is not 123-45."""
    if one == other:
        return True
    ends = [set(itertools.accumulate(map(len, re.findall(r"\d+", text)))) for text in (one, other)]
    points = {
        sum(map(str.isdecimal, text[: found.start(1)])) for text in (one, other) for found in _DECIMALS.finditer(text)
    }
    return points <= ends[0] & ends[1] and (ends[0] <= ends[1] or ends[1] <= ends[0])

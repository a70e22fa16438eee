"""Writes lines of pieces as a page's text, and keeps the place of each word."""

import functools
import math
import re

from openprogram.formats.layout.direction import RIGHT_TO_LEFT
from openprogram.formats.layout.pieces import ASCENT, WORD_GAP, Piece
from openprogram.formats.layout.prose import UNSPACED
from openprogram.formats.layout.tables import Cell
from openprogram.formats.marks import spell_mark
from openprogram.formats.page import SCALE, Page, Word

_SOFT_HYPHEN = "\xad"
_BROKEN_WORD = re.compile(r"([^\W\d_]+)[-‐\xad]\Z")
_LETTERS = re.compile(r"[^\W\d_]+")
_CODE = re.compile(
    r"@|://|[^\W\d_]\d+[^\W\d_]|[A-Z]-?\d|\d[A-Z]"
)  # an address or a reference, which no typesetter breaks
_EDGES = list(range(SCALE + 1))  # shared, since a long document has millions of words
_RAISED = 0.17
_LOWERED = 0.1
_LOOSE_MARK_GAP = 0.3
_LOOSE_MARK_LENGTH = 3


class PageWriter:
    """`all_text` is the page's text in any order. It shows whether a word that a line's end breaks has a hyphen."""

    def __init__(self, width: float, height: float, all_text: str) -> None:
        self._across = SCALE / width
        self._down = SCALE / height
        self._all_text = all_text
        self._has_right_to_left = bool(RIGHT_TO_LEFT.search(all_text))
        self._parts: list[str] = []
        self._length = 0
        self._words: list[Word] = []

    def page(self) -> Page:
        return Page("".join(self._parts), tuple(self._words))

    def write_paragraph(self, lines: list[list[Cell]], angle: float) -> None:
        if self._parts:
            self._add("\n\n")
        for index, line in enumerate(lines):
            if index and len(line) == len(lines[index - 1]) == 1:
                self._end_line(line[0].lines[0], "\n")
            elif index:
                self._add("\n")
            self._write_cells(line, angle)

    def _write_cells(self, cells: list[Cell], angle: float) -> None:
        """An empty cell keeps its tab, so that a figure stays under its heading."""
        reached = 0
        for index, cell in enumerate(cells):
            if cell.column is not None:
                tabs = max(cell.column - reached, min(index, 1))
                self._add("\t" * tabs)
                reached += tabs
            elif index:  # with a space, 2 and 150 would read as one number
                self._add("\t" if self._parts[-1][-1].isdigit() and cell.lines[0][0].text[0].isdigit() else " ")
            for number, pieces in enumerate(cell.lines):
                if number:
                    self._end_line(pieces, "" if UNSPACED.match(pieces[0].text) else " ")
                self._write_pieces(pieces, angle)

    def _add(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)

    def _end_line(self, following: list[Piece], end: str) -> None:
        """A word that is broken at the end of a line is made whole."""
        last = self._parts[-1]
        head = _BROKEN_WORD.search(last[-50:]) if last.endswith(("-", "‐", _SOFT_HYPHEN)) else None
        tail = _LETTERS.match(following[0].text) if head else None
        if not head or not tail:
            self._add(end)
        elif last.endswith(_SOFT_HYPHEN) or not (
            _CODE.search(last + following[0].text.split()[0]) or self._is_compound(last, head[1], tail[0])
        ):
            self._parts[-1] = last[:-1]
            self._length -= 1
            self._words[-1] = self._words[-1]._replace(end=self._length)

    def _is_compound(self, word: str, head: str, tail: str) -> bool:
        if tail[0].isupper() and not (head + tail).isupper():
            return True
        if (head + tail).lower() in self._vocabulary:
            return False
        if "-" in word[:-1] or f"{head}-{tail}".lower() in self._vocabulary:
            return True
        return min(len(head), len(tail)) > 3 and {head.lower(), tail.lower()} <= self._vocabulary

    @functools.cached_property
    def _vocabulary(self) -> set[str]:
        unbroken = re.sub(r"(?<!\S)\S*[-‐\xad] \S+", "", self._all_text.lower())
        return {word.strip(".,;:!?()\"'“”‘’") for word in unbroken.split()}

    def _write_pieces(self, pieces: list[Piece], angle: float) -> None:
        """This loop runs for every word of every PDF, so its usual path makes no calls of our own."""
        parts = self._parts
        words = self._words
        across = self._across
        down = self._down
        length = self._length
        before = None
        closing = ""
        is_reordered = self._has_right_to_left and any(RIGHT_TO_LEFT.search(piece.text) for piece in pieces)
        for index, piece in enumerate(pieces):
            text, x, y, width, height, _, may_join = piece
            if before is None and len(pieces) == 1:
                gap = ""
            elif before is not None and not may_join and y == before.y:
                gap = " "
                closing = ""
            else:
                gap, closing = _gap_before(pieces, index, closing, is_reordered)
            parts += (gap, text)
            start = length + len(gap)
            length = start + len(text)
            left = int(x * across)
            top = int(y * down)
            right = int((x + width) * across) + 1
            bottom = int((y + height) * down) + 1
            if angle or " " in text or not (0 <= left <= right <= SCALE and 0 <= top <= bottom <= SCALE):
                words += self._words_in(piece, start, angle)
            else:
                word = (start, length, _EDGES[left], _EDGES[top], _EDGES[right], _EDGES[bottom])
                words.append(tuple.__new__(Word, word))
            before = piece
        self._length = length

    def _words_in(self, piece: Piece, start: int, angle: float) -> list[Word]:
        """Each word gets its share of the piece's width, on the page as it is shown."""
        cos = math.cos(math.radians(angle))
        sin = math.sin(math.radians(angle))
        step = piece.width / len(piece.text)
        origin = piece.x
        if RIGHT_TO_LEFT.search(piece.text):
            origin += piece.width
            step = -step
        words = []
        for word in re.finditer(r"\S+", piece.text):
            corners = [(origin + step * end, y) for end in word.span() for y in (piece.y, piece.y + piece.height)]
            xs = [(x * cos - y * sin) * self._across for x, y in corners]
            ys = [(x * sin + y * cos) * self._down for x, y in corners]
            box = (round(min(max(edge, 0), SCALE)) for edge in (min(xs), min(ys), max(xs), max(ys)))
            words.append(Word(start + word.start(), start + word.end(), *box))
        return words


def _gap_before(pieces: list[Piece], index: int, closing: str, is_reordered: bool) -> tuple[str, str]:
    """What parts a piece from the one before, and what must follow it. `closing` is what must follow that one."""
    piece = pieces[index]
    before = pieces[index - 1] if index else None
    after = pieces[index + 1] if index + 1 < len(pieces) else None
    if after and not _is_near(piece, after, WORD_GAP):
        after = None
    is_joined = before is not None and piece.may_join and (is_reordered or _is_near(before, piece, WORD_GAP))
    gap = closing if is_joined else " " * bool(before)
    if after and not is_joined and len(piece.text) <= _LOOSE_MARK_LENGTH and _shift(piece, after) > 0:
        opening, closing = spell_mark("", piece.text, after.text[0], True)  # as a footnote's number, before its word
        return gap + opening, closing
    is_loose = before and len(piece.text) <= _LOOSE_MARK_LENGTH and _is_near(before, piece, _LOOSE_MARK_GAP)
    if before and (is_joined or is_loose) and (shift := _shift(piece, before)) and (is_joined or shift > 0):
        opening, closing = spell_mark(before.text[-1], piece.text, after.text[0] if after else "", shift > 0)
        return opening or gap, closing
    if before and is_joined and not gap and before.text[-1].isdigit() and piece.text[0].isdigit():
        is_overprinted = before.x + before.width - piece.x > 0.3 * piece.height and piece.x >= before.x
        is_level = abs(_baseline(before) - _baseline(piece)) < _LOWERED * piece.height
        gap = " " * (is_overprinted or not is_level)
    return gap, ""


def _is_near(one: Piece, other: Piece, most: float) -> bool:
    gap = max(one.x, other.x) - min(one.x + one.width, other.x + other.width)
    size = max(one.height, other.height)
    return -0.5 * size < gap < most * size


def _baseline(piece: Piece) -> float:
    return piece.y + ASCENT * piece.height


def _shift(mark: Piece, base: Piece) -> int:
    """1 if it is raised beside the base, -1 if it is lowered, and otherwise 0."""
    if mark.height > base.height * 1.02 or " " in mark.text:
        return 0
    if mark.height < base.height / 2 and len(base.text) == 1 and (base.text + mark.text[0]).isalpha():
        return 0  # the base is a large initial
    rise = (_baseline(base) - _baseline(mark)) / base.height
    if mark.height > base.height * 0.95:  # of two pieces of one size, the shorter is the mark
        return int(rise > 1.5 * _RAISED and mark.may_join and len(mark.text) <= len(base.text))
    return 1 if rise > _RAISED else -(rise < -_LOWERED)

"""Pieces of text, and how they form phrases and rows. Distances are in heights of the text."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

ASCENT = 0.8
"""The share of a piece's height that is above its baseline."""

WORD_GAP = 0.15
"""A wider gap is a space."""

CELL_GAP = 0.7
"""A wider gap may part two cells or columns."""


class Piece(NamedTuple):
    """A line, a word or part of one, with its text in reading order.

    `x` and `y` are its top left corner as one reads it, measured from the top left of the page.
    It is turned clockwise about that corner by `angle` degrees.
    One that `may_join` is part of the word on its left, if they touch.
    """

    text: str
    x: float
    y: float
    width: float
    height: float
    angle: float = 0
    may_join: bool = False

    @classmethod
    def from_corners(cls, text: str, corners: Sequence[Sequence[float]]) -> "Piece":
        """From four points, clockwise from the text's top left, as OCR gives them."""
        (x, y), (right, right_y), _, (bottom_x, bottom) = ((float(x), float(y)) for x, y in corners)
        angle = math.degrees(math.atan2(right_y - y, right - x))
        return cls(text, x, y, math.hypot(right - x, right_y - y), math.hypot(bottom_x - x, bottom - y), angle)


@dataclass(slots=True, eq=False)
class Phrase:
    """Upright pieces that follow each other closely on one line. `order` is its turn in the drawing."""

    pieces: list[Piece]
    left: float
    top: float
    right: float
    bottom: float
    order: int
    text: str
    height: float


Row = list[Phrase]
"""The phrases at one height, from left to right."""


def phrases_of(pieces: list[Piece]) -> list[Phrase]:
    runs: list[list[Piece]] = []
    run: list[Piece] = []
    end = top = size = math.inf
    for piece in pieces:
        _, x, y, width, height, _, _ = piece
        is_level = y == top or min(y + height, top + size) - max(y, top) > 0.3 * min(height, size)
        if is_level and -0.3 * height < x - end < CELL_GAP * (height if height < size else size):
            run.append(piece)
        else:
            run = [piece]
            runs.append(run)
        end = x + width
        top = y
        size = height
    return [_phrase(run, order) for order, run in enumerate(runs)]


def _phrase(run: list[Piece], order: int) -> Phrase:
    main = max(run, key=attrgetter("width"))
    text = " ".join([piece.text for piece in run])
    return Phrase(run, run[0].x, main.y, run[-1].x + run[-1].width, main.y + main.height, order, text, main.height)


def rows_of(phrases: Iterable[Phrase]) -> list[Row]:
    """From top to bottom. All the phrases of a row share a band, so a tall one cannot chain two rows."""
    rows: list[Row] = []
    top = bottom = size = -math.inf
    for phrase in sorted(phrases, key=lambda phrase: phrase.top + phrase.bottom):
        top = max(top, phrase.top)
        bottom = min(bottom, phrase.bottom)
        size = min(size, phrase.height)
        if rows and bottom - top > 0.45 * size:
            rows[-1].append(phrase)
        else:
            rows.append([phrase])
            top = phrase.top
            bottom = phrase.bottom
            size = phrase.height
    for row in rows:
        row.sort(key=attrgetter("left"))
    return rows


def joined(phrases: Sequence[Phrase]) -> Phrase:
    """These phrases of a row as one. Text that is drawn over other text is not shuffled into it."""
    if len(phrases) == 1:
        return phrases[0]
    pieces = [piece for phrase in phrases for piece in phrase.pieces]
    by_place = sorted(pieces, key=attrgetter("x"))
    if all(one.x + one.width - other.x < 0.3 * one.height for one, other in itertools.pairwise(by_place)):
        pieces = by_place
    whole = _phrase(pieces, min(phrase.order for phrase in phrases))
    whole.right = max(phrase.right for phrase in phrases)
    return whole


def white_between(upper: Row, lower: Row) -> float:
    """The empty space between two rows."""
    gap = min(phrase.top for phrase in lower) - max(phrase.bottom for phrase in upper)
    return gap / min(upper[0].height, lower[0].height)


def strips_of(phrases: Iterable[Phrase], gap: float) -> list[list[Phrase]]:
    """The phrases from left to right, parted wherever an empty band of this width runs past them all."""
    strips: list[list[Phrase]] = []
    right = -math.inf
    size = 0.0
    for phrase in sorted(phrases, key=attrgetter("left")):
        if phrase.left - right >= gap * min(size, phrase.height):
            strips.append([])
        strips[-1].append(phrase)
        if phrase.right > right:
            right = phrase.right
            size = phrase.height
    return strips

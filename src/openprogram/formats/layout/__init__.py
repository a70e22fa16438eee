"""Puts pieces of text that have a place on a page into reading order. They may come from a PDF or from OCR."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable

from openprogram.formats.layout.columns import regions_of
from openprogram.formats.layout.direction import is_right_to_left
from openprogram.formats.layout.pieces import Piece, phrases_of
from openprogram.formats.layout.tables import lines_of
from openprogram.formats.layout.writing import PageWriter
from openprogram.formats.page import Page

__all__ = ["Piece", "lay_out"]

_SKEW_DEGREES = 12


def lay_out(pieces: Iterable[Piece], width: float, height: float) -> Page:
    """The page of this size that shows these pieces. Give them in the order in which they were drawn or found.

    Text that runs in another direction than most, such as a stamp in the margin, comes last.
    """
    groups = _by_direction(pieces)
    texts = [" ".join([piece.text for piece in group]) for group in groups]
    writer = PageWriter(width, height, " ".join(texts))
    for text, group in sorted(zip(texts, groups, strict=True), key=lambda pair: -len(pair[0])):
        angle = _usual_angle(group)
        is_reversed = is_right_to_left(text, False)
        for region in regions_of(phrases_of(_upright(group, angle)), is_reversed):
            for lines in lines_of(region, is_reversed):
                writer.write_paragraph(lines, angle)
    return writer.page()


def _by_direction(pieces: Iterable[Piece]) -> list[list[Piece]]:
    groups: defaultdict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        text, x, y, width, height, angle, _ = piece
        if height > 0 and text.strip() and math.isfinite(x + y + width + height + angle):
            groups[_direction(angle) if angle else 0].append(piece)
    return list(groups.values())


def _direction(angle: float) -> int:
    square = round(angle / 90) * 90
    return (square if abs(angle - square) <= _SKEW_DEGREES else round(angle / 5) * 5) % 360


def _usual_angle(pieces: list[Piece]) -> float:
    """The median of the longer pieces, since a short one shows little of the page's skew."""
    if not any(piece.angle for piece in pieces):
        return 0
    direction = _direction(pieces[0].angle)
    longer = sorted(pieces, key=lambda piece: piece.width)[len(pieces) * 2 // 3 :]
    return direction + statistics.median((piece.angle - direction + 180) % 360 - 180 for piece in longer)


def _upright(pieces: list[Piece], angle: float) -> list[Piece]:
    """The pieces as they lie when the page is turned back by this angle."""
    if not angle:
        return pieces
    cos = math.cos(math.radians(angle))
    sin = math.sin(math.radians(angle))
    turned = []
    for text, x, y, width, height, own_angle, may_join in pieces:
        drift = math.sin(math.radians(own_angle - angle)) * width / 2
        turned.append(Piece(text, x * cos + y * sin, y * cos - x * sin + drift, width, height, 0, may_join))
    return turned

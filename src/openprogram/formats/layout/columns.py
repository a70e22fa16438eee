"""Finds columns of prose, to be read in turn. All else stays in rows."""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from openprogram.formats.layout.pieces import CELL_GAP, Phrase, Row, joined, rows_of, strips_of, white_between
from openprogram.formats.layout.prose import (
    flow_of,
    has_inner_full_stop,
    has_punctuation,
    is_wordy,
    runs_on,
    starts_mid_sentence,
    word_count,
)

_MOST_GUTTERS = 12
_MOST_DEPTH = 16
_GUTTER = 0.6
_PARAGRAPH_GAP = 0.5  # more than the usual space between rows
_SECTION_GAP = 1.3  # more than twice that space
_PROSE = 0.4
_MANY_LINES = 12


class _Band(NamedTuple):
    """A range of rows. It `is_stacked` if its text was drawn column by column."""

    start: int
    end: int
    is_stacked: bool


def regions_of(phrases: list[Phrase], is_reversed: bool, depth: int = 0) -> Iterator[list[Row]]:
    """The parts of a page in reading order, each to be read row by row. If it `is_reversed`, the right comes first."""
    rows = rows_of(phrases)
    for x, start, end in _gutters(rows) if depth < _MOST_DEPTH else ():
        bands = _bands(rows, start, end, x)
        bands = _drawn_in_turn(rows, bands, x) or [band for band in bands if _is_two_columns(rows, band, x)]
        if not bands:
            continue
        parts = []
        done = 0
        for band in bands:
            sides = _sides(rows, band, x)
            parts += [_flat(rows[done : band.start]), *(sides[::-1] if is_reversed else sides)]
            done = band.end
        for part in filter(None, [*parts, _flat(rows[done:])]):
            yield from regions_of(part, is_reversed, depth + 1)
        return
    yield rows


def _flat(rows: list[Row]) -> list[Phrase]:
    return [phrase for row in rows for phrase in row]


def _gutters(rows: list[Row]) -> list[tuple[float, int, int]]:
    """Each empty upright band beside an edge that lines share, with the rows that it runs past. The longest first."""
    phrases = _flat(rows)
    if max(phrase.left for phrase in phrases) < min(phrase.right for phrase in phrases):
        return []
    wordy = [phrase for phrase in phrases if len(phrase.text) > 7 and word_count(phrase.text[:40]) >= 2]
    if len(wordy) < 3 or not any(starts_mid_sentence(phrase) for phrase in phrases):
        return []
    half = statistics.median(phrase.height for phrase in wordy) * _GUTTER / 2
    lowest = min(phrase.right for phrase in wordy)
    highest = max(phrase.left for phrase in wordy)
    step = half / 3
    edges = [phrase.left - half - step for phrase in phrases] + [phrase.right + half + step for phrase in wordy]
    shared = Counter(round(edge / step) for edge in edges if lowest < edge < highest)
    found: list[tuple[float, int, int]] = []
    for edge, _ in shared.most_common(_MOST_GUTTERS):
        x = edge * step
        is_clear = [not any(one.left < x + half and one.right > x - half for one in row) for row in rows]
        start = 0
        for clear, run in itertools.groupby(is_clear):
            end = start + len(list(run))
            if clear and end - start > 1:
                found.append((x, start, end))
            start = end
    found.sort(key=lambda gutter: gutter[1] - gutter[2])
    distinct = {(start, end, sum(one.left < x for one in _flat(rows[start:end]))): x for x, start, end in found}
    return [(x, start, end) for (start, end, _), x in distinct.items()]


def _bands(rows: list[Row], start: int, end: int, x: float) -> list[_Band]:
    """The rows beside a gutter, parted where neither side goes on: under a header, or between a table's rows."""
    gaps = {index: white_between(rows[index - 1], rows[index]) for index in range(start + 1, end)}
    usual = max(statistics.median_low(gaps.values()), 0)
    wide = {index for index, gap in gaps.items() if gap > usual + _PARAGRAPH_GAP}
    tied, climbed = _follow_drawing(rows, start, end, x, wide)
    blocks: list[_Band] = []
    for first, last in itertools.pairwise([*(index for index in range(start, end) if index not in tied), end]):
        is_stacked = not climbed.isdisjoint(range(first, last))
        if blocks and not (is_stacked or blocks[-1].is_stacked or first in wide):
            first = blocks.pop().start
        blocks.append(_Band(first, last, is_stacked))
    bands = blocks[:1]
    for above, block in itertools.pairwise(blocks):
        # Columns that were drawn line by line may end their paragraphs at one height.
        is_close = gaps[block.start] < 2 * usual + _SECTION_GAP and not (above.is_stacked or block.is_stacked)
        if is_close and all(_may_be_prose(rows, band, x) for band in (above, block)):
            block = block._replace(start=bands.pop().start)
        bands.append(block)
    return bands


def _follow_drawing(rows: list[Row], start: int, end: int, x: float, wide: set[int]) -> tuple[set[int], set[int]]:
    """The rows that the drawing enters from above on one side, and those to which it climbs back on the other.

    A `wide` gap is bridged only if the drawing also climbs back over it.
    """
    drawn = sorted(((one, index) for index in range(start, end) for one in rows[index]), key=lambda at: at[0].order)
    steps = list(itertools.pairwise(drawn))
    tied: set[int] = set()
    climbed: set[int] = set()
    if sum(-1 <= next_row - row <= 2 for (_, row), (_, next_row) in steps) < 0.6 * len(steps):
        return tied, climbed  # it has no order to follow
    recrossed: set[int] = set()
    for ((_, row), (top, top_row)), (_, (under, under_row)) in itertools.pairwise(steps):
        if row >= under_row > top_row and (top.left < x) == (under.left < x):  # to a column, and not to a late title
            recrossed.update(range(top_row + 1, row + 1))
    for (one, row), (other, next_row) in steps:
        if (one.left < x) == (other.left < x):
            if other.order == one.order + 1:
                tied.update(index for index in range(row + 1, next_row + 1) if index not in wide or index in recrossed)
        elif one.top - other.top > 0.4 * one.height and next_row < row:
            climbed.add(next_row)
            if row - next_row == 1:
                tied.add(row)
    return tied, climbed


def _drawn_in_turn(rows: list[Row], bands: list[_Band], x: float) -> list[_Band]:
    """One band, if sentences run on on both sides, and each side was drawn in one go.

    Such columns may hold lists, tables and gaps at any height. A table across the page may stand above or below them.
    """
    kept = [band for band in bands if not _is_across(rows, band, x)]
    for first, last in ((0, -1), (1, -1), (0, -2), (1, -2)):  # a header or a footer is drawn at any time
        if len(kept) < first - last:
            continue
        band = _Band(kept[first].start, kept[last].end, is_stacked=True)
        sides = _sides(rows, band, x)
        one, other = sorted([phrase.order for phrase in side] for side in sides)
        is_unbroken = one and all(max(turns) - min(turns) < len(turns) for turns in (one, other))
        if is_unbroken and all(map(_has_sentences, sides)):
            return [band]
    return []


def _is_across(rows: list[Row], band: _Band, x: float) -> bool:
    sides = _sides(rows, band, x)
    is_level = all(row[0].left < x <= row[-1].left for row in rows[band.start : band.end])
    return is_level and not any(map(_has_sentences, sides))


def _has_sentences(phrases: list[Phrase]) -> bool:
    for lines in _strips(phrases):
        pairs = itertools.pairwise(lines)
        running = sum(word_count(line.text) > 2 and runs_on(line, following) for line, following in pairs)
        if running > 1 and any(line.text.endswith(".") or has_inner_full_stop([line]) for line in lines):
            return True
    return False


def _may_be_prose(rows: list[Row], band: _Band, x: float) -> bool:
    if band.end - band.start == 1:  # the first and last rows may be the page's header and footer
        row = rows[band.start]
        is_title = len(row) == 1 and not starts_mid_sentence(row[0])
        return 0 < band.start < len(rows) - 1 and not is_title and all(word_count(phrase.text) for phrase in row)
    return any(flow_of(lines) for side in _sides(rows, band, x) for lines in _strips(side))


def _sides(rows: list[Row], band: _Band, x: float) -> list[list[Phrase]]:
    phrases = _flat(rows[band.start : band.end])
    return [[one for one in phrases if one.left < x], [one for one in phrases if one.left >= x]]


def _is_two_columns(rows: list[Row], band: _Band, x: float) -> bool:
    left, right = map(_strips, _sides(rows, band, x))
    if not left or not right:
        return False
    if not band.is_stacked:
        most = max(len(left[-1]), len(right[0]))
        has_cells = any(len(lines) > 0.7 * most and not is_wordy(lines) for lines in left + right)
        return most > 2 and not has_cells and _are_both_prose(left[-1], right[0])
    # A column may hold a table, or a list with its bullets in a strip of their own.
    sides = [max(strips, key=lambda lines: sum(len(line.text) for line in lines)) for strips in (left, right)]
    other, prose = sorted(sides, key=lambda lines: flow_of(lines) * len(lines))
    if flow_of(prose) < _PROSE * 0.7:
        return False
    if any(len(lines) > 1 and _is_in_step(lines, prose) and not is_wordy(lines) for lines in left + right):
        return False
    if _is_in_step(other, prose) and not _is_surely_prose(prose, other):
        return False
    if len(prose) < 4:
        return len(left) == len(right) == 1 and is_wordy(other)
    return is_wordy(other) or (len(other) > 1 and not _is_in_step(other, prose))


def _are_both_prose(left: list[Phrase], right: list[Phrase]) -> bool:
    """From the text alone. Clear prose on one side makes up for a short column on the other."""
    weaker, stronger = sorted((left, right), key=flow_of)
    if flow_of(weaker) >= _PROSE:
        return max(len(left), len(right)) >= _MANY_LINES or has_punctuation(left + right)
    is_clear = flow_of(stronger) >= _PROSE and has_inner_full_stop(stronger)
    return is_clear and is_wordy(weaker) and has_punctuation(weaker) and any(map(starts_mid_sentence, weaker))


def _is_surely_prose(lines: list[Phrase], beside: list[Phrase]) -> bool:
    """Whether they are more than the values of the labels beside them."""
    if sum(line.text.endswith(":") for line in beside) > len(beside) / 2:
        return False
    if len(lines) >= _MANY_LINES or (has_inner_full_stop(lines) and has_punctuation(beside)):
        return True
    return flow_of(beside) > 0 and has_punctuation(lines + beside)


def _strips(phrases: list[Phrase]) -> list[list[Phrase]]:
    """The lines of each column."""
    return [[joined(row) for row in rows_of(strip)] for strip in strips_of(phrases, CELL_GAP)]


def _is_in_step(cells: list[Phrase], lines: list[Phrase]) -> bool:
    """Whether nearly each line has one of the cells level with it, and each cell a line, as in a table."""
    level = sum(
        len(row) > 1 and abs(row[0].bottom - row[1].bottom) < 0.15 * row[0].height for row in rows_of(cells + lines)
    )
    return level >= 0.8 * max(len(cells), len(lines))

"""Makes lines of the rows of a region. A table's row is one line, with its wrapped cells whole."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from openprogram.formats.layout.direction import in_reading_order, is_right_to_left
from openprogram.formats.layout.pieces import CELL_GAP, Phrase, Piece, Row, joined, rows_of, strips_of, white_between
from openprogram.formats.layout.prose import flow_of, is_full, is_wordy, runs_on, word_count

_PARAGRAPH_GAP = 0.6  # more than the usual space between the region's rows
_LONE_GAP = 2.5
_MOST_WRAPPED_ROWS = 16


class Cell(NamedTuple):
    """`column` is its place in a table, or None outside one. It has several lines of pieces if it is wrapped."""

    column: int | None
    lines: list[list[Piece]]


_Stack = list[Phrase]  # the lines of one cell


def lines_of(rows: list[Row], is_reversed: bool) -> Iterator[list[list[Cell]]]:
    """Each paragraph or table, as lines of cells in reading order."""
    for block in _blocks(rows):
        text = " ".join([phrase.text for row in block for phrase in row])
        is_block_reversed = is_right_to_left(text, is_reversed, share=0.1 if is_reversed else 0.5)
        lines = list(_stacked(block))
        borders = _borders(lines)
        yield [_cells(line, borders, is_block_reversed) for line in lines]


def _blocks(rows: list[Row]) -> Iterator[list[Row]]:
    gaps = [white_between(*pair) for pair in itertools.pairwise(rows)]
    usual = max(sorted(gaps)[len(gaps) // 4], 0) if gaps else 0
    start = 0
    fullest: Row = []
    for index, gap in enumerate(gaps, 1):
        fullest = max(fullest, rows[index - 1], key=len)
        if gap > _LONE_GAP or (gap > usual + _PARAGRAPH_GAP and not _are_aligned(fullest, rows[index])):
            yield rows[start:index]
            start = index
            fullest = []
    yield rows[start:]


def _are_aligned(upper: Row, lower: Row) -> bool:
    """Whether they are rows of one table: each cell of the shorter is in a column of the longer."""
    return len(upper) > 2 and len(lower) > 1 and len(strips_of(upper + lower, 0.1)) == max(len(upper), len(lower))


def _stacked(rows: list[Row]) -> Iterator[list[_Stack]]:
    """The cells of each line. Rows are one line if they were drawn cell by cell, and the cells are wrapped text."""
    row_of = {phrase.order: index for index, row in enumerate(rows) for phrase in row}
    reach = list(range(len(rows)))  # the lowest row from which the drawing climbs back to this one
    for order, index in row_of.items():
        above = row_of.get(order + 1, index)
        reach[above] = max(reach[above], index)
        if above == index + 2 and len(rows[index]) == 1:  # a wrapped cell, with the others level with its middle
            reach[index] = max(reach[index], above)
    for index in reversed(range(len(rows) - 1)):
        is_above_cells = len(rows[index + 1]) > 1 or reach[index + 1] > index + 1
        if is_above_cells and len(rows[index]) == 1 and _is_start_of_first_cell(rows[index][0], rows[index + 1]):
            reach[index] = max(reach[index], index + 1)
    start = 0
    while start < len(rows):
        end = _end_of_row(rows, start, reach)
        if 1 < end - start <= _MOST_WRAPPED_ROWS and (stacks := _wrapped_cells(rows[start:end])):
            yield stacks
        elif end - start == 1 == len(rows[start]):
            yield [rows[start]]
        else:
            yield from ([[joined(cell)] for cell in strips_of(row, CELL_GAP)] for row in rows[start:end])
        start = end


def _is_start_of_first_cell(line: Phrase, row: Row) -> bool:
    """The other cells may be level with the middle or the end of a wrapped one."""
    under = [phrase for phrase in row if _overlap(line, phrase)]
    if len(under) != 1 or under[0].order != line.order + 1:
        return False
    is_lower = any(under[0].bottom - phrase.bottom > 0.3 * line.height for phrase in row)
    return is_lower or (word_count(line.text) > 1 and runs_on(line, under[0]))


def _end_of_row(rows: list[Row], start: int, reach: list[int]) -> int:
    """Where the table's row ends that starts here: its cells take in all that the drawing climbs back from."""
    end = start + 1
    index = start
    while index < end:
        end = max(end, reach[index] + 1)
        index += 1
        if index == end < len(rows) and _is_rest_of_last_cell(rows, start, end):
            end += 1
    return end


def _is_rest_of_last_cell(rows: list[Row], start: int, index: int) -> bool:
    if index - start > _MOST_WRAPPED_ROWS or (index - start == 1 and len(rows[start]) == 1):
        return False
    above = [phrase for row in rows[start:index] for phrase in row]
    first = min(above, key=lambda phrase: phrase.order)
    last = max(above, key=lambda phrase: phrase.order)
    line = joined(rows[index])
    is_under = _overlap(line, last) and not _overlap(line, first)
    return is_under and line.order == last.order + 1 and runs_on(last, line)


def _overlap(one: Phrase, other: Phrase) -> bool:
    return one.left < other.right and other.left < one.right


def _wrapped_cells(rows: list[Row]) -> list[_Stack] | None:
    """The rows as one row of cells, unless they may be a table that was drawn column by column."""
    strips: list[list[Phrase]] = []
    for strip in strips_of([phrase for row in rows for phrase in row], 0.1):
        turns = [phrase.order for phrase in strips[-1]] if strips else [-1]
        if min(turns) < strip[0].order < max(turns):  # a justified line has gaps inside its cell
            strips[-1] += strip
        else:
            strips.append(strip)
    stacks = [[joined(row) for row in rows_of(strip)] for strip in strips]
    tall = [stack for stack in stacks if len(stack) > 1]
    if len(stacks) < 2 or not all(map(_is_wrapped, tall)):
        return None
    doubtful = [stack for stack in tall if not any(runs_on(*pair) for pair in itertools.pairwise(stack))]
    if len(tall) == len(stacks):
        is_uneven = len(set(map(len, tall))) > 1 and any(map(flow_of, tall))
        is_sure = len(doubtful) < 2 if is_uneven else not doubtful and all(map(is_wordy, tall))
    else:
        is_sure = len(doubtful) < 2 or len(tall) <= len(stacks) / 2
    return stacks if is_sure else None


def _is_wrapped(stack: _Stack) -> bool:
    width = max(line.right - line.left for line in stack)
    for line, following in itertools.pairwise(stack):
        is_close = following.top - line.bottom < 0.7 * line.height
        is_text = word_count(line.text) > 0 and not line.text.endswith(":")
        if not (is_close and is_text and is_full(line, following, width)):
            return False
    return True


def _borders(lines: list[list[_Stack]]) -> list[float]:
    """Where the columns of a table meet, or nothing if these lines are no table that needs tabs."""
    full = [line for line in lines if len(line) > 2]
    if len(full) < 2:
        return _border_between_figures(lines)
    usual = sorted(map(len, full))[(len(full) - 1) // 2]
    line_of = {phrase: index for index, line in enumerate(full) for stack in line for phrase in stack}
    # A short line may have a cell that spans columns. If it has none, it shows columns that are mostly empty.
    strips = strips_of([phrase for phrase, index in line_of.items() if len(full[index]) >= usual], 0.1)
    strips = max(strips_of(line_of, 0.1), strips, key=len)
    if len(strips) < 3 or (
        all(map(_is_evenly_spaced, full)) and flow_of([joined([cell[0] for cell in line]) for line in lines])
    ):
        return []
    edges = [(max(one.right for one in strip), after[0].left) for strip, after in itertools.pairwise(strips)]
    headings = {index for index, line in enumerate(full) if all(word_count(cell[0].text) for cell in line)}
    inner = _inner_edges([{line_of[phrase] for phrase in strip} for strip in strips], edges, headings)
    return [(start + end) / 2 for index, (start, end) in enumerate(edges) if index not in inner]


def _border_between_figures(lines: list[list[_Stack]]) -> list[float]:
    """Under headings such as Debit and Credit, only its place tells what a lone figure is."""
    if len(lines[0]) < 2:
        return []
    strips = strips_of([phrase for line in lines for stack in line for phrase in stack], 0.1)
    lone = [line[0][0] for line in lines if len(line) == 1 and not word_count(line[0][0].text)]
    has_figure = any(phrase in strips[-1] and any(map(str.isdigit, phrase.text)) for phrase in lone)
    if len(strips) != len(lines[0]) or not has_figure or not all(word_count(cell[0].text) for cell in lines[0]):
        return []
    return [(max(one.right for one in strip) + after[0].left) / 2 for strip, after in itertools.pairwise(strips)]


def _is_evenly_spaced(line: list[_Stack]) -> bool:
    """As the words of a justified line are."""
    gaps = [other[0].left - one[0].right for one, other in itertools.pairwise(line)]
    return max(gaps) - min(gaps) < 0.2 * line[0][0].height


def _inner_edges(lines: list[set[int]], edges: list[tuple[float, float]], headings: set[int]) -> set[int]:
    """The gaps inside a column, between a centred heading and cells that are set to one side."""
    inner: set[int] = set()
    for index, own in enumerate(lines):
        if own <= headings and len(own) == 1:
            sides = [(index - 1, index - 1), (index, index + 1)]
            free = [edge for edge, other in sides if 0 <= other < len(lines) and own.isdisjoint(lines[other])]
            free = [edge for edge in free if edge == index or edge - 1 not in inner]
            inner.update(sorted(free, key=lambda edge: edges[edge][1] - edges[edge][0])[:1])
    return inner


def _cells(line: list[_Stack], borders: list[float], is_reversed: bool) -> list[Cell]:
    first = line[0][0]
    is_table = bool(borders) and (len(line) > 1 or not any(first.left < border < first.right for border in borders))
    if not is_table and is_reversed:
        is_reversed = is_right_to_left(" ".join(one.text for stack in line for one in stack), True, share=0)
    cells = []
    for stack in reversed(line) if is_reversed else line:
        column = None
        if is_table:
            column = bisect.bisect(borders, (stack[0].left + stack[0].right) / 2)
            column = len(borders) - column if is_reversed else column
        cells.append(Cell(column, [in_reading_order(phrase, is_reversed) for phrase in stack]))
    return cells

"""Find the tables in a grid, and tell their rows from titles and notes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from openprogram.tables import headers
from openprogram.tables.cells import kind_of
from openprogram.tables.grid import SAMPLE, YEAR, Grid
from openprogram.tables.totals import TOTAL

_MAX_NOTES = 200
_MAX_SUMMARY_ROWS = 5


@dataclass
class Region:
    """Where one table is, as indexes of rows. `doubtful` rows were left out, but may be data.

    `header` is the last row of the names, and `upper` has those above it that are joined to it.
    `restarts` are rows that follow an empty one in a table of text alone, where a second header looks like data.
    `lone` rows stand apart with one value, and were kept although they may be notes.
    """

    header: int | None
    rows: list[int]
    above: list[int] = field(default_factory=list)
    below: list[int] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)
    lone: list[int] = field(default_factory=list)
    upper: list[int] = field(default_factory=list)

    @property
    def header_rows(self) -> list[int]:
        return [] if self.header is None else [*self.upper, self.header]


def regions(grid: Grid, header_row: int | None) -> list[Region]:
    blocks = list(grid.blocks(header_row or 0))
    if header_row is not None:
        header = header_row - 1 if header_row else None
        found = [Region(header=header, rows=[at for block in blocks for at in block])]
    elif max(grid.filled, default=0) == 1:
        found = [_one_column(grid, blocks)]
    else:
        found = _tables(grid, blocks)
    for region in found:
        _cut_notes(grid, region)
    return found


def _one_column(grid: Grid, blocks: list[range]) -> Region:
    """A title is a line that stands alone above the rest. So is a header with an empty row below it."""
    rows = [at for block in blocks for at in block]
    titles = next((count for count, block in enumerate(blocks[:3]) if len(block) > 1), 0)
    if titles and kind_of(grid.first(rows[titles])) != "text":
        titles -= 1
    is_certain = grid.misfits(rows[titles], grid.kinds(rows[titles + 1 :]))
    doubtful = [] if is_certain else rows[:titles]
    return Region(header=rows[titles], rows=rows[titles + 1 :], above=rows[:titles], doubtful=doubtful)


def _tables(grid: Grid, blocks: list[range]) -> list[Region]:
    """Each block of rows continues the last table, comments on it, or starts another."""
    found: list[Region] = []
    loose: list[int] = []  # the rows since the last table: its notes, or the next one's title
    doubtful: list[int] = []
    kinds: list[str] = []
    for number, block in enumerate(blocks):
        body = range(next((at for at in block if grid.filled[at] > 1), block.stop), block.stop)
        loose += range(block.start, body.start)
        if not body:
            continue
        last = found[-1] if found else None
        is_lone_inner_row = len(block) == 1 and number < len(blocks) - _MAX_NOTES
        if last and is_lone_inner_row and len(last.rows) > SAMPLE and not last.below:
            last.rows += [*loose, *body]  # a long file with an empty line after each row needs no closer look
            loose = []
            continue
        if last is None and _is_preamble(grid, body, blocks[number + 1 : number + 4]):
            loose += body
            if len(body) > 1 and not grid.is_aside(body.start, grid.width(body) + 1):
                doubtful.append(body.start)
            continue
        if last is None or _starts_table(grid, body, last, kinds, is_titled=bool(loose)):
            found.append(_region(grid, body, loose, doubtful))
        elif _is_summary(grid, body, last, kinds):
            last.below += [*loose, *body]
            last.doubtful += [at for at in body if not grid.is_aside(at, 1) and not _is_split_note(grid, at)]
        else:  # more rows, so any summary before them was rows too
            if last.rows and len(body) > 1 and set(kinds) <= {"", "text"} and grid.could_be_header(body.start):
                last.restarts.append(body.start)
            last.rows += [*last.below, *loose, *body]
            last.doubtful = [at for at in last.doubtful if at < last.rows[0]]
            last.below = []
        if found[-1] is not last or len(last.rows) <= SAMPLE + len(block):
            kinds = grid.kinds(found[-1].rows)
        loose = []
        doubtful = []
    if found:
        found[-1].rows += loose  # `_cut_notes` decides which of them are notes
    return found


def _region(grid: Grid, body: range, loose: list[int], doubtful: list[int]) -> Region:
    first = _header_in(grid, body)
    above = [*loose, *range(body.start, first)]
    stop = body.stop if body.stop > first + 2 else len(grid.rows)  # an empty row may follow the header
    below = [at for at in range(first + 1, stop)[:SAMPLE] if grid.filled[at]]
    *upper, header = headers.rows_of(grid, first, above, below)
    above = [at for at in above if at not in upper]
    return Region(header, list(range(header + 1, body.stop)), above=above, doubtful=doubtful, upper=upper)


def _is_split_note(grid: Grid, at: int) -> bool:
    return grid.is_marked(at) and all(kind_of(cell) != "number" for cell in grid.rows[at])


def _is_preamble(grid: Grid, body: range, later: list[range]) -> bool:
    """Whether these first rows are details of the export, such as its date, and the table comes later."""
    tables = [block for block in later if len(block) > 1 and grid.width(block) > 1]
    if len(body) > SAMPLE or not tables:
        return False
    width = max(map(grid.width, tables))
    if all(grid.is_aside(at, width) for at in body):
        return True
    candidates = [(_header_in(grid, block), block) for block in tables]
    headers = [(at, block) for at, block in candidates if grid.could_be_header(at)]
    if not grid.could_be_header(_header_in(grid, body)):
        return any(grid.heads_values(at, block.stop) for at, block in headers)
    if len(body) == 1:  # a title in several cells, or a header with an empty row below it
        return any(
            at == block.start and (grid.heads_values(at, block.stop) or width > grid.width(body))
            for at, block in headers
        )
    return bool(headers) and grid.width(body) == 2 < width and not _is_uniform(grid, body)


def _is_uniform(grid: Grid, body: range) -> bool:
    """Whether the rows under the first are alike, as a table's are."""
    return len(body) > 2 and len({tuple(map(kind_of, grid.rows[at])) for at in body[1:]}) == 1


def _header_in(grid: Grid, body: range) -> int:
    """The first row, unless it is an aside, or names groups above a fuller row of names."""
    width = grid.width(body)
    for at in body[:SAMPLE]:
        if grid.is_aside(at, width) or _is_split_title(grid, at, body):
            continue
        fuller = next((row for row in range(at + 1, body.stop)[:SAMPLE] if grid.filled[row] > grid.filled[at]), None)
        if fuller is None or not grid.could_be_header(fuller) or grid.is_units(fuller):
            return at
        is_uneven = 2 * grid.filled[at] <= width and len(grid.rows[at]) < len(grid.rows[fuller])
        if not is_uneven and not grid.heads_values(fuller, body.stop):
            return at
    return body.start


def _is_split_title(grid: Grid, at: int, body: range) -> bool:
    """Whether the row is a phrase, cut by its commas into more cells than the names and values below it have."""
    below = range(at + 1, body.stop)[:SAMPLE]
    if len(below) < 2 or any(len(grid.rows[row]) >= len(grid.rows[at]) for row in below):
        return False
    kinds = grid.kinds(below[1:])
    fits = grid.fits(below[0], kinds)
    is_phrase = any(len(cell.split()) > 2 for cell in grid.cells(at)) or len(fits) > 1
    return is_phrase and bool(fits) and not any(fits) and grid.filled[below[0]] == len(kinds)


def _starts_table(grid: Grid, body: range, last: Region, kinds: list[str], *, is_titled: bool) -> bool:
    assert last.header is not None
    header = _header_in(grid, body)
    if not last.rows or header == body[-1] or not grid.could_be_header(header):
        return False
    if any(grid.rows[header] == grid.rows[at] for at in last.header_rows):  # with no title, it is the next page
        return is_titled or header > body.start
    fits = grid.fits(header, kinds)
    if any(fits):  # years or dates: are they names of columns, or values?
        above = grid.cells(last.rows[0])[1:]
        return not any(YEAR.fullmatch(cell) or kind_of(cell) == "date" for cell in above)
    if fits and _repeats_below(grid, header, kinds):
        return False
    if fits or grid.heads_values(header, body.stop):
        return True
    if not set(kinds) <= {"", "text"}:
        return False
    has_other_width = grid.width(body) != grid.filled[last.header]
    if is_titled or (has_other_width and _are_equally_full(grid, body, last.rows[:SAMPLE])):
        return True
    return _is_like_header(grid, header, last.header, last.rows[:SAMPLE])


def _repeats_below(grid: Grid, at: int, kinds: list[str]) -> bool:
    """Whether the row's words for figures, such as "pending", are those of the next row too."""
    cells = zip(grid.cells(at), grid.cells(at + 1), kinds, strict=False)
    return all(own == lower for own, lower, kind in cells if kind not in ("", "text"))


def _is_like_header(grid: Grid, at: int, header: int, rows: Sequence[int]) -> bool:
    """Whether a row of text shares a name with the header, or is written as a header is and as no row is."""
    if any(own == name != "" for own, name in zip(grid.cells(at), grid.cells(header), strict=False)):
        return True
    shapes = grid.shapes(at)
    columns = zip(shapes, zip(*map(grid.shapes, rows), strict=False), strict=False)
    is_unlike_rows = any(own not in column for own, column in columns)
    usual_names = sum(bool(headers.USUAL_NAME.search(cell)) for cell in grid.cells(at))
    is_full = grid.filled[at] == grid.filled[header]
    return is_full and shapes == grid.shapes(header) and (is_unlike_rows or 2 * usual_names > len(shapes))


def _are_equally_full(grid: Grid, *groups: Sequence[int]) -> bool:
    """Whether, within each group, all rows have the same number of values."""
    return all(len({grid.filled[at] for at in rows}) == 1 for rows in groups)


def _is_summary(grid: Grid, body: range, last: Region, kinds: list[str]) -> bool:
    """Whether these few rows under a table are notes or figures about it, and not more of its rows."""
    assert last.header is not None
    if len(body) > _MAX_SUMMARY_ROWS or not last.rows or TOTAL.fullmatch(grid.first(body.start)):
        return False
    width = max(grid.width(last.rows), grid.filled[last.header])
    if not any(grid.stands_out(at, last.rows) for at in body) and grid.width(body) <= width:
        return False
    if all(grid.is_aside(at, width) for at in body):
        return True
    if grid.rows[body.start] == grid.rows[last.header]:
        return False
    narrowest = min(grid.filled[at] for at in last.rows[:SAMPLE])
    is_short = [grid.filled[at] < narrowest for at in body]
    misfits = [grid.misfits(at, kinds) for at in body]
    if grid.width(body) > width:
        return len(grid.rows[body.start]) <= len(grid.rows[last.header]) or grid.is_marked(body.start)
    if len(body) == 1 and misfits[0] and not any(grid.fits(body.start, kinds)):
        return True
    each_is_odd = all(misfit or short for misfit, short in zip(misfits, is_short, strict=True))
    return any(misfits) and any(is_short) and each_is_odd


def _cut_notes(grid: Grid, region: Region) -> None:
    """Move the notes at a table's end out of its rows."""
    rows = region.rows
    kinds = grid.kinds(region.rows)
    if not rows:
        return
    top = rows[0] if region.header is None else max(region.header_rows, key=grid.filled.__getitem__)
    start = len(rows)
    while (
        start
        and len(rows) - start < _MAX_NOTES
        and _may_be_note(grid, rows[start - 1], rows[: min(start, SAMPLE)], top, kinds)
    ):
        start -= 1
    for place in range(start, len(rows)):
        at = rows[place]
        previous = rows[place - 1] if place else top
        is_apart = at > previous + 1
        is_unlike = place > 0 and grid.stands_out(at, rows[: min(start or place, SAMPLE)])
        is_short = len(grid.rows[at]) < len(grid.rows[top])
        stands_out = place > 0 and grid.is_prose(at) and not grid.is_prose(rows[0])
        misfits = grid.misfits(at, kinds)
        if grid.filled[top] == 1:
            is_note = stands_out and (misfits or (is_apart and grid.is_marked(at)))
            is_certain = is_note
        else:
            is_elsewhere = is_unlike and _indent(grid, at) > _indent(grid, top)
            is_note = (is_apart and (is_unlike or is_short or not place)) or (misfits and is_unlike)
            is_note = is_note or stands_out or is_elsewhere
            is_certain = grid.is_prose(at) and (is_apart or misfits or is_short)
            if is_apart and not is_note:
                region.lone.append(at)
        if is_note:
            if not is_certain:
                region.doubtful.append(at)
            region.below += rows[place:]
            del rows[place:]
            return


def _indent(grid: Grid, at: int) -> int:
    return next((column for column, cell in enumerate(grid.rows[at]) if cell != ""), 0)


def _may_be_note(grid: Grid, at: int, rows: list[int], top: int, kinds: list[str]) -> bool:
    """A note is text in the table's first column, or a phrase elsewhere. Its own commas may have split it."""
    first = _indent(grid, top)
    if not any(kind_of(cell) == "text" for cell in grid.rows[at][: first + 1]):
        is_text = all(kind_of(cell) == "text" for cell in grid.cells(at) if cell)
        is_phrase = grid.is_marked(at) or len(grid.text(at).split()) > 2 - grid.misfits(at, kinds)
        full = [row for row in rows if any(grid.rows[row][: first + 1])]
        is_sparse = 2 * grid.filled[at] <= max(grid.filled[top], 2)
        return is_text and is_phrase and is_sparse and at != rows[0] and grid.stands_out(at, full)
    if grid.filled[at] == 1:
        return True
    fits = grid.fits(at, kinds)
    return grid.is_marked(at) and not any(fits) and (bool(fits) or len(grid.rows[at]) != len(grid.rows[top]))

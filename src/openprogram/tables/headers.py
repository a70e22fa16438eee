"""Tell which rows name a table's columns, and join a header of several rows."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from openprogram.tables.cells import kind_of
from openprogram.tables.grid import SAMPLE, YEAR, Grid

USUAL_NAME = re.compile(
    r"\b(?:name|id|code|title|type|category|status|description|item|product|company|firm|supplier|customer|contact"
    r"|e-?mail|phone|address|city|town|country|region|department|team|role|owner|colou?r)$",
    re.IGNORECASE,
)

_MAX_ROWS = 4


def rows_of(grid: Grid, first: int, above: Sequence[int], body: Sequence[int]) -> range:
    """The header's rows, around the one that was found."""
    stop = first + 1
    while stop - first < _MAX_ROWS and body[:1] == [stop] and _continues(grid, range(first, stop), body[1:SAMPLE]):
        stop += 1
        body = body[1:SAMPLE]
    start = first
    while stop - start < _MAX_ROWS and start - 1 in above[-_MAX_ROWS:] and _names_groups(grid, range(start, stop)):
        start -= 1
    return range(start, stop)


def joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """A name stands for the columns to its right as well, for as long as only lower rows have names there."""
    names = []
    path: list[str] = []
    for cells in zip_longest(*rows, fillvalue=""):
        highest = next((level for level, cell in enumerate(cells) if cell), 0)
        inherited = path[:highest] if any(path[highest:]) else [""] * highest
        path = [*inherited, *cells[highest:]]
        names.append(" ".join(dict.fromkeys(filter(None, path))))
    return names


def _continues(grid: Grid, header: range, data: Sequence[int]) -> bool:
    """Whether the next row names columns too. A row of data may have words for figures, so the header must need it."""
    at = header.stop
    if not data or grid.is_units(at):
        return False
    kinds = grid.kinds(data)
    columns = list(zip_longest(grid.cells(at - 1), grid.cells(at), kinds, fillvalue=""))
    while not any(columns[0]):
        del columns[0]
    if any(kind_of(lower) not in ("", "text") and not YEAR.fullmatch(lower) for _, lower, _ in columns):
        return False
    uppers = [upper for upper, _, _ in columns]
    divided = [
        kind
        for place, (upper, lower, kind) in enumerate(columns)
        if lower and any(uppers[:place]) and upper in ("", uppers[place - 1])
    ]
    is_under_first = columns[0][1] in ("", columns[0][0]) and grid.first(data[0]) != ""
    words = [lower for _, lower, kind in columns if kind not in ("", "text") and kind_of(lower) == "text"]
    below = {cell for row in data for cell in grid.cells(row)}
    if any(lower in below for _, lower, _ in columns if lower):
        return False
    if divided and _names_years(grid, at, data):
        return True
    if divided:
        return is_under_first or (bool(words) and set(divided) != {"text"} and not any(grid.fits(at, kinds)))
    if _has_only_names(columns):
        return True
    blanks = [upper for upper, lower, _ in columns if upper and not lower]
    return is_under_first and bool(words) and (len(words) > 1 or len(blanks) > 1) and not any(grid.fits(at, kinds))


def _names_years(grid: Grid, at: int, data: Sequence[int]) -> bool:
    """Whether the row's figures are all years, over columns that hold other figures."""
    years = [place for place, cell in enumerate(grid.cells(at)) if YEAR.fullmatch(cell)]
    below = [cell for row in data for place, cell in enumerate(grid.cells(row)) if place in years]
    return len(years) > 1 and 2 * len(list(filter(YEAR.fullmatch, below))) < len(below)


def _has_only_names(columns: Sequence[tuple[str, str, str]]) -> bool:
    """Whether a full row has words above all figures and dates, and more to show that it is no row of data.

    That is a usual name above a column of text, or no column of text at all.
    """
    words = [lower for _, lower, kind in columns if kind not in ("", "text")]
    if len(words) < 2 or any(kind_of(lower) != "text" for _, lower, _ in columns):
        return False
    names = [lower for _, lower, kind in columns if kind == "text"]
    return any(map(USUAL_NAME.fullmatch, names)) or (not names and len(set(words)) > 1)


def _names_groups(grid: Grid, header: range) -> bool:
    """Whether the row above is needed to give each column a name of its own."""
    upper = grid.cells(header.start - 1)
    names = joined([grid.cells(at) for at in header])
    first = next(place for place, name in enumerate([*names, "end"]) if name)
    if not any(upper[first + 1 :]) or grid.is_marked(header.start - 1):
        return False
    given = list(filter(None, names))
    fills_gap = any(cell and not name for cell, name in zip(upper, names, strict=False))
    return len(set(given)) < len(given) or (fills_gap and grid.filled[header.start - 1] > 1)

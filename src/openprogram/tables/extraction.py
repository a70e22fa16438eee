"""Turn one region of a grid into named columns, less its units and totals."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables.cells import kind_of
from openprogram.tables.columns import Typer
from openprogram.tables.grid import SAMPLE, TOTAL, YEAR, Grid
from openprogram.tables.layout import Region
from openprogram.tables.table import Options, Table, check_size, distinct, quoted


def table_in(name: str, grid: Grid, region: Region, separator: str, options: Options) -> Table:
    rows = without_repeated_header(grid, region)
    names = names_in(grid, region)
    table = Table({}, title=title_of(grid, region), notes=[grid.text(at) for at in (*region.above, *region.below)])
    _warn_of_layout(name, grid, region, rows, table)
    units = []
    if starts_with_units(grid, rows):
        units = grid.cells(rows.pop(0))
    if region.header is not None and options.header_row is None:
        _check_header(name, grid, region, table)
    cells = list(map(grid.rows.__getitem__, rows))
    lengths = set(map(len, cells))
    if separator and region.header is not None and lengths != {len(grid.rows[region.header])}:
        _check_lengths(name, grid, region.header, rows, table)
    check_size(name, len(cells), max([len(names), *lengths]))
    table.columns, places = columns_of(names, cells)
    table.units = {label: units[at] for label, at in places.items() if at < len(units) and units[at]}
    lines = [at + 1 for at in rows]
    if len(rows) > 1 and _ends_in_total(name, table, lines, separator, options, grid.first(rows[-1])):
        table.notes.append(grid.text(rows[-1]))
        table.columns = {label: column[:-1] for label, column in table.columns.items()}
    Typer(name, table, lines, separator, options).convert()
    _warn_of_totals(name, table, lines)
    return table


def columns_of(names: list[str], rows: list[list[Any]]) -> tuple[dict[str, Sequence[Any]], dict[str, int]]:
    """The columns that have a name or a value, and the place of each in a row."""
    columns = list(zip_longest(*rows, fillvalue=""))
    empty_column = ("",) * len(rows)
    columns += [empty_column] * (len(names) - len(columns))
    names = names + [""] * (len(columns) - len(names))
    kept = [at for at, column in enumerate(columns) if names[at] or column.count("") < len(column)]
    labels = distinct(names[at] or f"column_{place}" for place, at in enumerate(kept, 1))
    places = dict(zip(labels, kept, strict=True))
    return {label: columns[at] for label, at in places.items()}, places


def starts_with_units(grid: Grid, rows: list[int]) -> bool:
    return bool(rows) and grid.is_units(rows[0]) and grid.misfits(rows[0], grid.kinds(rows[1:]))


def without_repeated_header(grid: Grid, region: Region) -> list[int]:
    """The region's rows. A printed report has its header on each page."""
    header = [] if region.header is None else grid.rows[region.header]
    if len(header) > 1 and grid.rows.count(header) > 1:
        return [at for at in region.rows if grid.rows[at] != header]
    return list(region.rows)


def _warn_of_layout(name: str, grid: Grid, region: Region, rows: list[int], table: Table) -> None:
    if region.doubtful and not _are_figures_about(grid, region, rows):
        at = region.doubtful[0]
        table.doubt(
            "note", name, f"{name}, row {at + 1}: {quoted(grid.text(at))} was taken as a note, and not as a row"
        )
    if region.restarts and _looks_like_names(grid, region.restarts[0], rows):
        at = region.restarts[0]
        text = f"{name}, row {at + 1}: {quoted(grid.text(at))} was kept as a row, but may start another table"
        table.doubt("another table", name, text)


def _are_figures_about(grid: Grid, region: Region, rows: list[int]) -> bool:
    """Whether the doubtful rows are plainly about the table: half are named after its figures, as none of its rows is.

    "Number of orders" under a column "Orders" is such a row.
    """
    if region.header is None:
        return False
    columns = zip(grid.cells(region.header), grid.kinds(rows), strict=False)
    figures = {word for name, kind in columns if kind == "number" for word in _long_words(name)}
    figures -= {word for at in rows[:SAMPLE] for word in _long_words(grid.first(at))}
    named = [at for at in region.doubtful if grid.filled[at] > 1 and figures & _long_words(grid.first(at))]
    return 2 * len(named) >= len(region.doubtful)


def _long_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{4,}", text.casefold()))


def title_of(grid: Grid, region: Region) -> str:
    """The nearest line above that is no note, or else the header."""
    titles = [at for at in region.above if grid.filled[at] == 1 and not grid.text(at).endswith(".")]
    nearest = titles[-1] if titles else region.header
    return "" if nearest is None else grid.text(nearest)


def names_in(grid: Grid, region: Region) -> list[str]:
    """A row of group names just above fills the gaps, and tells equal names apart."""
    header = region.header
    if header is None:
        return []
    names = grid.cells(header)
    if header - 1 not in region.above[-1:] or grid.filled[header - 1] < 2:
        return names
    full = []
    group = ""
    repeats = len(set(filter(None, names))) < len(list(filter(None, names)))
    for upper, lower in zip_longest(grid.cells(header - 1), names, fillvalue=""):
        group = upper or group
        if repeats and lower not in ("", group):
            full.append(f"{group} {lower}".strip())
        else:
            full.append(lower or upper)
    return full


def _looks_like_names(grid: Grid, at: int, rows: list[int]) -> bool:
    """Whether a row is all short words, and no other row has one of them in the same column."""
    cells = grid.rows[at]
    if at not in rows or not all(cell.replace(" ", "").replace("_", "").isalpha() for cell in grid.cells(at) if cell):
        return False
    others = (grid.rows[other] for other in rows if other != at)
    return not any(own != "" and own == cell for row in others for own, cell in zip(cells, row, strict=False))


def _check_header(name: str, grid: Grid, region: Region, table: Table) -> None:
    header = region.header
    assert header is not None
    fits = grid.fits(header, grid.kinds(region.rows))
    first_row = grid.cells(region.rows[0]) if region.rows else []
    names_years = [
        bool(YEAR.fullmatch(upper) and not YEAR.fullmatch(lower))
        for upper, lower in zip(grid.cells(header), first_row, strict=False)
        if kind_of(upper) not in ("", "text")
    ]
    if fits and all(fits) and not all(names_years):
        raise ToolError(
            f"{name}, row {header + 1}: {quoted(grid.text(header))} looks like values, and not like the names of "
            f"columns. Pass header_row=0 if the table has no header, or header_row={header + 1} if this is it"
        )
    below = region.rows[0] if region.rows else header
    if grid.cells(header)[-1] == "" and all(grid.cells(below)) and _looks_like_names(grid, below, region.rows):
        table.doubt(
            "header",
            name,
            f"{name}, row {header + 1}: {quoted(grid.text(header))} is taken as the header, but does not name every "
            f"column. If it is a title, pass header_row={below + 1}",
        )
    is_close = header - 1 in region.above[-1:] and len(grid.rows[header - 1]) == 1 and len(grid.rows[header]) == 2
    if is_close and all(fits):  # or one column, all of whose values have a comma
        table.doubt(
            "title",
            name,
            f"{name}: {quoted(grid.text(header - 1))} is taken as a title. If it is a header, pass header_row={header}",
        )


def _check_lengths(name: str, grid: Grid, header: int, rows: list[int], table: Table) -> None:
    """A separator too many or too few moves every value after it into the wrong column."""
    width = len(grid.rows[header])
    uneven = [at for at in rows if len(grid.rows[at]) != width]
    for at in uneven:
        if any(grid.rows[at][width:]):
            raise ToolError(
                f"{name}, row {at + 1} has {len(grid.rows[at])} cells, but the header in row {header + 1} has {width}. "
                "Put a value that has the separator in quotes, or pass header_row= if the header is elsewhere"
            )
    named = max((place for place, cell in enumerate(grid.rows[header], 1) if cell), default=0)
    if short := [at for at in uneven if len(grid.rows[at]) < named]:
        more = f", and so do {len(short) - 1:,} more rows" if len(short) > 1 else ""
        table.doubt(
            "short rows", name, f"{name}, row {short[0] + 1} has fewer cells than the header{more}. The rest are None"
        )


def _ends_in_total(name: str, table: Table, lines: list[int], separator: str, options: Options, first: str) -> bool:
    """Whether the last row has a total's label or none, and a figure that adds up. A firm may be called Total."""
    labels, *others = table.columns.values() or [("",)]
    is_plain = bool(TOTAL.fullmatch(first))
    is_unlabelled = labels[-1] == "" and labels[0] != "" and kind_of(first) == "number"
    has_total_word = any(map(TOTAL.fullmatch, first.split()))
    may_be_total = len(lines) > 2 and (is_unlabelled or has_total_word)
    if not (is_plain or may_be_total):
        return False
    figures = Table({label: column for label, column in table.columns.items() if kind_of(column[-1]) == "number"})
    Typer(name, figures, lines, separator, options).convert()
    for *parts, total in figures.columns.values():
        amounts = [part for part in parts if isinstance(part, int | float)]
        if not isinstance(total, int | float) or not math.isclose(sum(amounts), total, rel_tol=0.002):
            continue
        if is_plain:
            return True
        if len(list(filter(None, amounts))) > 1:
            table.doubt("sum", name, f"{name}, row {lines[-1]} is the sum of the rows above it, and was left out")
            return True
    return is_plain and not figures.columns and all(kind_of(column[-1]) == "" for column in others)


def _warn_of_totals(name: str, table: Table, lines: list[int]) -> None:
    if not {"integer", "number"} & {*table.types.values()}:
        return
    for label, column in list(table.columns.items())[:2]:
        if table.types[label] != "text":
            continue
        totals = filter(TOTAL.fullmatch, filter(None, set(column)))
        if total := min(totals, default=""):
            row = lines[column.index(total)]
            table.doubt("total", name, f"{name}, row {row}: {quoted(total)} may be a total of other rows, and was kept")
            return

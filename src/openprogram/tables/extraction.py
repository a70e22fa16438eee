"""Turn one region of a grid into named columns, less its units and totals."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables import headers, totals
from openprogram.tables.cells import ERROR, kind_of
from openprogram.tables.columns import Typer
from openprogram.tables.grid import SAMPLE, YEAR, Grid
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
    if region.header is not None and options.header_row is None and not region.upper:
        _check_header(name, grid, region, table)
    cells = list(map(grid.rows.__getitem__, rows))
    lengths = set(map(len, cells))
    if separator and region.header is not None and lengths != {len(grid.rows[region.header])}:
        _check_lengths(name, grid, max(region.header_rows, key=lambda at: len(grid.rows[at])), rows, table)
    check_size(name, len(cells), max([len(names), *lengths]))
    table.columns, places = columns_of(names, cells)
    table.units = {label: units[at] for label, at in places.items() if at < len(units) and units[at]}
    lines = [at + 1 for at in rows]
    if options.totals != "keep" and (left_out := _total_rows(name, table, lines, separator, options)):
        table.notes += [grid.text(rows[row]) for row in sorted(left_out)[-SAMPLE:]]
        is_kept = [row not in left_out for row in range(len(rows))]
        table.columns = {label: list(compress(column, is_kept)) for label, column in table.columns.items()}
        lines = list(compress(lines, is_kept))
    Typer(name, table, lines, separator, options).convert()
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
    rows = list(region.rows)
    for header in map(grid.rows.__getitem__, region.header_rows):
        if len(header) > 1 and grid.rows.count(header) > 1:
            rows = [at for at in rows if grid.rows[at] != header]
    return rows


def _warn_of_layout(name: str, grid: Grid, region: Region, rows: list[int], table: Table) -> None:
    if region.doubtful and not _are_figures_about(grid, region, rows):
        at = region.doubtful[0]
        table.doubt(
            "note", name, f"{name}, row {at + 1}: {quoted(grid.text(at))} was taken as a note, and not as a row"
        )
    if region.lone:
        at = region.lone[0]
        table.doubt("lone", name, f"{name}, row {at + 1}: {quoted(grid.text(at))} was kept as a row, but may be a note")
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
    columns = zip(names_in(grid, region), grid.kinds(rows), strict=False)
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
    return headers.joined([grid.cells(at) for at in region.header_rows])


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


def _total_rows(name: str, table: Table, lines: list[int], separator: str, options: Options) -> set[int]:
    """The rows to leave out. One that is probably a total, but is not proven to be, is an error."""
    labels = totals.labels_in(table.columns.values())
    figures = Table({label: column for label, column in table.columns.items() if _has_figures(column)})
    texts = [column for label, column in table.columns.items() if label not in figures.columns]
    if texts and texts[0].count("") == 1 and all(column[-1] == "" for column in texts):
        labels.setdefault(len(lines) - 1, "")
    if not (labels and figures.columns and len(lines) > 1):
        return set()
    Typer(name, figures, lines, separator, replace(options, text=())).convert()
    found = totals.find(list(figures.columns.values()), texts, labels, lines)
    if options.totals == "drop":
        plain = [row for row in found.doubtful if not labels[row] or totals.TOTAL.fullmatch(labels[row])]
        return {*found.proven, *found.unsettled, *plain}
    for row in found.unsettled[:1]:
        raise ToolError(
            f"{name}, row {lines[row]}: {quoted(labels[row]) if labels[row] else 'a row with no name'} may be a total "
            'of other rows, but its figures do not prove it. Pass totals="drop" to leave out such rows, or '
            'totals="keep" to read them as data'
        )
    for row in found.doubtful[:1]:
        text = f"{quoted(labels[row] or 'a row with no name')} may be a total of other rows, and was kept"
        table.doubt("total", name, f'{name}, row {lines[row]}: {text}. If it is one, pass totals="drop"')
    if len(found.proven) == 1 and not totals.TOTAL.fullmatch(labels[row := min(found.proven)]):
        table.doubt("sum", name, f"{name}, row {lines[row]} is the sum of other rows, and was left out")
    return found.proven


def _has_figures(column: Sequence[Any]) -> bool:
    sample = [*column[:: len(column) // SAMPLE + 1], *column[-1:]]
    kinds = [kind_of(cell) for cell in sample if not totals.is_label(cell)]
    has_only_errors = not any(kinds) and any(ERROR.fullmatch(str(cell)) for cell in sample)
    return has_only_errors or 2 * kinds.count("number") >= len(kinds) - kinds.count("") > 0

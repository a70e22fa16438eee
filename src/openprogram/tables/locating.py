"""Find the run's table in a file that a person may have changed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from openprogram.errors import ToolError
from openprogram.tables import extraction, reading, totals
from openprogram.tables.cells import kind_of
from openprogram.tables.grid import Grid
from openprogram.tables.layout import Region
from openprogram.tables.reading import Source
from openprogram.tables.spelling import Spelling, text_of
from openprogram.tables.table import Options, Table

T = TypeVar("T")

_ROWS_COMPARED = 200


def label(name: str) -> str:
    """A column's name as read_table gives it."""
    return " ".join(text_of(name).split())


def closest(name: str, candidates: Sequence[T], table_of: Callable[[T], Table], known: Sequence[Table]) -> T:
    """The one with the most of the run's columns, and then with the most of its values."""
    columns = {label(column) for table in known for column in table.columns}
    values = _first_values(known[0])
    tables = list(map(table_of, candidates))
    scores = [(len(columns & {*map(label, one.columns)}), len(values & _first_values(one))) for one in tables]
    best = scores.index(max(scores))
    if not scores[best][0] and tables[best].columns and known[0].columns:
        raise ToolError(f"{name} no longer has any of the run's columns. Restore its header, or write to another file")
    if scores.count(scores[best]) > 1:
        raise ToolError(
            f"{name} has several tables like the run's. Read it with sheet= or table= first, or write to another file"
        )
    return candidates[best]


def _first_values(table: Table) -> set[str]:
    return {text_of(value) for column in table.columns.values() for value in column[:_ROWS_COMPARED]}


def find(name: str, data: bytes, options: Options) -> list[reading.Found]:
    """In a TSV file of one column, which write_table does not quote, commas are not separators."""
    if name.lower().endswith(".tsv") and b"\t" not in data and data.strip() and options == Options():
        options = Options(header_row=1)
    return reading.find(name, data, options)


def locate(name: str, data: bytes, known: Sequence[Table], options: Options) -> tuple[Source, list[int]]:
    """Where the table is, and the indexes of its rows. `known` are the run's earlier rows and its new ones."""
    found = find(name, data, options) if len(known[0].columns) == 1 else reading.find(name, data, options)
    named = [one for one in found if options.table is not None and one.is_named(options.table)]
    sources = [one.source for one in named or found if one.source]
    if not sources:
        return Source(Grid([[]]), Region(header=0, rows=[]), "", options.sheet), []
    if options.header_row is None and options.table is None:
        sources += _under_first_row(sources, known[0])
    source = closest(name, sources, lambda one: table_at(one, one.region.rows[:_ROWS_COMPARED])[0], known)
    later = [one.source.region.header or 0 for one in found if one.source and one.source.grid is source.grid]
    start = 0 if source.region.header is None else source.region.header + 1
    last = max(source.region.rows, default=start)
    end = min((header for header in later if header > last), default=len(source.grid.rows))
    return source, _rows(source, range(start, end), known, options)


def _under_first_row(sources: list[Source], base: Table) -> list[Source]:
    """The run's own header may look like a title or like values."""
    names = set(map(label, base.columns))
    by_grid = {source.grid: source for source in reversed(sources)}
    return [plain(one) for grid, one in by_grid.items() if one.region.header != 0 and names & {*grid.cells(0)} - {""}]


def plain(source: Source) -> Source:
    """With the first row as the header, and all others as data."""
    rows = [at for at, count in enumerate(source.grid.filled) if count and at]
    return replace(source, region=Region(header=0, rows=rows))


def table_at(source: Source, rows: list[int]) -> tuple[Table, dict[str, int]]:
    """The cells as they are written, and each column's place in the grid."""
    names = extraction.names_in(source.grid, source.region)
    columns, places = extraction.columns_of(names, [source.grid.rows[at] for at in rows])
    return Table(columns), places


def certain_rows(source: Source) -> list[int]:
    """The region's rows, less its units and those that may be totals. An edit may have kept one from adding up."""
    grid = source.grid
    rows = extraction.without_repeated_header(grid, source.region)
    if extraction.starts_with_units(grid, rows):
        del rows[0]
    if len(rows) > 1:
        first = next(at for at, text in enumerate(grid.rows[rows[0]]) if text != "")
        is_unlabelled = not any(grid.cells(rows[-1])[: first + 1]) and kind_of(grid.first(rows[-1])) == "number"
        if is_unlabelled:
            del rows[-1]
        labels = totals.labels_in(table_at(source, rows)[0].columns.values())
        return [at for row, at in enumerate(rows) if row not in labels]
    return rows


def _rows(source: Source, lines: Iterable[int], known: Sequence[Table], options: Options) -> list[int]:
    """A line that looks like a note or a total is a row if one of the run's rows has its label, or its start."""
    rows = certain_rows(source)
    doubtful = sorted({at for at in lines if source.grid.filled[at]}.difference(rows))
    table, _ = table_at(source, doubtful)
    undecided = dict(enumerate(doubtful))
    labels = {row: text_of(text) for row, text in totals.labels_in(table.columns.values()).items()}
    for column, cells in table.columns.items():
        starting = [row for row in undecided if cells[row] != "" and labels.get(row) in (None, text_of(cells[row]))]
        if not starting:
            continue
        values = [
            value for one in known for name in one.columns if label(name) == column for value in one.columns[name]
        ]
        meaning = Spelling(column, cells, values, (), (), source.separator, options).meaning
        texts = set(map(text_of, values))
        is_spelled = any(meaning(cells[row]) != text_of(cells[row]) for row in starting)
        meanings: set[Any] = set(map(meaning, values)) if is_spelled else texts
        for row in starting:
            at = undecided.pop(row)
            if meaning(cells[row]) in meanings:
                rows.append(at)
    return sorted(rows)

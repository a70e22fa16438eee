"""A table in a CSV file or a sheet: its cells, and the changes to it in terms of the file's lines."""

import base64
from bisect import bisect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from openprogram.errors import ToolError
from openprogram.formats.process import run_parser
from openprogram.tables import delimited_editing, headers, locating, totals
from openprogram.tables.table import Options, Table
from openprogram.tables.versions import Changes
from openprogram.tables.writing import check_workbook_limits, flat

Line = tuple[int | None, dict[int, Any]]
"""A line of the file, or None for a new one, and the cells to write in it by their places."""


class GridFile:
    def __init__(self, name: str, data: bytes, known: Sequence[Table], options: Options) -> None:
        self._name = name
        self._data = data
        self._options = options
        self._source, self._lines = locating.locate(name, data, known, options)
        self.table, places = locating.table_at(self._source, self._lines)
        self._places = [(self._source.grid.left or 0) + place for place in places.values()]
        self._end = max(self._places, default=-1) + 1
        self.separator: str | None = None
        self.formulas: list[set[int]] = [set() for _ in places]
        if is_workbook(data):
            self._find_formulas()
        else:
            self.separator = self._source.separator or ("\t" if name.lower().endswith(".tsv") else ",")

    def _find_formulas(self) -> None:
        rows = {line: row for row, line in enumerate(self._lines)}
        columns = dict(zip(self._places, self.formulas, strict=True))
        for line, place in formula_cells(self._name, self._data, self._source.sheet):
            if line in rows:
                columns.get(place, set()).add(rows[line])
                self._end = max(self._end, place + 1)

    def edited(self, columns: list[str], changes: Changes) -> bytes:
        """`columns` are the names that the changes use for the table's columns."""
        self._check(changes)
        places = dict(zip(columns, self._places, strict=True))
        added = {column: place for place, column in enumerate(changes.added_columns, self._end)}
        places |= added
        removed = [places[column] for column in changes.removed_columns]
        self._check_names(removed)
        header = self._source.region.header
        after_header = 0 if header is None else header + 1
        rows = [
            (None if row is None else self._lines[row], {places[column]: value for column, value in cells.items()})
            for row, cells in changes.rows
        ]
        footer = self._footer(changes)
        own = [line for line in self._lines if line not in footer]
        body = range(own[0], own[-1] + 1) if own else range(after_header, after_header)
        lines = _arranged(body, set(own), [row for row in rows if row[0] not in footer])
        names = {place: column for column, place in added.items()}
        if self.separator:
            editor = delimited_editing.Editor(self._name, self._data, self._source, self.separator, self._options)
            return editor.edited(body, lines, names, removed)
        check_workbook_limits(self._name, len(lines), len(places), _written(changes))
        below = _flattened([row for row in rows if row[0] in footer])
        written = _flattened(lines)
        top = min(self._source.region.header_rows, default=None)  # lower down, a new name would join the last group
        edit = [self._source.sheet, top, list(names.items()), below, body.start, body.stop, written, removed]
        data, problem = run_parser("openprogram.formats.workbook_editing:edit", self._name, self._data, *edit)
        if problem:
            raise ToolError(f"{self._name} cannot be changed: {problem}. Change that in the file, or write to another")
        return base64.b64decode(data)

    def _check(self, changes: Changes) -> None:
        changes_columns = changes.added_columns or changes.removed_columns
        if self._source.grid.left is not None and (changes_columns or not changes.keeps_rows(len(self.table))):
            raise ToolError(
                f"{self._name} has tables side by side, so rows and columns cannot be added, removed or moved. "
                "Give the table a sheet or a file of its own"
            )
        if changes_columns and self._source.region.header is None:
            raise ToolError(f"{self._name} has no header, so its columns cannot be changed. Write to another file")
        kept = [row for row, _ in changes.rows if row is not None]
        if kept != sorted(kept) and self._crosses_subtotal(kept):
            raise ToolError(f"{self._name} has subtotals, so rows cannot be moved past them. Write to another file")

    def _crosses_subtotal(self, order: list[int]) -> bool:
        between = sorted(set(range(self._lines[0], self._lines[-1])).difference(self._lines))
        subtotals = [at for at in between if any(map(totals.is_label, self._source.grid.rows[at]))]
        groups = [bisect(subtotals, self._lines[row]) for row in order]
        return groups != sorted(groups)

    def _check_names(self, removed: list[int]) -> None:
        """The cell that names a group of columns must not go with the first of them."""
        rows = [self._source.grid.cells(at) for at in self._source.region.header_rows]
        left = headers.joined([[cell for place, cell in enumerate(row) if place not in removed] for row in rows])
        if left != [name for place, name in enumerate(headers.joined(rows)) if place not in removed]:
            raise ToolError(
                f"{self._name} has a header of several rows, and removing that column would rename others. "
                "Remove it in the file, or write to another"
            )

    def _footer(self, changes: Changes) -> set[int]:
        """The last lines, if their formulas sum up the others. They stay below the rows, unless the run removes one."""
        last = len(self._lines) - 1
        if changes.keeps_rows(len(self._lines)) or not any(last in rows for rows in self.formulas):
            return set()
        parser = "openprogram.formats.workbook_footers:footer_rows"
        lines = run_parser(parser, self._name, self._data, self._source.sheet, self._lines)
        kept = {self._lines[row] for row, _ in changes.rows if row is not None}
        return set(takewhile(kept.__contains__, reversed(lines)))


def _arranged(body: range, own: set[int], rows: list[Line]) -> list[Line]:
    """The lines that replace the body. Those that are not the table's `own`, such as empty ones, stay in place."""
    kept = {line for line, _ in rows}
    waiting = iter(rows)
    lines = [next(waiting) if line in own else (line, {}) for line in body if line in kept or line not in own]
    return [*lines, *waiting]


def _flattened(lines: list[Line]) -> list[tuple[int | None, list[tuple[int, Any]]]]:
    return [(line, [(place, flat(value)) for place, value in cells.items()]) for line, cells in lines]


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def formula_cells(name: str, data: bytes, sheet: str | None) -> list[list[int]]:
    cells: list[list[int]] = run_parser("openprogram.formats.workbook_editing:formula_cells", name, data, sheet)
    return cells


def _written(changes: Changes) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for _, cells in changes.rows:
        for column, value in cells.items():
            columns.setdefault(column, []).append(flat(value))
    return columns

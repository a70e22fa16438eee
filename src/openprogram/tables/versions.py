"""The three versions of a table that a merge compares, and the changes that it makes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from openprogram.tables.spelling import Spelling, is_same
from openprogram.tables.table import Options, Table


@dataclass
class Changes:
    """`rows` has an entry for each row of the result: its index in the file's table or None, and the cells to write."""

    rows: list[tuple[int | None, dict[str, Any]]] = field(default_factory=list)
    added_columns: list[str] = field(default_factory=list)
    removed_columns: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    def keeps_rows(self, count: int) -> bool:
        return [row for row, _ in self.rows] == list(range(count))


def cell(table: Table, column: str, row: int | None) -> Any:
    return None if row is None or column not in table.columns else table.columns[column][row]


class Versions:
    """`base` is what the run knew, `new` is what it has now, and `file` has the cells as they are written.

    `formulas` gives the file's rows that have a formula, by column. `separator` is None unless the file is CSV.
    """

    def __init__(
        self,
        base: Table,
        new: Table,
        file: Table,
        formulas: Mapping[str, set[int]],
        separator: str | None,
        options: Options,
    ) -> None:
        self.base = base
        self.new = new
        self.file = file
        self.formulas = formulas
        self.shared = [column for column in base.columns if column in new.columns and column in file.columns]
        self.spellings: dict[str, Spelling] = {}
        for column in base.columns | new.columns | file.columns:
            cells, known, values = (table.columns.get(column, ()) for table in (file, base, new))
            others = self.spellings.values()
            self.spellings[column] = Spelling(column, cells, known, values, others, separator, options)

    def is_formula(self, column: str, row: int | None) -> bool:
        return row in self.formulas.get(column, ())

    def run_changed(self, column: str, base_row: int | None, new_row: int | None) -> bool:
        old = cell(self.base, column, base_row)
        value = cell(self.new, column, new_row)
        return not is_same(old, value) and self.spellings[column].meaning(old) != self.spellings[column].meaning(value)

    def person_changed(self, column: str, base_row: int | None, file_row: int) -> bool:
        """In a column of formulas, another result is not an edit."""
        if self.is_formula(column, file_row):
            if base_row is None or column not in self.base.columns:
                return True
            if 2 * len(self.formulas[column]) > len(self.file):
                return False
        return not self.spellings[column].holds(cell(self.file, column, file_row), cell(self.base, column, base_row))

    def edited_column(self, base_row: int | None, file_row: int) -> str | None:
        """The first column in which the person changed the row."""
        return next((column for column in self.file.columns if self.person_changed(column, base_row, file_row)), None)

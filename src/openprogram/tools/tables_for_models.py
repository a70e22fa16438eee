"""The table tools as a model gets them. A model cannot hold a large table, so it names files and gets a part."""

from typing import Any, Literal

from openprogram.agentic_programming.recording.records import stand_ins
from openprogram.tools import _tables, reads
from openprogram.tools.recording import name_of

_SHOWN_ROWS = 50


def read_table(
    path: str,
    sheet: str | None = None,
    table: int | str | None = None,
    header_row: int | None = None,
    day_first: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    totals: Literal["keep", "drop"] | None = None,
) -> dict[str, Any]:
    """Get the number of rows and the first rows of a CSV, Excel or JSON table. Most files need only `path`."""
    rows = _tables.read_table(
        path, sheet=sheet, table=table, header_row=header_row, day_first=day_first, decimal=decimal, totals=totals
    )
    if len(rows) > _SHOWN_ROWS:
        reads.note_glimpse([name_of(path)])
    return first_rows(rows)


def query(sql: str, tables: dict[str, str | dict[str, Any]]) -> dict[str, Any]:
    """Run an SQLite SELECT over table files, to count, add up, filter or join all of their rows.

    `tables` maps each name in the SQL to a path, or to the arguments of read_table: {"t": "sales.csv"}.
    """
    from openprogram.tables.table import Options

    files = {name: {"path": file} if isinstance(file, str) else dict(file) for name, file in tables.items()}
    if {"read_table", "query"} & {*(stand_ins.get() or ())}:
        return first_rows(_tables.query(sql, **{name: _tables.read_table(**file) for name, file in files.items()}))
    read = {name: _tables.recorded_read(file.pop("path", ""), Options.of(**file)) for name, file in files.items()}
    return first_rows(_tables.recorded_query(sql, read, {}).rows())


def first_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    key = "rows" if len(rows) <= _SHOWN_ROWS else "first_rows"
    return {"row_count": len(rows), key: rows[:_SHOWN_ROWS]}

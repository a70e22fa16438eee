"""The table tools, as recorded calls. The code behind them loads on first use."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool, record
from openprogram.core.protocol import FileUse
from openprogram.core.wire import digest
from openprogram.errors import ToolError
from openprogram.tools.recording import (
    current_workspace,
    key_of,
    name_of,
    note_bytes_read,
    record_write,
    require_strings,
    text_content,
)

if TYPE_CHECKING:
    from openprogram.tables.table import Table


@as_tool
def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    table: int | str | None = None,
    header_row: int | None = None,
    day_first: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    text: Sequence[str] = (),
    encoding: str | None = None,
) -> list[dict[str, Any]]:
    """Return the rows of a CSV, TSV, Excel, JSON or JSON Lines file, less titles and notes. Numbers are numbers
    ("$1,200" is 1200, "15%" is 15), dates are "YYYY-MM-DD", and empty cells are None. Errors name any argument needed.

    `sheet` and `table` choose among several tables. `header_row` counts from 1, and 0 means that there is none.
    `day_first` settles 03/04/2025, and `decimal` settles 1,234. The columns in `text` are kept as they are written.
    """
    from openprogram.tables import reading
    from openprogram.tables.table import MAX_BYTES, Options

    options = Options(
        sheet=None if sheet is None else str(sheet),
        table=table,
        header_row=header_row,
        day_first=day_first,
        decimal=decimal,
        text=(text,) if isinstance(text, str) else tuple(text),
        encoding=encoding,
    )
    name = name_of(path)
    shown = {"path": name, **options.given()}

    def work() -> "Table":
        return reading.read(name, current_workspace().read_bytes(name, MAX_BYTES), options)

    key = key_of("read_table", shown)
    return _rows(
        "read_table",
        shown,
        key,
        work,
        file=FileUse(name),
        on_begin=lambda ticket: note_bytes_read(name, ticket.id, encoding),
    )


@as_tool
def write_table(path: str | os.PathLike[str], rows: Iterable[Any]) -> None:
    """Write a list of dicts as a .csv, .tsv, .xlsx, .json or .jsonl file, in place of what it held."""
    from openprogram.tables import writing
    from openprogram.tables.table import MAX_BYTES, Table

    name = name_of(path, write=True)
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in writing.SUFFIXES:
        raise ToolError(f"write_table cannot write {name}. End the name with one of {', '.join(writing.SUFFIXES)}")
    table = writing.plain(Table.of("rows", rows))

    def content() -> bytes:
        if suffix != ".xlsx":
            return text_content(name, writing.file_text(suffix, table))
        workspace = current_workspace()
        old = workspace.read_bytes(name, MAX_BYTES) if os.path.isfile(workspace.path_of(name)) else b""
        return writing.as_workbook(name, table, old)

    record_write("write_table", {"path": name, "rows": f"{len(table)} rows, hash {table.digest()}"}, content)


@as_tool
def query(sql: str, /, **tables: Any) -> list[dict[str, Any]]:
    """Run one SQLite SELECT over lists of dicts, such as query('SELECT SUM("Net pay") AS total FROM t', t=rows).
    1/2 is 0.5. A keyword that is a single value fills a :name in the SQL.
    """
    from openprogram.tables import sql as engine
    from openprogram.tables.table import Table
    from openprogram.tables.writing import plain, plain_value

    require_strings(sql=sql)
    values = {name: plain_value(value) for name, value in tables.items() if _is_single(value)}
    given = {name: plain(Table.of(name, rows)) for name, rows in tables.items() if name not in values}
    shown = {"sql": sql, **values, **{name: f"{len(table)} rows" for name, table in given.items()}}
    key = digest(["query", sql, values, {name: table.digest() for name, table in given.items()}])
    return _rows("query", shown, key, lambda: engine.run(sql, given, values), trait="query")


def _is_single(value: object) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable)


def _rows(
    tool: str, shown: dict[str, Any], key: str, work: "Callable[[], Table]", **options: Any
) -> list[dict[str, Any]]:
    """Record a table by columns. A live call keeps the table that it made, and does not unpack it again."""
    from openprogram.tables.table import Table, no_garbage_collection

    made: list[Table] = []

    def packed() -> dict[str, Any]:
        made.append(work())
        return made[0].pack(shown.get("path", "The query's result"))

    stored = record(tool, shown, key, "read", packed, **options)
    with no_garbage_collection():
        table = made[0] if made else Table.unpack(stored)
        rows = table.rows()
    for warning in table.warnings:
        current().host.warn(warning)
    return rows

"""The table tools, as recorded calls. The code behind them loads on first use."""

import base64
import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool, record
from openprogram.core.protocol import FileState, FileUse, Ticket
from openprogram.core.wire import digest
from openprogram.errors import ToolError
from openprogram.formats.encodings import UTF_8
from openprogram.secrecy.masks import unmasked
from openprogram.tools import reads
from openprogram.tools.recording import (
    Content,
    current_workspace,
    key_of,
    name_of,
    record_write,
    require_strings,
    text_content,
)
from openprogram.tools.unmasking import secrets_for

if TYPE_CHECKING:
    from openprogram.tables.table import Options, Table
    from openprogram.tools.table_memory import Kept

_MORE_MERGES = 3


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
    totals: Literal["keep", "drop"] | None = None,
) -> list[dict[str, Any]]:
    """Return the rows of a CSV, TSV, Excel, JSON or JSON Lines file, less titles and notes. Numbers are numbers
    ("$1,200" is 1200, "15%" is 15), dates are "YYYY-MM-DD", and empty cells are None. Errors name any argument needed.

    `sheet` and `table` choose among several tables. `header_row` counts from 1, and 0 means that there is none.
    `day_first` settles 03/04/2025, and `decimal` settles 1,234. The columns in `text` are kept as they are written.
    Rows of totals are left out if they add up. `totals` keeps them all, or drops them even if they do not.
    """
    from openprogram.tables.table import Options

    options = Options.of(sheet, table, header_row, day_first, decimal, text, encoding, totals)
    return _rows(recorded_read(path, options).table)


def recorded_read(path: str | os.PathLike[str], options: "Options") -> "Kept":
    """What `read_table` does, short of making rows."""
    from openprogram.tables.table import MAX_BYTES
    from openprogram.tools import table_memory

    name = name_of(path)
    shown = {"path": name, **options.given()}

    def work() -> "Kept":
        return table_memory.of_file(name, current_workspace().read_bytes(name, MAX_BYTES), options)

    workspace = current_workspace()
    began: list[reads.Read] = []

    def on_begin(ticket: Ticket) -> None:
        """A later rewrite keeps the file's format, and erases no change."""
        if workspace.may_write:
            with contextlib.suppress(OSError):  # the read itself reports that
                began.append(reads.Read(ticket.id, workspace.digest(name).__eq__, options.encoding, options=options))

    found = _table("read_table", shown, key_of("read_table", shown), work, file=FileUse(name), on_begin=on_begin)
    if began:
        reads.note_read(name, replace(began[0], table=found.table))
    for warning in found.table.warnings:
        current().host.warn(warning)
    return found


@as_tool
def write_table(path: str | os.PathLike[str], rows: Iterable[Any], *, key: str | None = None) -> None:
    """Write a list of dicts as a .csv, .tsv, .xlsx, .json or .jsonl file.

    In a file that the run has read or written, only the cells that differ change, and a person's edits stay.
    `key` names the column that tells the rows apart. By default it is the first whose values are unique.
    """
    from openprogram.tables import writing
    from openprogram.tables.table import Table

    name = name_of(path, write=True)
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in writing.SUFFIXES:
        raise ToolError(f"write_table cannot write {name}. End the name with one of {', '.join(writing.SUFFIXES)}")
    table = writing.plain(Table.of("rows", rows))
    shown = {"path": name, "rows": f"{len(table)} rows, hash {table.digest()}"}
    if key is not None:
        shown |= require_strings(key=key)
        _require_key(table, key)
    read = reads.last_read(name)
    content = partial(_content, name, table, key, read)
    for _ in range(_MORE_MERGES):
        with contextlib.suppress(BlockingIOError):  # a person saved the file meanwhile
            return record_write("write_table", shown, content, is_table=True)
    return record_write("write_table", shown, content, is_table=True)


def _require_key(table: "Table", key: str) -> None:
    if not len(table):
        return
    if key not in table.columns:
        raise ToolError(f"key={key!r} is not a column. The rows have {list(table.columns)[:50]}")
    value, times = Counter(map(repr, table.columns[key])).most_common(1)[0]
    if times > 1:
        raise ToolError(f"key={key!r} does not tell the rows apart: {times} of them have {value[:100]}")


def _content(name: str, table: "Table", key: str | None, read: reads.Read | None, state: FileState) -> Content:
    from openprogram.tables import merging, writing
    from openprogram.tables.table import MAX_BYTES, Options

    table = _with_secrets(name, table)
    old = current_workspace().read_bytes(name, MAX_BYTES) if state.now else b""
    base = None
    if state.last_written:
        base = merging.as_written(name, base64.b64decode(state.last_written))
    elif state.was_read and read and read.table is not None:
        base = read.table
    elif state.was_read and old and not state.is_edited:
        base = merging.as_written(name, old)
    suffix = os.path.splitext(name)[1].lower()
    if base is None or not (old and base.columns):
        is_text = suffix != ".xlsx"
        return Content(
            text_content(name, writing.file_text(suffix, table)) if is_text else writing.as_workbook(name, table, old)
        )
    meant = (
        writing.as_workbook(name, table, b"")
        if suffix == ".xlsx"
        else UTF_8.encode(name, writing.file_text(suffix, table))
    )
    options = read.options if read and read.options else Options()
    merged = merging.merge(name, old, base, table, key=key, options=options, overwrite=state.answer == "overwrite")
    return Content(meant, merged.data, merged.conflicts)


def _with_secrets(name: str, table: "Table") -> "Table":
    texts = (cell for column in table.columns.values() for cell in column if type(cell) is str)
    secrets = secrets_for(name, texts, in_cells=True)
    if not secrets:
        return table
    columns = {
        heading: [unmasked(cell, secrets) if type(cell) is str else cell for cell in column]
        for heading, column in table.columns.items()
    }
    return replace(table, columns=dict(columns))


@as_tool
def query(sql: str, /, **tables: Any) -> list[dict[str, Any]]:
    """Run one SQLite SELECT over lists of dicts, such as query('SELECT SUM("Net pay") AS total FROM t', t=rows).
    1/2 is 0.5. A keyword that is a single value fills a :name in the SQL.
    """
    from openprogram.tables.writing import plain_value
    from openprogram.tools import table_memory

    values = {name: plain_value(value) for name, value in tables.items() if _is_single(value)}
    given = {name: table_memory.of_rows(name, rows) for name, rows in tables.items() if name not in values}
    return _rows(recorded_query(sql, given, values))


def recorded_query(sql: str, tables: "dict[str, Kept]", values: dict[str, Any]) -> "Table":
    from openprogram.tables import sql as engine
    from openprogram.tools.table_memory import Kept

    require_strings(sql=sql)
    given = {name: kept.loaded for name, kept in tables.items()}
    shown = {"sql": sql, **values, **{name: f"{len(one.table)} rows" for name, one in given.items()}}
    key = digest(["query", sql, values, {name: one.digest for name, one in given.items()}])
    return _table("query", shown, key, lambda: Kept(engine.run(sql, given, values)), trait="query").table


def _is_single(value: object) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable)


def _table(tool: str, shown: dict[str, Any], key: str, work: "Callable[[], Kept]", **options: Any) -> "Kept":
    """Record a table by columns. A live call keeps the table that it made, and does not unpack it again."""
    from openprogram.tools import table_memory

    made: list[Kept] = []

    def packed() -> dict[str, Any]:
        made.append(work())
        return made[0].pack(shown.get("path", "The query's result"))

    stored = record(tool, shown, key, "read", packed, **options)
    return made[0] if made else table_memory.of_record(stored)


def _rows(table: "Table") -> list[dict[str, Any]]:
    from openprogram.tables.table import no_garbage_collection

    with no_garbage_collection():
        return table.rows()

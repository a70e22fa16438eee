"""Run one SELECT over tables, in an SQLite database that exists only in memory."""

import contextlib
import math
import re
import resource
import sqlite3
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables.sql import functions, statements
from openprogram.tables.sql.loading import Loaded
from openprogram.tables.sql.tokens import NotUnderstood, names_in
from openprogram.tables.table import Table, check_size, distinct

MAX_SECONDS = 60
MAX_MEMORY = 2 << 30
MAX_VALUE_BYTES = 16 << 20

_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_WRITE = re.compile(r"\s*(insert|update|delete|replace|create|drop|alter|attach|detach|pragma|vacuum|begin)\b", re.I)


def run(sql: str, tables: Mapping[str, Table | Loaded], parameters: Mapping[str, Any]) -> Table:
    if not sql.strip() or _WRITE.match(sql):
        raise _read_only()
    given = {name: table if isinstance(table, Loaded) else Loaded(table) for name, table in tables.items()}
    loaded = {name: one if one.table.columns else _stand_in(sql, given) for name, one in given.items()}
    checks = functions.Checks(loaded)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        limits = _Limits(checks.read)
        try:
            database.execute("PRAGMA temp_store = MEMORY")
            for name, table in loaded.items():
                table.add_to(database, name)
            functions.register(database, checks)
            database.execute("SELECT * FROM json_each('[]'), json_tree('[]')")  # their first use counts as a write
            database.execute("PRAGMA query_only = ON")
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            database.set_authorizer(limits.authorize)
            database.set_progress_handler(limits.are_exceeded, 1_000)
            return _result(database.execute(_rewritten(database, sql, loaded, parameters), parameters))
        except (sqlite3.Error, OverflowError, ValueError) as error:
            raise checks.error or limits.error or _explained(error, given) from None


def _rewritten(
    database: sqlite3.Connection, sql: str, tables: Mapping[str, Loaded], parameters: Mapping[str, Any]
) -> str:
    """A statement that cannot be checked never runs. SQLite is only asked what is wrong with it."""
    try:
        return statements.rewritten(sql, tables, parameters)
    except NotUnderstood as error:
        database.execute(f"EXPLAIN {sql}", parameters)
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class _Limits:
    """`read` gets the table and the name of each column that the statement uses."""

    def __init__(self, read: list[tuple[str, str]]) -> None:
        self.error: ToolError | None = None
        self._read = read
        self._deadline = time.monotonic() + MAX_SECONDS
        self._memory = _peak_memory() + MAX_MEMORY

    def authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            self._read.append((first or "", second or ""))
        if action in _READS and (action, second) != (sqlite3.SQLITE_FUNCTION, "load_extension"):
            return sqlite3.SQLITE_OK
        self.error = _read_only()
        return sqlite3.SQLITE_DENY

    def are_exceeded(self) -> bool:
        if time.monotonic() > self._deadline:
            self.error = ToolError(f"The query ran for over {MAX_SECONDS} seconds, which is the limit")
        elif _peak_memory() > self._memory:
            self.error = ToolError(f"The query needs over {MAX_MEMORY >> 20} MiB of memory, which is the limit")
        return self.error is not None


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _read_only() -> ToolError:
    return ToolError("query is read-only: give it one SELECT, which may start with WITH")


def _stand_in(sql: str, tables: Mapping[str, Loaded]) -> Loaded:
    """An empty list names no columns, so it gets every name that the query might mean by one."""
    elsewhere = {column.lower() for one in tables.values() for column in one.table.columns}
    names = [name.lower() for name, is_qualified in names_in(sql) if is_qualified or name.lower() not in elsewhere]
    return Loaded(Table({name: () for name in ("_", *names) if name not in ("true", "false")}))


def _result(cursor: sqlite3.Cursor) -> Table:
    if cursor.description is None:
        raise _read_only()
    names = distinct(column[0] for column in cursor.description)
    rows: list[tuple[Any, ...]] = []
    while batch := cursor.fetchmany(10_000):
        rows += batch
        check_size("The query's result", len(rows), len(names))
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return Table({name: _tidy(column) for name, column in zip(names, columns, strict=True)})


def _tidy(column: Sequence[Any]) -> Sequence[Any]:
    return list(map(_tidy_value, column)) if {float, bytes} & set(map(type, column)) else column


def _tidy_value(value: Any) -> Any:
    """A float is exact to 15 digits, as in a spreadsheet. The rest is noise: 0.1 + 0.2 is to give 0.3."""
    if type(value) is bytes:
        return value.hex()
    if type(value) is not float or value.is_integer():
        return value
    return None if math.isinf(value) else float(f"{value:.15g}")


def _explained(error: Exception, loaded: Mapping[str, Loaded]) -> ToolError:
    tables = {name: one.table for name, one in loaded.items()}
    known = "; ".join(f"{name}({', '.join(map(repr, list(table.columns)[:60]))})" for name, table in tables.items())
    return ToolError(
        f"The query failed: {error}. The tables are: {known or 'none'}. "
        "Put a column's name in \"double quotes\", and text in 'single quotes'"
    )

"""Run one SELECT over tables, in an SQLite database that exists only in memory."""

import contextlib
import functools
import math
import re
import resource
import sqlite3
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables.table import Table, check_size, distinct, quoted
from openprogram.tables.writing import flat

MAX_SECONDS = 60
MAX_MEMORY = 2 << 30
MAX_VALUE_BYTES = 16 << 20

_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# Not sqlglot: it writes `mod(5.5, 2)` back as `5.5 % 2`, which is 1 and not 1.5, and importing it takes 130 ms.
_TOKEN = re.compile(r"""'[^']*'|--[^\n]*|/\*.*?(?:\*/|$)|`[^`]*`|\[[^\]]*\]|(?:"[^"]*")+|\w+|/""", re.DOTALL)
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_TRUE_DIVISION = "*1.00/"
_WRITE = re.compile(r"\s*(insert|update|delete|replace|create|drop|alter|attach|detach|pragma|vacuum|begin)\b", re.I)


def run(sql: str, tables: Mapping[str, Table], parameters: Mapping[str, Any]) -> Table:
    if not sql.strip() or _WRITE.match(sql):
        raise _read_only()
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        limits = _Limits()
        try:
            database.execute("PRAGMA temp_store = MEMORY")
            for name, table in tables.items():
                _load(database, name, table if table.columns else _stand_in(sql, tables))
            database.create_function("lower", 1, lambda text: text if text is None else str(text).lower())
            database.create_function("upper", 1, lambda text: text if text is None else str(text).upper())
            if not re.search(r"\bover\b", sql, re.IGNORECASE):  # Python crashes in a window with an empty frame
                for function in ("sum", "total", "avg"):
                    database.create_aggregate(function, 1, functools.partial(_Sum, function, limits))
            database.execute("SELECT * FROM json_each('[]'), json_tree('[]')")  # their first use counts as a write
            database.execute("PRAGMA query_only = ON")
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            database.set_authorizer(limits.authorize)
            database.set_progress_handler(limits.are_exceeded, 1_000)
            return _result(database.execute(_TOKEN.sub(_stricter, sql), parameters))
        except (sqlite3.Error, OverflowError, ValueError) as error:
            raise limits.error or _explained(error, tables) from None


class _Limits:
    def __init__(self) -> None:
        self.error: ToolError | None = None
        self._deadline = time.monotonic() + MAX_SECONDS
        self._memory = _peak_memory() + MAX_MEMORY

    def authorize(self, action: int, _first: str | None, second: str | None, *_: object) -> int:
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


class _Sum:
    """SUM, TOTAL or AVG. SQLite's own count a word as 0, and before 3.43 their rounding errors add up to cents."""

    def __init__(self, function: str, limits: _Limits) -> None:
        self._function = function
        self._limits = limits
        self._count = 0
        self._total = 0
        self._error = 0

    def step(self, value: Any) -> None:
        if type(value) not in (int, float):
            if not value:
                return
            if not _NUMBER.fullmatch(str(value)):
                self._limits.error = ToolError(
                    f"{self._function.upper()} met {quoted(str(value))}, which is not a number. Mend that value, or "
                    "leave such rows out with WHERE typeof(column) != 'text'"
                )
                raise self._limits.error
            value = float(value)
        old = self._total
        self._count += 1
        self._total += value
        if abs(old) >= abs(value):  # Neumaier's summation
            self._error += (old - self._total) + value
        else:
            self._error += (value - self._total) + old

    def finalize(self) -> Any:
        total = self._total + self._error
        if self._function == "total":
            return float(total)
        if not self._count:
            return None
        return total / self._count if self._function == "avg" else total


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _read_only() -> ToolError:
    return ToolError("query is read-only: give it one SELECT, which may start with WITH")


def _stricter(token: re.Match[str]) -> str:
    """Close two of SQLite's ways to a wrong answer: 1/2 is 0, and a misspelt "column" is taken as a string."""
    text = token[0]
    if text == "/":
        return _TRUE_DIVISION
    return _backquoted(_unquoted(text)) if text.startswith('"') else text


def _backquoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _unquoted(token: str) -> str:
    return token[1:-1].replace('""', '"') if token[0] in '"`[' else token


def _stand_in(sql: str, tables: Mapping[str, Table]) -> Table:
    """An empty list names no columns, so it gets every name that the query might mean by one."""
    elsewhere = {column.lower() for table in tables.values() for column in table.columns}
    names = {"_": None}
    for token in _TOKEN.finditer(sql):
        name = _unquoted(token[0]).lower()
        if name not in elsewhere or sql[: token.start()].endswith((".", "(")):
            names[name] = None
    return Table({name: () for name in names if name not in ("true", "false")})


def _load(database: sqlite3.Connection, name: str, table: Table) -> None:
    """A declared type lets `year = '2024'` and `zip = 10115` match."""
    declared: list[str] = []
    columns: list[Sequence[Any]] = []
    for column, values in table.columns.items():
        kinds = set(map(type, values)) - {type(None)}
        declared.append(f"{_backquoted(column)} {_declared_type(kinds)}")
        columns.append(list(map(flat, values)) if kinds & {list, dict} else values)
    database.execute(f"CREATE TABLE {_backquoted(name)} ({', '.join(declared)})")
    database.executemany(
        f"INSERT INTO {_backquoted(name)} VALUES ({','.join('?' * len(columns))})", zip(*columns, strict=True)
    )


def _declared_type(kinds: set[type]) -> str:
    if kinds == {str}:
        return "TEXT"
    if kinds <= {int, bool}:
        return "INTEGER"
    if kinds == {float}:
        return "REAL"
    return "NUMERIC" if kinds == {int, float} else ""


def _result(cursor: sqlite3.Cursor) -> Table:
    if cursor.description is None:
        raise _read_only()
    names = distinct(column[0].replace(_TRUE_DIVISION, "/").replace("`", '"') for column in cursor.description)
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


def _explained(error: Exception, tables: Mapping[str, Table]) -> ToolError:
    known = "; ".join(f"{name}({', '.join(map(repr, list(table.columns)[:60]))})" for name, table in tables.items())
    return ToolError(
        f"The query failed: {error}. The tables are: {known or 'none'}. "
        "Put a column's name in \"double quotes\", and text in 'single quotes'"
    )

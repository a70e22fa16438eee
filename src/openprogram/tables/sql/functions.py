"""The functions that a rewritten statement calls, and those that some versions of SQLite lack."""

import functools
import json
import math
import re
import sqlite3
import statistics
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from openprogram.errors import ToolError
from openprogram.formats.workbook_cells import UNCOMPUTED
from openprogram.tables.cells import ERROR
from openprogram.tables.sql.loading import NUMBER, Loaded
from openprogram.tables.table import quoted

_STARTS_WITH_NUMBER = re.compile(r"\s*[-+]?\.?[0-9]++(?!,[0-9])")
_ROWS_NAMED = 3


class Checks:
    """They refuse a cell where it is used. SQLite drops a function's exception, so `error` keeps it.

    `read` has the table and the name of each column that the statement uses.
    """

    def __init__(self, tables: Mapping[str, Loaded]) -> None:
        self.error: ToolError | None = None
        self.read: list[tuple[str, str]] = []
        self._tables = tables
        self._odd = frozenset().union(*(table.odd_cells for table in tables.values()))

    def number(self, value: Any) -> Any:
        if type(value) is not str:
            return value
        if not value.strip():
            return None
        return _number_in(value) if NUMBER.fullmatch(value) else self._refuse(value)

    def ordinary(self, value: Any) -> Any:
        if value == "":
            return None
        return self._refuse(value, "has no place in the order of its column") if value in self._odd else value

    def known(self, value: Any) -> Any:
        if type(value) is not str:
            return value
        if ERROR.fullmatch(value):
            self._refuse(value)
        return _numeric(value)

    def starting_with_number(self, value: Any) -> Any:
        return value if type(value) is str and _STARTS_WITH_NUMBER.match(value) else self.number(value)

    def _refuse(self, text: str, fault: str = "is not a number") -> NoReturn:
        cure = "Mend it"
        if text == UNCOMPUTED:
            fault = "stands for a formula with no stored result"
            cure = "Save the workbook in a spreadsheet"
        elif ERROR.fullmatch(text):
            fault = "is a spreadsheet's error"
        place, column = self._place_of(text)
        name = column.replace('"', '""')
        literal = text[:200].replace("'", "''")
        example = f"\"{name}\" IS NOT '{literal}'"
        advice = f", such as with WHERE {example}" if column and example.isprintable() else ""
        self.error = ToolError(
            f"The query cannot use {quoted(text)}{place}: it {fault}. {cure}, or leave its row out{advice}"
        )
        raise self.error

    def _place_of(self, text: str) -> tuple[str, str]:
        """Where the cell is, in words, and its column. Of several columns, one of numbers is the likeliest."""
        places = []
        for name, loaded in self._tables.items():
            for column in loaded.columns:
                if (name, column.name) in self.read and text in loaded.table.columns[column.name]:
                    places.append((not column.may_be_odd, name, column.name))
        if not places:
            return "", ""
        _, name, heading = min(places)
        columns = self._tables[name].table.columns
        rows = [at for at, cell in enumerate(columns[heading]) if cell == text]
        labels = next(iter(columns.values()))
        listed = ", ".join(f"{at + 1} ({quoted(labels[at])})" for at in rows[:_ROWS_NAMED])
        more = f" and {len(rows) - _ROWS_NAMED:,} more" if rows[_ROWS_NAMED:] else ""
        return f" in column {quoted(heading)} of {name}, {'rows' if rows[1:] else 'row'} {listed}{more}", heading


def register(database: sqlite3.Connection, checks: Checks) -> None:
    for check in (checks.number, checks.ordinary, checks.known, checks.starting_with_number):
        database.create_function(f"_{check.__name__}", 1, check)
    on_text = {"lower": str.lower, "upper": str.upper, "_lowered": _lowered, "_folded": _folded}
    for name, change in on_text.items():
        database.create_function(name, 1, functools.partial(_changed, change), deterministic=True)
    database.create_function("_numeric", 1, _numeric, deterministic=True)
    database.create_function("concat", -1, functools.partial(_concatenated, ""), deterministic=True)
    database.create_function("concat_ws", -1, _concatenated, deterministic=True)
    database.create_function("_median_of", 1, functools.lru_cache(1)(_median_of), deterministic=True)
    summaries: dict[str, Callable[[list[Any]], Any]] = {"_sum": _sum, "_avg": _mean, "median": _median}
    for name, summary in summaries.items():
        database.create_aggregate(name, 1, functools.partial(_Summary, summary))
    database.create_aggregate("_joined", -1, _Joined)  # type: ignore[arg-type]


def _number_in(text: str) -> int | float:
    return int(text) if len(text) < 19 and text.strip().lstrip("-+").isdecimal() else float(text)


def _numeric(value: Any) -> Any:
    return _number_in(value) if type(value) is str and NUMBER.fullmatch(value) else value


def _changed(change: Callable[[str], str], value: Any) -> str | None:
    return None if value is None else change(str(value))


def _lowered(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("İ", "i").lower().replace("ς", "σ")


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else _lowered(text).casefold()


def _concatenated(separator: str | None, *texts: str | None) -> str | None:
    return None if separator is None else separator.join(text for text in texts if text is not None)


class _Summary:
    """An aggregate over all its values at once, so that no Python runs for each row."""

    def __init__(self, summary: Callable[[list[Any]], Any]) -> None:
        self._summary = summary
        self._values: list[Any] = []
        self.step = self._values.append

    def finalize(self) -> Any:
        numbers = [value for value in self._values if value is not None]
        return self._summary(numbers) if numbers else None


def _sum(numbers: list[Any]) -> Any:
    """Before 3.43, the rounding errors of SQLite's own add up to cents."""
    total = sum(numbers)
    return total if type(total) is int and abs(total) < 2**63 else math.fsum(numbers)


def _mean(numbers: list[Any]) -> Any:
    return _sum(numbers) / len(numbers)


def _median(numbers: list[Any]) -> Any:
    return statistics.median(numbers) if numbers else None


def _median_of(array: str | None) -> Any:
    return _median([value for value in json.loads(array or "[]") if value is not None])


class _Joined:
    """string_agg with DISTINCT or ORDER BY. `how` is JSON: whether it is distinct, and the words after each key."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._separator = ""
        self._how = ""

    def step(self, text: str | None, separator: str | None, how: str, *keys: Any) -> None:
        if text is not None:
            self._rows.append((*keys, text))
            self._separator = separator or ""
            self._how = how

    def finalize(self) -> str | None:
        if not self._rows:
            return None
        is_distinct, directions = json.loads(self._how)
        for at, words in reversed(list(enumerate(directions))):
            is_reversed = "DESC" in words
            nulls_are_high = ("FIRST" if is_reversed else "LAST") in words
            self._rows.sort(key=functools.partial(_sort_key, at, nulls_are_high), reverse=is_reversed)
        texts = [row[-1] for row in self._rows]
        return self._separator.join(dict.fromkeys(texts) if is_distinct else texts)


def _sort_key(at: int, nulls_are_high: bool, row: tuple[Any, ...]) -> tuple[int, Any]:
    if row[at] is None:
        return 3 if nulls_are_high else -1, 0
    return isinstance(row[at], str) + 2 * isinstance(row[at], bytes), row[at]

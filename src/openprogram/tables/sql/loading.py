"""A table as SQLite gets it: the type of each column, its odd cells, and for a large one a copy that is ready."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any

from openprogram.tables.cells import ERROR
from openprogram.tables.numbers import CODE
from openprogram.tables.sql.tokens import backquoted
from openprogram.tables.sql.values import Value
from openprogram.tables.table import Table
from openprogram.tables.writing import flat

NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}")
_DIGIT = re.compile(r"[0-9]")
_SAMPLE = 200
_STORED_NAME = "`the table`"


@dataclass(frozen=True)
class _Column:
    value: Value
    declared: str
    odd: frozenset[str] = frozenset()
    is_ascii: bool = True
    is_nested: bool = False


class Loaded:
    """With `is_kept`, SQLite's pages are kept, so that each later query only has to copy them."""

    def __init__(self, table: Table, *, is_kept: bool = False) -> None:
        self.table = table
        self._is_kept = is_kept and hasattr(sqlite3.Connection, "serialize")  # from SQLite 3.36

    @cached_property
    def digest(self) -> str:
        return self.table.digest()

    @property
    def columns(self) -> list[Value]:
        return [replace(column.value, is_stored=bool(column.declared)) for column in self._columns]

    @property
    def is_ascii(self) -> bool:
        return all(column.is_ascii for column in self._columns)

    @cached_property
    def odd_cells(self) -> frozenset[str]:
        return frozenset().union(*(column.odd for column in self._columns))

    @cached_property
    def has_errors(self) -> bool:
        return any(map(ERROR.fullmatch, self.odd_cells))

    def add_to(self, database: sqlite3.Connection, name: str) -> None:
        attached = len(database.execute("PRAGMA database_list").fetchall())
        if not self._is_kept or attached > database.getlimit(sqlite3.SQLITE_LIMIT_ATTACHED):
            self._insert(database, backquoted(name))
            return
        schema = f"kept_{attached}"
        database.execute(f"ATTACH ':memory:' AS {schema}")
        database.deserialize(self._pages, name=schema)
        database.execute(f"ALTER TABLE {schema}.{_STORED_NAME} RENAME TO {backquoted(name)}")

    @cached_property
    def _columns(self) -> list[_Column]:
        return [_described(name, cells) for name, cells in self.table.columns.items()]

    @cached_property
    def _pages(self) -> bytes:
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            self._insert(database, _STORED_NAME)
            return database.serialize()

    def _insert(self, database: sqlite3.Connection, name: str) -> None:
        declared = ", ".join(f"{backquoted(column.value.name)} {column.declared}" for column in self._columns)
        pairs = zip(self._columns, self.table.columns.values(), strict=True)
        columns = [map(flat, cells) if column.is_nested else cells for column, cells in pairs]
        with database:
            database.execute(f"CREATE TABLE {name} ({declared})")
            database.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})", zip(*columns, strict=True)
            )


def _described(name: str, cells: Sequence[Any]) -> _Column:
    """A declared type lets `year = '2024'` and `zip = 10115` match."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {list, dict}:
        return _Column(Value("", name=name), "", is_ascii=False, is_nested=True)
    if str not in kinds:
        declared = "INTEGER" if float not in kinds else "REAL" if len(kinds) == 1 else "NUMERIC"
        return _Column(Value("", is_number=bool(kinds), name=name), declared)
    texts = {cell for cell in set(cells) if type(cell) is str}
    is_ascii = all(map(str.isascii, texts))
    if kinds != {str}:
        words = frozenset(text for text in texts if not NUMBER.fullmatch(text))
        value = Value("", is_number=True, may_be_odd=True, name=name)
        return _Column(value, "NUMERIC" if words == texts else "", words, is_ascii)
    sample = set(cells[:: len(cells) // _SAMPLE + 1]) - {None}
    errors = frozenset(filter(ERROR.fullmatch, texts))
    texts -= errors
    if any(map(NUMBER.fullmatch, sample)) and not any(map(CODE.fullmatch, texts)):
        others = _words_among(NUMBER.fullmatch, texts)
        if others is not None and (others or errors or _sort_wrongly(texts)):
            return _Column(Value("", is_number=True, may_be_odd=True, name=name), "TEXT", errors | others, is_ascii)
    undated = _words_among(_DATE.match, texts) if any(map(_DATE.match, sample)) else None
    is_of_names = undated is None and any(texts)  # among which an error is one more name
    odd = frozenset() if is_of_names else errors.union(undated or ())
    return _Column(Value("", may_be_odd=bool(odd), name=name), "TEXT", odd, is_ascii)


def _words_among(is_usual: Callable[[str], object], texts: set[str]) -> frozenset[str] | None:
    """The words of a column of text that is otherwise numbers, or dates. None for names, as with 12A beside 12."""
    words = frozenset(filterfalse(is_usual, texts))
    return None if any(map(_DIGIT.search, words)) or 2 * len(words) > len(texts) else words


def _sort_wrongly(numbers: set[str]) -> bool:
    """Fractions stay text where 1.50 stands beside 1.5. As text, 9.5 would come after 10."""
    return any("." in text for text in numbers) and len({len(text.partition(".")[0]) for text in numbers}) > 1

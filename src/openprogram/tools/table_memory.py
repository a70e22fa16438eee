"""Keeps a run's large tables, so that another read or query of the same content does not start from nothing.

What is kept is found by content and never by a name or a time: a file by its hash, and rows by each of their cells.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from operator import is_, itemgetter
from typing import Any
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import Host
from openprogram.tables import reading
from openprogram.tables.sql import Loaded
from openprogram.tables.table import MAX_CELLS, Options, Table, no_garbage_collection
from openprogram.tables.writing import plain

MIN_CELLS = 10_000
MAX_TABLES = 8

_UNCHANGING = {str, int, float, bool, type(None), date, datetime, time, Decimal}


@dataclass
class Kept:
    """`source` identifies the file and the options that gave the table, and `stored` is its record."""

    table: Table
    source: tuple[str, str, Options] | None = None
    stored: dict[str, Any] | None = None

    @cached_property
    def loaded(self) -> Loaded:
        return Loaded(plain(self.table), is_kept=self.size >= MIN_CELLS)

    @property
    def size(self) -> int:
        return len(self.table) * len(self.table.columns)

    def pack(self, name: str) -> dict[str, Any]:
        self.stored = self.stored or self.table.pack(name)
        return self.stored

    def has(self, rows: Sequence[Any]) -> bool:
        """Whether these rows hold the very objects that the table does. Equal is not enough, as 1 equals 1.0."""
        columns = self.table.columns
        if len(rows) != len(self.table) or set(map(type, rows)) != {dict} or list(rows[0]) != list(columns):
            return False
        try:
            has_cells = all(all(map(is_, map(itemgetter(name), rows), cells)) for name, cells in columns.items())
        except KeyError:
            return False
        return has_cells and sum(map(len, rows)) == self.size

    @cached_property
    def is_unchanging(self) -> bool:
        """A list in a cell could be changed in place."""
        return all(set(map(type, column)) <= _UNCHANGING for column in self.table.columns.values())


@dataclass
class _Memory:
    tables: list[Kept] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


_runs: WeakKeyDictionary[Host, _Memory] = WeakKeyDictionary()


def of_file(name: str, data: bytes, options: Options) -> Kept:
    source = (name, hashlib.sha256(data).hexdigest(), options)
    return _recalled(lambda kept: kept.source == source, lambda: Kept(reading.read(name, data, options), source))


def of_record(stored: dict[str, Any]) -> Kept:
    return _recalled(lambda kept: kept.stored == stored, lambda: Kept(Table.unpack(stored), stored=stored))


def of_rows(name: str, rows: Any) -> Kept:
    return _recalled(lambda kept: type(rows) is list and kept.has(rows), lambda: Kept(Table.of(name, rows)))


def _recalled(is_it: Callable[[Kept], bool], make: Callable[[], Kept]) -> Kept:
    """The table that was used longest ago makes room."""
    memory = _runs.setdefault(current().host, _Memory())
    with no_garbage_collection():
        kept = next(filter(is_it, memory.tables), None) or make()
    if kept.size >= MIN_CELLS and kept.is_unchanging:
        with memory.lock:
            tables = [kept, *(other for other in memory.tables if other is not kept)][:MAX_TABLES]
            while sum(one.size for one in tables) > MAX_CELLS:
                tables.pop()
            memory.tables = tables
    return kept

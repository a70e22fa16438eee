"""A table as it is held, recorded and described, and the limits on its size."""

import base64
import contextlib
import gc
import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, repeat
from typing import Any

from openprogram.core.notices import Notice
from openprogram.core.wire import load
from openprogram.errors import ToolError

MAX_BYTES = 256 << 20
MAX_CELLS = 20_000_000
MAX_COLUMNS = 16_384
MAX_RECORD_BYTES = 180 << 20  # as base64, this still fits a frame of the worker's pipe

_PLAIN_RECORD_CELLS = 2_000


@dataclass(frozen=True)
class Options:
    """The arguments of `read_table` that settle what a file leaves open."""

    sheet: str | None = None
    table: int | str | None = None
    header_row: int | None = None
    day_first: bool | None = None
    decimal: str | None = None
    text: Sequence[str] = ()
    encoding: str | None = None
    totals: str | None = None

    def __post_init__(self) -> None:
        if self.header_row is not None and (type(self.header_row) is not int or self.header_row < 0):
            raise ValueError(f"header_row must be a row's number, from 1, or 0 for none, not {self.header_row!r}")
        if self.day_first not in (None, True, False):
            raise ValueError(f"day_first must be True or False, not {self.day_first!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.totals not in (None, "keep", "drop"):
            raise ValueError(f'totals must be "keep" or "drop", not {self.totals!r}')

    @classmethod
    def of(cls, *values: Any, **named: Any) -> "Options":
        """From what a caller may pass: a year for a sheet, and one name or a list of them for `text`."""
        given = cls(*values, **named)
        text = (given.text,) if isinstance(given.text, str) else tuple(given.text)
        return replace(given, sheet=None if given.sheet is None else str(given.sheet), text=text)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, ())}


@dataclass
class Table:
    """Values by column. `notes` are the lines around the table, and `warnings` say what may have been misread."""

    columns: dict[str, Sequence[Any]]
    types: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    title: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def doubt(self, cause: str, about: str, text: str) -> None:
        self.warnings.append(Notice(text, about, cause))

    def rows(self, limit: int | None = None) -> list[dict[str, Any]]:
        values = zip(*(column if limit is None else column[:limit] for column in self.columns.values()), strict=True)
        return list(map(dict, map(zip, repeat(list(self.columns)), values)))

    def digest(self) -> str:
        hashed = hashlib.sha256()
        for name, column in self.columns.items():
            hashed.update(json.dumps([name, len(column)]).encode() + _as_bytes(column))
        return hashed.hexdigest()[:32]

    def pack(self, name: str) -> dict[str, Any]:
        """The table as a record. A large one is compressed, column by column."""
        stored: dict[str, Any] = {"rows": len(self), "columns": list(self.columns)}
        if self.warnings:
            stored["warnings"] = list(map(asdict, self.warnings))
        if len(self) * len(self.columns) <= _PLAIN_RECORD_CELLS:
            return stored | {"values": [list(column) for column in self.columns.values()]}
        packed = [zlib.compress(_as_bytes(column), 1) for column in self.columns.values()]
        if sum(map(len, packed)) > MAX_RECORD_BYTES:
            raise ToolError(f"{name} is too large to record: over {MAX_RECORD_BYTES >> 20} MiB compressed. Split it")
        return stored | {"zlib": [base64.b64encode(column).decode() for column in packed]}

    @classmethod
    def unpack(cls, stored: dict[str, Any]) -> "Table":
        if "zlib" in stored:
            values = [_from_bytes(zlib.decompress(base64.b64decode(column))) for column in stored["zlib"]]
        else:
            values = stored["values"]
        warnings = [
            Notice(each) if isinstance(each, str) else load(Notice, each) for each in stored.get("warnings", [])
        ]
        return cls(dict(zip(stored["columns"], values, strict=True)), warnings=warnings)

    @classmethod
    def of(cls, name: str, rows: Iterable[Any]) -> "Table":
        """From dicts, dataclasses or Pydantic models. A column that a row lacks is None there."""
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
            raise TypeError(f"{name} must be a list of dicts, one for each row, not a {type(rows).__name__}")
        dicts = [row if type(row) is dict else _as_dict(name, row) for row in rows]
        keys = list(dict.fromkeys(chain.from_iterable(dicts)))
        check_size(name, len(dicts), len(keys))
        names = distinct(map(str, keys))
        return cls({column: list(map(dict.get, dicts, repeat(key))) for column, key in zip(names, keys, strict=True)})


def _as_bytes(column: Sequence[Any]) -> bytes:
    """JSON, or for floats alone "d" and their 8 bytes each, which is far quicker."""
    if set(map(type, column)) == {float}:
        return b"d" + struct.pack(f"<{len(column)}d", *column)
    return json.dumps(column, separators=(",", ":")).encode()


def _from_bytes(data: bytes) -> Sequence[Any]:
    if data.startswith(b"d"):
        return struct.unpack_from(f"<{len(data) // 8}d", data, 1)
    values: list[Any] = json.loads(data)
    return values


def _as_dict(name: str, row: Any) -> dict[Any, Any]:
    if isinstance(row, Mapping) or hasattr(row, "__pydantic_fields__"):
        return dict(row)
    if fields := getattr(row, "__dataclass_fields__", None) or getattr(row, "_fields", None):
        return {field: getattr(row, field) for field in fields}
    raise TypeError(f"{name} must be a list of dicts, one for each row, but has a {type(row).__name__}")


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with _2, _3 and so on after those that repeat."""
    names = list(names)
    taken = set(names)
    counts: dict[str, int] = {}
    for at, name in enumerate(names):
        counts[name] = counts.get(name, 0) + 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            names[at] = f"{name}_{counts[name]}"
            taken.add(names[at])
    return names


def check_size(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ToolError(f"{name} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise ToolError(f"{name} has over {MAX_CELLS:,} cells (rows times columns), which is the limit. Split it")


def quoted(value: object) -> str:
    """A cell for a message: short, and with no control characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Rows hold no cycles, and looking for some among millions of them would double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

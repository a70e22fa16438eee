"""Change some values and rows of a JSON or JSON Lines file, and leave its other bytes."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from openprogram.errors import ToolError
from openprogram.formats.encodings import decode_exactly
from openprogram.tables import locating, records
from openprogram.tables.table import Options, Table
from openprogram.tables.versions import Changes

_DECODER = json.JSONDecoder(strict=False)
_encode = json.JSONEncoder(ensure_ascii=False).encode
_BETWEEN = re.compile(r"[\s,:]*")


class _Item(NamedTuple):
    """A member of an object, or an element of a list, with its offsets in the text."""

    key: str
    start: int
    value_start: int
    end: int


class JsonFile:
    separator = None

    def __init__(self, name: str, data: bytes, known: Sequence[Table], options: Options) -> None:
        self._name = name
        text, self._encoding = decode_exactly(name, data, encoding=options.encoding)
        self._is_lines = name.lower().endswith(".jsonl") and not text.lstrip().startswith("[")
        self._text = text if text.strip() or self._is_lines else "[]\n"
        tables = records.tables(name, self._text) if self._text.strip() else [Table({})]
        named = [table for table in tables if table.title.lower() == str(options.table).strip().lower()]
        self.table = locating.closest(name, named or tables, lambda table: table, known)
        if not self.table.columns:
            self.table.columns = dict.fromkeys(known[0].columns, ())
        self.formulas: list[set[int]] = [set() for _ in self.table.columns]

    def edited(self, columns: list[str], changes: Changes) -> bytes:
        """`columns` are the names that the changes use for the table's columns."""
        text = self._text
        start, items = self._rows()
        line_end = "\r\n" if "\r\n" in text else "\n"
        gaps = [text[before.end : after.start] for before, after in pairwise(items)]
        first = items[0].start if items else start
        indent = text[start:first] or " "
        usual_gap = line_end if self._is_lines else next(iter(gaps), f",{indent}")
        model = text[items[-1].start : items[-1].end] if items else "{}"
        order = {column: place for place, column in enumerate([*columns, *changes.added_columns])}
        removed = {column.strip() for column in changes.removed_columns}
        keys = {ours: own for ours, own in zip(columns, self.table.columns, strict=True) if ours.strip() != own.strip()}
        parts = []
        for place, (row, cells) in enumerate(changes.rows):
            if place:
                parts.append(gaps[place - 1] if place <= len(gaps) else usual_gap)
            old = model if row is None else text[items[row].start : items[row].end]
            cells = {keys.get(column, column): cells[column] for column in sorted(cells, key=order.__getitem__)}
            parts.append(_edited_row(old, cells, removed, is_new=row is None) if cells or removed else old)
        rest = text[items[-1].end if items else start :]
        if self._is_lines and not items:
            rest = line_end
        return self._encoding.encode(self._name, text[:first] + "".join(parts) + rest)

    def _rows(self) -> tuple[int, list[_Item]]:
        """Where the list's content starts, and its objects."""
        text = self._text
        start = 0 if self._is_lines else _list_start(text, _skip(text, 0), self.table.title)
        items = [] if start is None else _items(text, start, has_keys=False)
        if start is None or len(items) != len(self.table) or any(text[item.start] != "{" for item in items):
            raise ToolError(
                f"{self._name} is not a list with an object for each row, so its layout cannot be kept. "
                "Write to another file, or use write_file"
            )
        return start, items


def _skip(text: str, at: int) -> int:
    return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]


def _items(text: str, at: int, *, has_keys: bool) -> list[_Item]:
    """`at` is just inside the opening bracket."""
    items = []
    while (start := _skip(text, at)) < len(text) and text[start] not in "]}`":
        key, at = _DECODER.raw_decode(text, start) if has_keys else ("", start)
        value_start = _skip(text, at)
        _, at = _DECODER.raw_decode(text, value_start)
        items.append(_Item(key, start, value_start, at))
    return items


def _list_start(text: str, at: int, path: str) -> int | None:
    """`path` has the keys that lead to the list, joined by points."""
    if text[at] == "[" and not path:
        return at + 1
    for item in _items(text, at + 1, has_keys=True) if text[at] == "{" else ():
        if path == item.key or path.startswith(f"{item.key}."):
            start = _list_start(text, item.value_start, path[len(item.key) + 1 :])
            if start is not None:
                return start
    return None


def _edited_row(old: str, cells: dict[str, Any], removed: set[str], *, is_new: bool) -> str:
    """A new row takes only its spacing from `old`."""
    items = _items(old, 1, has_keys=True)
    opening, colon, closing = "{", ": ", "}"
    if items:
        opening = old[: items[0].start]
        colon = old[items[0].start : items[0].value_start].rpartition('"')[2]
        closing = old[items[-1].end :]
    comma = old[items[0].end : items[1].start] if len(items) > 1 else "," + (opening[1:] or " ")
    unwritten = {column.strip(): column for column in cells}
    members = []
    for item in () if is_new else items:
        key = item.key.strip()
        if key in unwritten:
            members.append(old[item.start : item.value_start] + _encode(cells[unwritten.pop(key)]))
        elif key not in removed:
            members.append(old[item.start : item.end])
    members += [_encode(column) + colon + _encode(cells[column]) for column in unwritten.values()]
    return opening + comma.join(members) + closing

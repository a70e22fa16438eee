"""Find the tables in JSON and JSON Lines."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables.grid import YEAR
from openprogram.tables.table import MAX_CELLS, Table, check_size, distinct, quoted

MAX_DEPTH = 90

_WRAPPERS = ("data", "rows", "items", "results", "records", "value")  # a table even when empty
_SPACE = re.compile(r"\s*")
_FENCE = re.compile(r"\s*```\w*(\n.*)```\s*", re.DOTALL)


def tables(name: str, text: str) -> list[Table]:
    """Each list of objects, titled by the keys that lead to it. The cells are still raw."""
    if text.count(",") > MAX_CELLS:
        check_size(name, text.count(","), 1)
    fenced = _FENCE.fullmatch(text)
    values = _parse(name, fenced[1] if fenced else text)
    top: Any = values[0] if len(values) == 1 else values
    if len(values) == 1 and name.lower().endswith((".jsonl", ".ndjson")) and isinstance(top, dict):
        top = values
    found = list(_lists(top, "")) if isinstance(top, dict) else [("", top)]
    found = [(title, rows) for title, rows in found if rows or title.rpartition(".")[2] in _WRAPPERS] or found[:1]
    made = [_table(name, title, rows) for title, rows in found or [("", _rows_of_object(top))]]
    for table in made:
        if table.title and not table.columns:
            table.doubt("empty", name, f"{name} gave no rows: its list {quoted(table.title)} is empty")
    return made


def _parse(name: str, text: str) -> list[Any]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite, strict=False)
    values = []
    at = 0
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        cause = _cause(text, error)
        raise ToolError(f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: {cause}") from None
    except ValueError:
        raise ToolError(f"{name} has a number that is too large to read") from None
    except RecursionError:
        raise _too_deep(name) from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _nests_too_deep(values):
        raise _too_deep(name)
    return values


def _nests_too_deep(values: list[Any]) -> bool:
    level = [value for value in values if type(value) in (dict, list)]
    for _ in range(MAX_DEPTH):
        inner = (value.values() if type(value) is dict else value for value in level)
        level = [item for items in inner for item in items if type(item) in (dict, list)]
    return bool(level)


def _cause(text: str, error: json.JSONDecodeError) -> str:
    before = text[: error.pos].rstrip()
    rest = text[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        return "it ends too early, so it may be cut short"
    if rest.startswith(("//", "/*", "#")):
        return "JSON does not allow comments"
    if before[-1:] + rest[0] in (",]", ",}") or rest[0] == ",":
        return "there is a comma too many"
    return f"{error.msg}, at {quoted(rest[:61])}"


def _finite(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise ValueError(text)
    return value


def _too_deep(name: str) -> ToolError:
    return ToolError(f"{name} nests over {MAX_DEPTH} deep, which is the limit")


def _lists(value: dict[str, Any], path: str) -> Iterator[tuple[str, list[Any]]]:
    if _is_split(value):
        yield path.rstrip("."), [value["columns"], *value["data" if "data" in value else "rows"]]
        return
    if _is_keyed(value) and not path:
        return
    if _is_keyed(value) and any(_has_list(row) for row in value.values()):
        yield path.rstrip("."), _rows_of_object(value)
        return
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _lists(item, f"{path}{key}.")
        elif isinstance(item, list) and all(isinstance(row, dict | list) for row in item):
            yield path + key, item


def _has_list(row: dict[str, Any]) -> bool:
    return any(type(cell) is list for cell in row.values())


def _is_keyed(value: dict[str, Any]) -> bool:
    """Whether the object has a row for each key: its values are objects that share a field with a plain value."""
    if len(value) < 2 or not all(type(row) is dict for row in value.values()):
        return False
    plain = ({field for field, cell in row.items() if type(cell) not in (list, dict)} for row in value.values())
    return bool(set.intersection(*plain))


def _is_split(value: dict[str, Any]) -> bool:
    """Whether the names of the columns are given apart from the rows, as pandas and many APIs give them."""
    rows = value.get("data", value.get("rows"))
    return isinstance(value.get("columns"), list) and isinstance(rows, list) and all(type(row) is list for row in rows)


def _rows_of_object(top: dict[str, Any]) -> list[Any]:
    """An object may hold the values of each column, a row for each key, or just one row."""
    values = list(top.values())
    if values and all(type(value) is list and len(value) == len(values[0]) for value in values):
        return [dict(zip(top, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(type(value) is dict for value in values):
        inner = list(values[0])
        is_indexed = all(map(str.isdecimal, inner)) and not all(map(YEAR.fullmatch, inner))
        if is_indexed and not all(map(str.isdecimal, top)) and all(list(value) == inner for value in values):
            return [{column: cells[at] for column, cells in top.items()} for at in inner]  # as pandas saves a table
        return [dict(zip(distinct([*row, "key"]), [*row.values(), key], strict=True)) for key, row in top.items()]
    return [top] if top else []


def _table(name: str, title: str, rows: Any) -> Table:
    if not isinstance(rows, list):
        raise ToolError(f"{name} holds one value, and not a table")
    rows = [row for row in rows if row is not None and row != {} and row != []]
    shapes = {type(row) if type(row) in (dict, list) else object for row in rows}
    if len(shapes) > 1:
        raise ToolError(f"{name} is not a table: its rows mix objects, lists and plain values")
    if shapes == {list}:
        names = rows[0]
        if not all(type(column) is str for column in names) or any(len(row) > len(names) for row in rows):
            raise ToolError(f"{name} is a list of lists, but its first row does not name every column")
        names = distinct(names)
        rows = [dict(zip(names, row, strict=False)) for row in rows[1:]]
    columns = {"value": rows} if shapes == {object} else Table.of(name, rows).columns
    return Table(dict(zip(distinct(map(str.strip, columns)), columns.values(), strict=True)), title=title)

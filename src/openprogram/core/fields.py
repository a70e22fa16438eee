"""Finding a corrected field in plain data, whose shape and order may have changed since a person saw it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from openprogram.core.protocol import FieldCorrection

Path = tuple[Any, ...]

MISSING = object()

_NUMBER = re.compile(r"-?\d{1,15}(\.\d*)?")
_KINDS = {str: "text", bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object"}


def value_at(data: Any, path: Path) -> Any:
    for step in path:
        is_key = isinstance(data, dict) and step in data
        is_position = isinstance(data, list) and type(step) is int and step < len(data)
        if not (is_key or is_position):
            return MISSING
        data = data[step]
    return data


def parts_of(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The data and every value in it, each with its path."""
    yield path, data
    if isinstance(data, dict | list):
        steps = data.items() if isinstance(data, dict) else enumerate(data)
        for step, part in steps:
            yield from parts_of(part, (*path, step))


def path_text(path: Path) -> str:
    return ".".join(map(str, path))


def last_name(path: Path) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def last_position(path: Path) -> int | None:
    """Which step of the path is the last that goes into a list."""
    return max((index for index, step in enumerate(path) if type(step) is int), default=None)


def row_path(path: Path) -> Path:
    """That of the list's element which the value is in. It is empty outside any list."""
    position = last_position(path)
    return () if position is None else path[: position + 1]


def row_at(data: Any, path: Path) -> dict[str, Any]:
    """For a field of a record in a list, the record's other fields."""
    position = last_position(path)
    if position is None or position == len(path) - 1:
        return {}
    row = value_at(data, path[: position + 1])
    return {name: value for name, value in row.items() if name != path[position + 1]}


def distinguishing_fields(data: Any, path: Path) -> dict[str, Any]:
    """Those of `row_at` that no other record of the list shares, or if there are none, all of them."""
    row = row_at(data, path)
    if not row:
        return row
    position = last_position(path) or 0
    rows = value_at(data, path[:position])
    others = [other for index, other in enumerate(rows) if index != path[position] and isinstance(other, dict)]
    return {name: value for name, value in row.items() if all(other.get(name) != value for other in others)} or row


def locate(
    data: Any, correction: FieldCorrection, all_of_item: Sequence[FieldCorrection], *, in_reply: bool
) -> Path | None:
    """Where the correction belongs now. In a list, its element may stand elsewhere, and have other corrections."""
    path = correction.reply_path if in_reply else correction.path
    known = correction.reply_row if in_reply else correction.row
    position = last_position(path or ())
    if path is None or position is None:
        return None if path is None or value_at(data, path) is MISSING else path
    rows = value_at(data, path[:position])
    inside = path[position + 1 :]
    if not isinstance(rows, list):
        return None
    values = {index: value for index, row in enumerate(rows) if (value := value_at(row, inside)) is not MISSING}
    found = list(values)
    is_certain = True
    if known:
        likeness = {index: _likeness(rows[index], known, all_of_item) for index in values}
        most = max(likeness.values(), default=0)
        found = [index for index in values if likeness[index] == most >= 0.5]
        is_certain = most == 1
    if len(found) > 1 or not known:
        unchanged = [index for index in found if values[index] == correction.seen]
        found = unchanged or [index for index in found if values[index] == correction.value]
    if is_certain and path[position] in found:
        return path
    return (*path[:position], found[0], *inside) if len(found) == 1 else None


def equal_rows(
    rows: list[Any], correction: FieldCorrection, all_of_item: Sequence[FieldCorrection], *, in_reply: bool
) -> list[int]:
    """The positions of the elements that are the one which the correction adds or removes."""
    known = correction.reply_row if in_reply else correction.row
    if known:
        return [at for at, row in enumerate(rows) if isinstance(row, dict) and _likeness(row, known, all_of_item) == 1]
    element = correction.value if correction.edit == "add" else correction.seen
    return [at for at, row in enumerate(rows) if is_copy(row, element)]


def _likeness(row: dict[str, Any], known: dict[str, Any], corrections: Sequence[FieldCorrection]) -> float:
    """The share of the known fields that the record has, as they were or as they were corrected."""

    def is_equal(name: str) -> bool:
        corrected = [each.value for each in corrections if each.path[-1:] == (name,) and each.seen == known[name]]
        return any(is_copy(row[name], value) for value in (known[name], *corrected))

    shared = known.keys() & row.keys()
    return sum(map(is_equal, shared)) / (len(shared) or 1)


def is_copy(one: Any, other: Any) -> bool:
    """Whether they are one value, but for case, spacing, or rounding to cents."""
    if is_number(one) and is_number(other):
        return round(float(one), 2) == round(float(other), 2)
    return str(one).casefold().split() == str(other).casefold().split()


def is_number(value: Any) -> bool:
    """A decimal is stored as text. Whole numbers that are too long for a float are compared as text."""
    return type(value) is float or (type(value) in (str, int) and bool(_NUMBER.fullmatch(str(value))))


def kind_of(value: Any) -> str | None:
    """The kind of JSON data, in words. None fits any."""
    return _KINDS.get(type(value))

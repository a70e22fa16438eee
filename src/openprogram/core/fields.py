"""Finding a corrected field in plain data, whose shape and order may have changed since a person saw it."""

from collections.abc import Iterator
from typing import Any

from openprogram.core.protocol import FieldCorrection

Path = tuple[Any, ...]

MISSING = object()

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


def last_position(path: Path) -> int | None:
    """Which step of the path is the last that goes into a list."""
    return max((index for index, step in enumerate(path) if type(step) is int), default=None)


def distinguishing_fields(data: Any, path: Path) -> dict[str, Any] | None:
    """For a field of a record in a list, the record's other fields that no other record of the list shares."""
    position = last_position(path)
    if position is None or position == len(path) - 1:
        return None
    rows = value_at(data, path[:position])
    row = rows[path[position]]
    others = [other for other in rows if other is not row and isinstance(other, dict)]
    own = {name: value for name, value in row.items() if all(other.get(name) != value for other in others)}
    return {name: value for name, value in own.items() if name != path[position + 1]} or None


def locate(data: Any, path: Path, correction: FieldCorrection) -> Path | None:
    """Where this path of the correction leads now. In a list, the element may stand elsewhere."""
    position = last_position(path)
    if position is None:
        return None if value_at(data, path) is MISSING else path
    rows = value_at(data, path[:position])
    inside = path[position + 1 :]
    if not isinstance(rows, list):
        return None
    values = {index: value for index, row in enumerate(rows) if (value := value_at(row, inside)) is not MISSING}
    if correction.row:
        likeness = {index: _likeness(rows[index], correction.row) for index in values}
        most = max(likeness.values(), default=0)
        found = [index for index in values if likeness[index] == most > 0]
    else:
        found = [index for index, value in values.items() if value == correction.seen]
        found = found or [index for index, value in values.items() if value == correction.value]
    if len(found) != 1 and path[position] not in found:
        return None
    return (*path[:position], path[position] if path[position] in found else found[0], *inside)


def _likeness(row: dict[str, Any], known: dict[str, Any]) -> int:
    """How many of the known fields the record has, or 0 if most of them differ."""
    shared = known.keys() & row.keys()
    equal = sum(is_copy(row[name], known[name]) for name in shared)
    return equal if 2 * equal >= len(shared) else 0


def is_copy(one: Any, other: Any) -> bool:
    """Whether they are one value, but for case, spacing, or rounding to cents."""
    if type(one) in (int, float) and type(other) in (int, float):
        return bool(round(one, 2) == round(other, 2))
    return str(one).casefold().split() == str(other).casefold().split()


def kind_of(value: Any) -> str | None:
    """The kind of JSON data, in words. None fits any."""
    return _KINDS.get(type(value))

"""Finding the place in a typed reply that a field of an item's result was copied from."""

from dataclasses import dataclass
from typing import Any

from openprogram.core.fields import Path, is_copy, last_position, parts_of, row_at, value_at


@dataclass(frozen=True)
class Holder:
    """An item's result, or one of its typed replies, which has a `schema`."""

    data: Any
    schema: dict[str, Any] | None = None


Source = tuple[Holder, Path]


def source_of(result: Holder, path: Path, replies: list[Holder]) -> Source | None:
    """It has the same name and value, or the same name and no value. Failing that, the program has renamed it."""
    if result.schema:
        return result, path
    value = value_at(result.data, path)
    is_listed = last_position(path) is not None
    places = [(reply, at, part) for reply in replies for at, part in parts_of(reply.data)]
    places = [(reply, at, part) for reply, at, part in places if (last_position(at) is not None) == is_listed]
    named = [(reply, at, part) for reply, at, part in places if _name(at) == _name(path)]
    found = [(reply, at) for reply, at, part in named if is_copy(part, value)]
    found = found or [(reply, at) for reply, at, part in named if part is None]
    if not found and value and value is not True:  # 0, null and true are too common to tell anything
        kept = {_name(at) for at, _ in parts_of(result.data) if at}
        found = [(reply, at) for reply, at, part in places if is_copy(part, value) and _name(at) not in kept]
    if is_listed:
        found = _most_alike(row_at(result.data, path), found)
    rows = [row_at(reply.data, at) for reply, at in found]
    exact = [(reply, at) for reply, at in found if at == path]
    if exact and all(row == rows[0] for row in rows):
        return exact[0]
    return found[0] if len(found) == 1 else None


def _name(path: Path) -> str:
    return next((str(step).casefold() for step in reversed(path) if type(step) is not int), "")


def _most_alike(row: dict[str, Any], found: list[Source]) -> list[Source]:
    """Those whose record has the most of this one's other values, under any names."""

    def likeness(source: Source) -> int:
        others = row_at(source[0].data, source[1]).values()
        return sum(any(is_copy(value, other) for other in others) for value in row.values())

    most = max(map(likeness, found), default=0)
    return [source for source in found if likeness(source) == most]

"""A reply as a tree whose leaves know where the document states them."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from openprogram.agentic_programming.extracting import schemas
from openprogram.agentic_programming.extracting.source import Source
from openprogram.agentic_programming.extracting.spellings import Span
from openprogram.agentic_programming.extracting.words import words_of
from openprogram.core.fields import Path, row_path

_NEIGHBOURS = 4


@dataclass
class Value:
    """One that `is_sought` must stand in the document. One that `is_absent` says nothing: it is null or a default.

    `rival` is a sentence on what a second reading gave in its place.
    """

    data: Any
    is_sought: bool = False
    is_number: bool = False
    is_derived: bool = False
    is_absent: bool = False
    span: Span | None = None
    rival: str = ""

    @property
    def is_unfounded(self) -> bool:
        return self.is_sought and self.span is None


Tree: TypeAlias = Value | list["Tree"] | dict[str, "Tree"]


class Fixed(list[Tree]):
    """A tuple, whose places are fields and not rows."""


def tree_of(data: Any, schema: Any, root: schemas.Schema, *, is_derived: bool = False) -> Tree:
    forms = schemas.choices(schema, root)
    form = schemas.form_of(data, forms)
    is_derived = is_derived or form.get(schemas.DERIVED) is True

    def inner(step: str | int) -> Tree:
        if isinstance(step, str) and schemas.is_ignored(step, data, form):
            return Value(data[step], is_absent=True)
        return tree_of(data[step], schemas.part_at(form, step), root, is_derived=is_derived)

    def is_given(name: str) -> bool:
        """A part of a document gives null for what it lacks. If the type refuses that, the field takes its default."""
        allowed = schemas.choices(schemas.part_at(form, name), root)
        is_needed_list = name in form.get("required", ()) and schemas.is_list(allowed)
        return data[name] is not None or is_needed_list or any(each.get("type", "null") == "null" for each in allowed)

    if isinstance(data, dict):
        fields = {name: inner(name) for name in data if is_given(name)}
        is_whole = fields.keys() >= set(form.get("required", ()))
        may_be_null = any(each.get("type") == "null" for each in forms)
        if is_whole or not may_be_null or not all(value.is_absent for _, value in values_of(fields)):
            return fields
        return Value(None, is_absent=True)
    if isinstance(data, list):
        return (Fixed if "prefixItems" in form else list)(map(inner, range(len(data))))
    if data is None and schemas.is_list(forms):
        return []
    is_absent = data is None or not str(data).strip() or ("default" in form and data == form["default"])
    is_judged = isinstance(data, bool) or form.get("type") == "boolean" or schemas.is_listed(data, form)
    is_sought = not (is_absent or is_judged or is_derived or form.get("format") == "duration")
    is_number = not isinstance(data, str) or {each.get("type") for each in forms} <= {"number", "integer", "null"}
    return Value(data, is_sought, is_number, is_derived, is_absent)


def data_of(tree: Tree) -> Any:
    if isinstance(tree, Value):
        return tree.data
    return list(map(data_of, tree)) if isinstance(tree, list) else {name: data_of(part) for name, part in tree.items()}


def values_of(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Value]]:
    if isinstance(tree, Value):
        yield path, tree
        return
    for step, part in enumerate(tree) if isinstance(tree, list) else tree.items():
        yield from values_of(part, (*path, step))


class Locator:
    """Gives each value its span. Of several, it takes the one beside the rest of its record, or after its name."""

    def __init__(self, source: Source, offset: int) -> None:
        self._source = source
        self._offset = offset
        self._taken: set[Span] = set()
        self._reached = 0

    def locate(self, tree: Tree) -> None:
        records: dict[Path, list[tuple[Path, Value, list[Span]]]] = {}
        for path, value in values_of(tree):
            if value.is_sought and (spans := self._source.find(value.data, is_number=value.is_number)):
                records.setdefault(row_path(path), []).append((path, value, spans))
        for record, fields in records.items():
            if record:
                self._locate_row(fields)
                continue
            for path, value, spans in fields:
                self._take(value, self._after_its_name(path, spans))

    def _locate_row(self, fields: list[tuple[Path, Value, list[Span]]]) -> None:
        """Rows mostly come in the text's order, so the next few places of its rarest value are tried first."""
        places = [spans for _, _, spans in fields]
        rarest = min(places, key=lambda spans: (spans[-1] in self._taken, len(spans)))
        at = bisect.bisect_left(rarest, (self._reached, 0))
        anchors = dict.fromkeys(rarest[at : at + _NEIGHBOURS] + rarest[:_NEIGHBOURS])
        anchor, row = min(((anchor, self._row_at(anchor, places, rarest)) for anchor in anchors), key=self._misfit)
        for (_, value, _), span in zip(fields, row, strict=True):
            self._take(value, span)
        self._reached = max(span[1] for span in row if not self._lines_between(span, anchor))

    def _row_at(self, anchor: Span, places: list[list[Span]], rarest: list[Span]) -> list[Span]:
        """For each field, its place nearest the anchor. Two fields with one value get two places if there are two."""
        row: list[Span] = []
        anchored = next(index for index, spans in enumerate(places) if spans is rarest)

        def distance(span: Span) -> tuple[int, bool, bool, int]:
            is_used = any(span[0] < end and start < span[1] for start, end in (anchor, *row))
            return self._lines_between(span, anchor), is_used, span in self._taken, abs(span[0] - anchor[0])

        for index, spans in enumerate(places):
            at = bisect.bisect_left(spans, anchor)
            near = spans[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
            row.append(anchor if index == anchored else min(near, key=distance))
        return row

    def _misfit(self, placed: tuple[Span, list[Span]]) -> tuple[bool, int]:
        anchor, row = placed
        elsewhere = sum(bool(self._lines_between(span, anchor)) for span in row)
        is_inside_another = any(span != anchor and span[0] <= anchor[0] < span[1] for span in row)
        return anchor in self._taken, elsewhere + is_inside_another + len(row) - len(set(row))

    def _lines_between(self, one: Span, other: Span) -> int:
        first, last = sorted((one[0], other[0]))
        return self._source.text.count("\n", first, min(last, first + 1000))

    def _after_its_name(self, path: Path, spans: list[Span]) -> Span:
        name = set(words_of(str(path[-1]))) if path else set()

        def fit(span: Span) -> tuple[int, int]:
            before = set(words_of(self._source.line_before(span)))
            return (len(name & before), -len(before)) if name & before else (0, 0)

        return max(spans, key=fit)

    def _take(self, value: Value, span: Span) -> None:
        self._taken.add(span)
        value.span = (self._offset + span[0], self._offset + span[1])

"""An item's result as rows of cells, each with what is known of where its value came from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from openprogram.core.fields import MISSING, Path, equal_rows, locate, path_text, row_path, value_at
from openprogram.core.protocol import FieldCorrection
from openprogram.core.text import as_text
from openprogram.core.wire import digest
from openprogram.host.edits.item_corrections import WHOLE_RESULT
from openprogram.host.replay.corrections import fields_of
from openprogram.journal import Correction, Journal, Run
from openprogram.journal.items import Item
from openprogram.journal.store import parse
from openprogram.journal.views import CallInfo
from openprogram.web.field_types import FieldType, FieldTypes

VERDICTS = "?"
"""The column of an item's verdicts. The field of each begins with it too."""

FIRST_DOUBT = "*"
"""In an address, it stands for an item's first doubtful or unfounded cell."""

_MOST_EDITED_CHARACTERS = 20_000


@dataclass(slots=True)
class Cell:
    """`field` is its name as `correct` takes it, and `type` is None if it cannot be corrected.

    `correction` is the id of the person's, which `replaced` the model's value. `earlier` is its value at the rerun.
    """

    field: str
    column: str
    path: Path
    value: Any
    type: FieldType | None
    evidence: Mapping[str, Any] | None = None
    missing_from: str = ""  # the file that does not state it
    verdict: CallInfo | None = None
    correction: int = 0
    replaced: Any = MISSING
    earlier: Any = MISSING
    is_added: bool = False  # with its row, by the person

    @property
    def text(self) -> str:
        return "" if self.value in ([], {}) else as_text(self.value)

    @property
    def state(self) -> str:
        if self.correction:
            return "corrected"
        if self.missing_from:
            return "unfounded"
        return "doubtful" if self.rival or (self.verdict and self.verdict.doubtful) else ""

    @property
    def rival(self) -> str:
        """What a second reading gave, if that differs."""
        return str((self.evidence or {}).get("rival", ""))

    @property
    def needs_a_look(self) -> bool:
        return self.state in ("unfounded", "doubtful")

    @property
    def has_replaced(self) -> bool:
        return self.replaced is not MISSING

    @property
    def has_changed(self) -> bool:
        return self.earlier is not MISSING


Row = dict[str, Cell]


@dataclass(frozen=True)
class Sheet:
    """One item's rows. A record takes one, and the records of its lists stand one below the other beside it."""

    item: Item
    rows: list[Row]
    removals: tuple[FieldCorrection, ...] = ()

    @property
    def key(self) -> str:
        return item_key(self.item)

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.values()]

    def cell(self, field: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.field == field), None)


def item_key(item: Item) -> str:
    """It stands for the item's name in a form, which does not keep every character."""
    return digest(item.name)[:16]


class Sheets:
    """Makes the sheets of one run's loaded items. `changed` has the earlier values of their changed fields."""

    def __init__(self, journal: Journal, run: Run, changed: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        not_applied = {entry["correction"] for entry in run.pending if entry["kind"] == "correction"}
        self._changed = changed or {}
        self._corrections: dict[str | None, list[Correction]] = defaultdict(list)
        for correction in journal.corrections(run.id):
            if not correction.discarded and correction.id not in not_applied:
                self._corrections[correction.item].append(correction)

    def of(self, item: Item) -> Sheet:
        if item.state != "done":
            return Sheet(item, [{VERDICTS: cell} for cell in self._verdicts(item)] or [{}])
        types = FieldTypes(item)
        rows = _rows(item.result, (), types)
        cells = {cell.field: cell for row in rows for cell in row.values()}
        for field, found in item.unfounded.items():
            if field not in cells:  # the program has left it out of the result, and it can still be corrected
                cells[field] = rows[0][field] = replace(_cell(found.value, found.field, types), column=field)
            cells[field].missing_from = found.path
        earlier = self._changed.get(item.name, {})
        places = [place for each in self._corrections.get(item.name, ()) for place in fields_of(each)]
        removals = tuple(place for place in places if place.edit == "remove")
        shortened = {place.path[:-1] for place in removals}  # their rows have moved up, and not changed
        for field, cell in cells.items():
            cell.evidence = item.evidence.get(field)
            if not (shortened and row_path(cell.path)[:-1] in shortened):
                cell.earlier = earlier.get(field, MISSING)
        _mark_corrected(item, cells, places)
        return Sheet(item, _side_by_side([rows, [{VERDICTS: cell} for cell in self._verdicts(item)]]), removals)

    def _verdicts(self, item: Item) -> list[Cell]:
        """A verdict is known by what was asked, since a correction gives every call a new id."""
        calls = {call.id: call for call in item.typed_calls}
        corrections = {each.identity: each.id for name in (None, item.name) for each in self._corrections.get(name, ())}
        times: Counter[str | None] = Counter()
        cells = []
        for info in item.verdicts:
            call = calls.get(info.id)
            identity = call.identity if call else None
            times[identity] += 1
            field = f"{VERDICTS}{(identity or '')[:12]}-{times[identity]}"
            choices = tuple(parse(call.accepts or "{}").get("enum", ())) if call else ()
            cell = Cell(field, VERDICTS, (), info.result, FieldType("choice", choices) if choices else None)
            cell.verdict = info
            cell.correction = corrections.get(identity, 0) if info.corrected and identity else 0
            cells.append(cell)
        return cells


def _mark_corrected(item: Item, cells: dict[str, Cell], places: list[FieldCorrection]) -> None:
    for place in places:
        path = locate(item.result, replace(place, seen=place.value), places, in_reply=False)
        if path is None or place.edit == "remove":
            continue
        if place.edit and path[-1] not in equal_rows(value_at(item.result, path[:-1]), place, places, in_reply=False):
            continue  # the row was added, and then removed
        exact = cells.get(path_text(path) or WHOLE_RESULT)
        for cell in [exact] if exact else [each for each in cells.values() if each.path[: len(path)] == path]:
            cell.correction = place.correction
            cell.replaced = place.seen if exact and not place.edit else MISSING
            cell.is_added = bool(place.edit)
            cell.evidence = None


def _rows(value: Any, path: Path, types: FieldTypes) -> list[Row]:
    if isinstance(value, dict) and value:
        return _side_by_side([_rows(part, (*path, name), types) for name, part in value.items()])
    if isinstance(value, list) and value:
        return [row for index, part in enumerate(value) for row in _rows(part, (*path, index), types)]
    cell = _cell(value, path, types)
    return [{cell.column: cell}]


def _cell(value: Any, path: Path, types: FieldTypes) -> Cell:
    names = [step for step in path if isinstance(step, str)]
    is_fixed = isinstance(value, dict | list) or (isinstance(value, str) and len(value) > _MOST_EDITED_CHARACTERS)
    kind = None if is_fixed else types.of(path, value)
    return Cell(path_text(path) or WHOLE_RESULT, ".".join(names), path, value, kind)


def _side_by_side(parts: list[list[Row]]) -> list[Row]:
    lines = zip_longest(*parts)
    return [{column: cell for row in line if row for column, cell in row.items()} for line in lines]


def columns_in(rows: Iterable[Row]) -> list[str]:
    """In the order of the fields. A blank that stands for a record or a list gives way to the columns of those."""
    columns: list[str] = []
    filled: set[str] = set()
    shapes: set[tuple[str, ...]] = set()
    for row in rows:
        filled.update(column for column, cell in row.items() if cell.text or cell.state)
        if (shape := tuple(row)) not in shapes:
            shapes.add(shape)
            columns = _merged(columns, shape)
    outer = {column[:at] for column in columns for at, sign in enumerate(column) if sign == "."}
    if set(columns) - {"", VERDICTS}:
        outer.add("")
    kept = [column for column in columns if column in filled or column not in outer]
    return sorted(kept, key=lambda column: column == VERDICTS)


def _merged(columns: list[str], shape: tuple[str, ...]) -> list[str]:
    """A new column comes before the known one that follows it in its row."""
    known = set(columns)
    before: dict[str, list[str]] = {}
    waiting: list[str] = []
    for column in shape:
        if column in known:
            before[column] = waiting
            waiting = []
        else:
            waiting.append(column)
    return [each for column in columns for each in (*before.get(column, ()), column)] + waiting

"""The lists of an item that a row can be added to, and making that row from a form."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from openprogram.core.fields import Path, last_name, last_position, parts_of, path_text, row_path, value_at
from openprogram.errors import Refused
from openprogram.host.edits.item_corrections import ADD
from openprogram.web.cells import Cell, Sheet
from openprogram.web.field_types import FieldType, FieldTypes

_MOST_LISTS = 5


@dataclass(frozen=True)
class NewRow:
    """`fields` are by their path in the row. `shape` is a row of the list, or an empty record."""

    path: Path
    fields: dict[Path, FieldType]
    shape: Any

    @property
    def field(self) -> str:
        """As `correct` takes it."""
        return path_text((*self.path, ADD))

    @property
    def name(self) -> str:
        return last_name(self.path)

    def read(self, typed: Mapping[str, str]) -> Any:
        """The form numbers its fields. The row's own lists begin empty."""
        row = {"": copy.deepcopy(self.shape)}
        for _, part in list(parts_of(row)):
            if isinstance(part, list):
                part.clear()
        for number, (path, kind) in enumerate(self.fields.items()):
            *outer, last = "", *path
            try:
                value_at(row, tuple(outer))[last] = kind.read(typed.get(f"new.{number}", ""))
            except Refused as refusal:
                raise Refused(f"{path_text(path) or self.name}: {refusal}") from None
        return row[""]


def new_rows(sheet: Sheet, cell: Cell) -> list[NewRow]:
    """For the list that the cell is in, and for those that are in no other."""
    result = sheet.item.result
    types = FieldTypes(sheet.item)
    own = [row_path(cell.path)[:-1]] if row_path(cell.path) else []
    outermost = [path for path, part in parts_of(result) if isinstance(part, list) and last_position(path) is None]
    found = []
    for path in list(dict.fromkeys([*own, *outermost]))[:_MOST_LISTS]:
        rows = value_at(result, path)
        if not isinstance(rows, list):
            continue
        if rows:
            first = (*path, 0)
            cells = [each for each in sheet.cells if row_path(each.path) == first]
            fields = {each.path[len(first) :]: each.type for each in cells if each.type}
        else:
            fields = types.of_elements(last_name(path)) if path else {}
        if fields:
            found.append(NewRow(path, fields, rows[0] if rows else {}))
    return found

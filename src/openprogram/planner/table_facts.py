"""A table in words, for the Planner: each column's type, its odd cells and its few distinct values."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from openprogram.core.text import one_line, start_of
from openprogram.tables.table import Table
from openprogram.tools.table_profiles import Profile

_FEW = 12  # distinct values that are all shown
_ODD_SHOWN = 4
_COLUMNS_DESCRIBED = 40
_VALUES_EXAMINED = 5000  # distinct ones of a column
_NUMBERS = ("integer", "number")
_DATES = ("date", "datetime")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_CELL_CHARACTERS = 80
_ROW_CHARACTERS = 350


def outline(profile: Profile) -> str:
    """One line: how to choose the table, its title, its length and its columns."""
    chosen = ", ".join(f"{name}={value!r}" for name, value in profile.arguments.items())
    heading = f"With {chosen}: " if chosen else ""
    names = list(profile.table.columns)
    if profile.title and profile.title != ", ".join(names):
        heading += f"{one_line(profile.title, 120)!r}, "
    if profile.error:
        return f"{heading}read_table fails: {one_line(profile.error, 400)}"
    return f"{heading}{len(profile.table):,} rows. Columns: {one_line(json.dumps(names, ensure_ascii=False), 1000)}"


def describe(profile: Profile) -> str:
    """The last row is shown too, since it may be a total."""
    table = profile.table
    lines = [outline(profile)]
    for index in sorted(index for index in {0, len(table) - 1} if 0 <= index < len(table)):
        cells = ", ".join(_shown(column[index]) for column in table.columns.values())
        lines.append(f"row {index + 1}: [{_cut(cells, _ROW_CHARACTERS)}]")
    if len(table):
        lines += [_column(table, name) for name in list(table.columns)[:_COLUMNS_DESCRIBED]]
    if notes := [*map(str, table.warnings), *(note for note in table.notes if note != profile.title)]:
        lines.append(f"Notes: {one_line(' | '.join(notes), 500)}")
    return "\n    ".join(lines)


def odd_cells(table: Table) -> list[str]:
    """A phrase for each column that has any."""
    found = {name: _odd(_counts(table.columns[name]), table.types.get(name, "")) for name in table.columns}
    return [f"{one_line(name, 60)} has {_listed(odd[:_ODD_SHOWN])}" for name, odd in found.items() if odd]


def _column(table: Table, name: str) -> str:
    counts = _counts(table.columns[name])
    kind = table.types.get(name, "mixed")
    empty = len(table) - counts.total()
    odd = _odd(counts, kind)
    usual = counts.keys() - set(odd)
    facts = [f"{kind} in {table.units[name]}" if table.units.get(name) else kind]
    if len(counts) <= _FEW and (kind == "text" or len(counts) < counts.total()):
        facts.append(_listed(counts) if counts else "no values")
    elif kind in (*_NUMBERS, *_DATES) and usual:
        ordered = sorted(usual, key=str if kind in _DATES else None)
        facts.append(f"{_shown(ordered[0])} to {_shown(ordered[-1])}")
    elif len(counts) < counts.total():
        facts.append(f"{len(counts):,} distinct, most often {_listed(value for value, _ in counts.most_common(3))}")
    else:
        facts.append("all distinct")
    if empty:
        facts.append(f"{empty:,} empty")
    if odd:
        more = f" and {len(odd) - _ODD_SHOWN:,} more" if len(odd) > _ODD_SHOWN else ""
        facts.append(f"odd: {_listed(odd[:_ODD_SHOWN])}{more}")
    return f"{one_line(name, 60)}: {'; '.join(facts)}"


def _counts(column: Sequence[Any]) -> Counter[Any]:
    return Counter(repr(cell) if isinstance(cell, list | dict) else cell for cell in column if cell is not None)


def _odd(counts: Counter[Any], kind: str) -> list[str]:
    """Words among numbers or dates, and words that differ from a more common one only in case or spacing."""
    texts = [value for value in counts if isinstance(value, str)]
    if kind in _NUMBERS:
        return texts
    if kind in _DATES:
        return [text for text in texts if not _ISO_DATE.match(text)]
    spellings: dict[str, str] = {}
    most_common_first = sorted(texts[:_VALUES_EXAMINED], key=counts.__getitem__, reverse=True)
    return [text for text in most_common_first if spellings.setdefault("".join(text.casefold().split()), text) != text]


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(_shown, values))


def _shown(cell: Any) -> str:
    """Its spacing stays as it is, since a program must match it."""
    return repr(_cut(cell, _CELL_CHARACTERS)) if isinstance(cell, str) else _cut(repr(cell), _CELL_CHARACTERS)


def _cut(text: str, room: int) -> str:
    start = start_of(text, room)
    return text if start == text else f"{start}..."

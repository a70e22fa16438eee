"""Decide which rows of a table's three versions are the same row."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from openprogram.errors import ToolError
from openprogram.tables.spelling import text_of
from openprogram.tables.table import Table, quoted
from openprogram.tables.versions import Versions, cell

_MAX_KEYS_TRIED = 4
_ROWS_COMPARED = 1_000
_ID = re.compile(r"(?:^|[\W_])id$", re.IGNORECASE)


class Link(NamedTuple):
    """One row's index in each version that has it."""

    base: int | None
    file: int | None
    new: int | None


@dataclass
class Matching:
    """The links are in the file's order, followed by the rows that it lacks.

    `run_stands` means that the run's rows replace the file's. `conflict` says why rows could not be matched.
    """

    links: list[Link]
    key: str | None = None
    run_stands: bool = False
    conflict: str = ""


def match(name: str, versions: Versions, key: str | None) -> Matching:
    if key is not None:
        return Matching(_by_key(name, versions, key), key)
    candidates: list[Matching] = []
    for column in sorted(versions.shared, key=lambda column: _has_fractions(versions, column)):
        if candidates and not _names_rows(versions, column):
            continue
        try:
            candidates.append(Matching(_by_key(name, versions, column), column))
        except ToolError:
            continue
        if len(candidates) == _MAX_KEYS_TRIED:
            break
    if not candidates:
        return _by_position(versions)
    return max(candidates, key=lambda matching: _fit(versions, matching.links))


def _sample(versions: Versions, column: str) -> list[Any]:
    return list(map(versions.spellings[column].meaning, versions.base.columns[column][:_ROWS_COMPARED]))


def _has_fractions(versions: Versions, column: str) -> bool:
    return any(type(value) is float and not value.is_integer() for value in _sample(versions, column))


def _names_rows(versions: Versions, column: str) -> bool:
    """Amounts and dates are often unique by chance."""
    words = (type(value) is str and any(map(str.isalpha, value)) for value in _sample(versions, column))
    return bool(_ID.search(column)) or all(words)


def _fit(versions: Versions, links: list[Link]) -> tuple[bool, int]:
    """A column whose own values were changed loses rows, or pairs rows that have little in common."""
    lost = sum(link.base is not None and None in link for link in links)
    alike = 0
    for link in links:
        if link.base is None or link.base % (len(versions.base) // _ROWS_COMPARED + 1):
            continue
        by_run = {column for column in versions.shared if versions.run_changed(column, link.base, link.new)}
        if link.new is not None:
            alike += 2 * len(by_run) <= len(versions.shared)
        if link.file is not None:
            others = (column for column in versions.shared if link.new is None or column not in by_run)
            by_person = sum(versions.person_changed(column, link.base, link.file) for column in others)
            alike += 2 * by_person <= len(versions.shared)
    return lost < len(versions.base), alike


def _by_key(name: str, versions: Versions, key: str) -> list[Link]:
    tables = {"the rows to write": versions.new, "the rows that the run had before": versions.base, name: versions.file}
    for place, table in tables.items():
        if len(table) and key not in table.columns:
            raise ToolError(f"key={key!r} is not a column of {place}. Pass key= one of {list(table.columns)[:50]}")
    if any(cell(versions.file, key, row) == "" for row in versions.formulas.get(key, ())):
        raise ToolError(f"key={key!r} has formulas with no stored result in {name}. Save it in Excel first")
    problem = ""
    for identify in (versions.spellings[key].meaning, lambda value: text_of(value) or None):  # 1.1 may not be 1.10
        new, base, file = keys = [list(map(identify, table.columns.get(key, ()))) for table in tables.values()]
        filled = [new, base, [value for value in file if value is not None]]
        problem = next(filter(None, map(_flaw, tables, filled)), "")
        if not problem:
            in_new, in_base, in_file = ({value: row for row, value in enumerate(values)} for values in keys)
            links = [Link(in_base.get(value), row, in_new.get(value)) for row, value in enumerate(file)]
            absent = [value for value in in_new | in_base if value not in in_file]
            return links + [Link(in_base.get(value), None, in_new.get(value)) for value in absent]
    raise ToolError(f"key={key!r} {problem}. Give each row its own value there, or pass another key=")


def _flaw(place: str, values: list[Any]) -> str:
    counts = Counter(values)
    if None in counts:
        return f"is empty in one of {place}"
    if len(counts) < len(values):
        return f"is not unique: {quoted(text_of(counts.most_common(1)[0][0]))} is repeated in {place}"
    return ""


def _by_position(versions: Versions) -> Matching:
    base, file, new = (_contents(versions, table) for table in (versions.base, versions.file, versions.new))
    is_resorted = any(rows != base and Counter(rows) == Counter(base) for rows in (file, new))
    if len(base) == len(file) == len(new) and not is_resorted:
        return Matching([Link(row, row, row) for row in range(len(base))])
    is_unedited = len(base) == len(file) and all(versions.edited_column(row, row) is None for row in range(len(base)))
    if file == new and not is_unedited:
        return Matching([Link(None, row, row) for row in range(len(file))])
    pairs, spare, missing = _equal_rows(file, new)
    if is_unedited:
        pairs += zip_longest(spare, missing)
        return Matching([Link(row, row, new_row) for row, new_row in pairs], run_stands=True)
    links = [Link(None, row, new_row) for row, new_row in pairs]
    links += [Link(None, row, None) for row in spare]
    links += [Link(None, None, row) for row in missing]
    conflict = (
        f"You and the run both changed the table, and no column is unique, so your {len(file):,} rows "
        f"cannot be matched with the run's {len(new):,}."
    )
    return Matching(links, run_stands=True, conflict=conflict)


def _contents(versions: Versions, table: Table) -> list[tuple[Any, ...]]:
    columns = [column for column in versions.shared if not versions.formulas.get(column)]
    meanings = (map(versions.spellings[column].meaning, table.columns[column]) for column in columns)
    return list(zip(*meanings, strict=True)) or [()] * len(table)


def _equal_rows(file: list[Any], new: list[Any]) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """The pairs of equal rows, then the file's other rows, then the run's."""
    waiting: defaultdict[Any, deque[int]] = defaultdict(deque)
    for row, content in enumerate(new):
        waiting[content].append(row)
    pairs = []
    spare = []
    for row, content in enumerate(file):
        if waiting[content]:
            pairs.append((row, waiting[content].popleft()))
        else:
            spare.append(row)
    return pairs, spare, sorted(row for rows in waiting.values() for row in rows)

"""Recognise the columns to which a person has given another name."""

from collections import Counter
from typing import Any

from openprogram.tables.spelling import Spelling, text_of
from openprogram.tables.table import Options, Table
from openprogram.tables.versions import Versions


def renamed_columns(versions: Versions, separator: str | None, options: Options) -> dict[str, str]:
    """The run's name for each such column of the file.

    A column in the old one's place must hold most of its values, and one elsewhere all of them.
    """
    base, new, file = versions.base, versions.new, versions.file
    missing = [column for column in base.columns if column in new.columns and column not in file.columns]
    unknown = [column for column in file.columns if column not in base.columns and column not in new.columns]
    if not (missing and unknown and versions.shared):
        return {}
    anchor = max(versions.shared, key=lambda column: len(set(map(text_of, base.columns[column]))))
    name_row = versions.spellings[anchor].meaning

    def values(table: Table, column: str, spelling: Spelling) -> Counter[tuple[Any, Any]]:
        """Each comes with its row's name, since the rows may have been sorted."""
        cells = zip(table.columns[anchor], table.columns[column], strict=True)
        return Counter((name_row(row), spelling.meaning(value)) for row, value in cells if text_of(value))

    def likeness(old: str, candidate: str) -> float:
        """The share of the column's values that are the run's, in the rows that the run and the file both have."""
        spelling = Spelling(old, file.columns[candidate], base.columns[old], new.columns[old], (), separator, options)
        found = values(file, candidate, spelling)
        shares = []
        for table in (base, new):
            rows = set(map(name_row, table.columns[anchor])) & set(map(name_row, file.columns[anchor]))
            known = values(table, old, spelling)
            most = max(sum(count for (row, _), count in each.items() if row in rows) for each in (found, known))
            shares.append((found & known).total() / most if most else 0.0)
        return max(shares)

    fits = []
    for old in missing:
        for candidate in unknown:
            is_in_place = _neighbours(base, old, versions) == _neighbours(file, candidate, versions)
            share = likeness(old, candidate)
            if share == 1 or (is_in_place and share > 0.5):
                fits.append((is_in_place, share, candidate, old))
    names: dict[str, str] = {}
    for _, _, candidate, old in sorted(fits, key=lambda fit: fit[:2], reverse=True):
        if candidate not in names and old not in names.values():
            names[candidate] = old
    return names


def _neighbours(table: Table, column: str, versions: Versions) -> set[str]:
    """Those to its left that all three versions have."""
    columns = list(table.columns)
    return set(columns[: columns.index(column)]).intersection(versions.shared)

"""Bring a run's changes to a table into a file that a person may have changed too."""

from dataclasses import dataclass

from openprogram.errors import ToolError
from openprogram.formats.encodings import decode
from openprogram.tables import locating, reading, records
from openprogram.tables.grid_editing import GridFile, formula_cells, is_workbook
from openprogram.tables.json_editing import JsonFile
from openprogram.tables.matching import match
from openprogram.tables.reconciling import Reconciler
from openprogram.tables.renaming import renamed_columns
from openprogram.tables.spelling import is_same
from openprogram.tables.table import Options, Table, no_garbage_collection
from openprogram.tables.versions import Changes, Versions, cell


@dataclass(frozen=True)
class Merged:
    data: bytes
    conflicts: list[str]


def merge(
    name: str, data: bytes, base: Table, new: Table, *, key: str | None, options: Options, overwrite: bool
) -> Merged:
    """Change in `data` what differs between `base`, which the run knew, and `new`.

    `options` are those that `base` was read with. In a conflict the file's side stays, unless `overwrite` is set.
    """
    with no_garbage_collection():
        kind = JsonFile if _is_json(name, data, options) else GridFile
        if not new.columns:
            new = Table(dict.fromkeys(base.columns, ()))
        base = _named_as(base, new)
        if kind is GridFile:
            base = _without_empty_rows(base)
            new = _without_empty_rows(new)
        if key is None and _are_equal(base, new):
            return Merged(data, [])
        file = kind(name, data, (base, new), options)
        table = _named_as(_named_as(file.table, base), new)
        versions = _versions(base, new, table, file, options)
        if names := renamed_columns(versions, file.separator, options):
            table = Table({names.get(column, column): cells for column, cells in table.columns.items()})
            versions = _versions(base, new, table, file, options)
        changes = Reconciler(versions, match(name, versions, key), overwrite=overwrite).changes()
        _spell(versions, changes)
        changes_cells = changes.added_columns or changes.removed_columns or any(cells for _, cells in changes.rows)
        if changes_cells or not changes.keeps_rows(len(table)):
            data = file.edited(list(table.columns), changes)
        return Merged(data, changes.conflicts)


def as_written(name: str, data: bytes) -> Table:
    """The table in a file that the run wrote, with its cells as they are written. CSV has only text."""
    if _is_json(name, data, Options()):
        text = decode(name, data)
        tables = records.tables(name, text) if text.strip() else []
    else:
        sources = [one.source for one in locating.find(name, data, Options()) if one.source]
        if sources and _is_plain(name, data, sources):
            source = locating.plain(sources[0])
            tables = [locating.table_at(source, source.region.rows)[0]]
        else:
            tables = [locating.table_at(source, locating.certain_rows(source))[0] for source in sources]
    if len(tables) > 1:
        raise ToolError(f"{name} holds {len(tables)} tables. Read one with read_table first, or write to another file")
    columns = tables[0].columns if tables else {}
    return Table({column: [None if value == "" else value for value in cells] for column, cells in columns.items()})


def _versions(base: Table, new: Table, table: Table, file: GridFile | JsonFile, options: Options) -> Versions:
    formulas = dict(zip(table.columns, file.formulas, strict=True))
    return Versions(base, new, table, formulas, file.separator, options)


def _is_plain(name: str, data: bytes, sources: list[reading.Source]) -> bool:
    """Whether the file is as write_table makes one: a header, and rows of values no wider than it."""
    first = sources[0]
    grid = first.grid
    names = grid.filled[0] + (grid.filled[0] > 1 or grid.rows[0][:1] == [""])  # one column may have no name
    if any(source.grid is not grid for source in sources) or names < max(grid.filled):
        return False
    if is_workbook(data):
        return not formula_cells(name, data, first.sheet)
    return first.separator in ("", ",", "\t") and len(set(map(len, grid.rows))) == 1


def _is_json(name: str, data: bytes, options: Options) -> bool:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ToolError(f"{name} is encrypted or in the old Excel format. Save it as .xlsx, or write to another file")
    start = data[:100].decode(options.encoding or "utf-8-sig", "replace")
    return not is_workbook(data) and reading.is_json(name, start)


def _named_as(table: Table, other: Table) -> Table:
    """With the other's names for columns whose names differ only in what read_table tidies."""
    unused = [(place, column) for place, column in enumerate(other.columns, 1) if column not in table.columns]
    names = {locating.label(column) or f"column_{place}": column for place, column in unused}
    columns = {}
    for column, values in table.columns.items():
        columns[column if column in other.columns else names.pop(locating.label(column), column)] = values
    return Table(columns)


def _without_empty_rows(table: Table) -> Table:
    """In CSV and in a sheet, they are only gaps."""
    rows = zip(*table.columns.values(), strict=True)
    kept = [at for at, row in enumerate(rows) if row.count(None) + row.count("") < len(row)]
    if len(kept) == len(table):
        return table
    return Table({column: [values[at] for at in kept] for column, values in table.columns.items()})


def _are_equal(base: Table, new: Table) -> bool:
    if len(base) != len(new) or base.columns.keys() != new.columns.keys():
        return False
    return all(all(map(is_same, values, new.columns[column])) for column, values in base.columns.items())


def _spell(versions: Versions, changes: Changes) -> None:
    """Spell each value as its column does, and drop those that the file then has already."""
    for row, cells in changes.rows:
        for column, value in list(cells.items()):
            old = cell(versions.file, column, row)
            cells[column] = versions.spellings[column].spelled(value, old)
            if old is not None and is_same(old, cells[column]) and not versions.is_formula(column, row):
                del cells[column]

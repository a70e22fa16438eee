"""From a file's bytes to its tables. The content decides the format, since names are often wrong."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from openprogram.core.notices import Notice
from openprogram.errors import ToolError
from openprogram.formats.documents import has_document_name
from openprogram.formats.encodings import decode
from openprogram.formats.process import run_parser
from openprogram.tables import delimited, extraction, layout, records
from openprogram.tables.columns import Typer
from openprogram.tables.grid import SAMPLE, Grid
from openprogram.tables.table import MAX_CELLS, Options, Table, no_garbage_collection, quoted

_JSON = re.compile(r'\s*(?:```\w*\s*)?(?:\{\s*["}]|\[\s*(?:[\[{"]|\]\s*$))')
_MARKUP = re.compile(r"\s*<(?:!doctype|html|table|\?xml|head|body|meta)", re.IGNORECASE)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MAX_LISTED = 20


@dataclass
class Source:
    """Where a table's cells lie in a CSV file or a sheet."""

    grid: Grid
    region: layout.Region
    separator: str
    sheet: str | None


@dataclass
class Found:
    """One table of a file. `arguments` are those that make `read_table` choose it, and `read` gives its values."""

    title: str
    arguments: dict[str, Any]
    make: Callable[[], Table]
    warnings: Sequence[Notice] = ()
    source: Source | None = None

    def read(self) -> Table:
        table = self.make()
        table.warnings += self.warnings
        return table

    def is_named(self, table: int | str) -> bool:
        return str(table).strip().lower() in (str(self.arguments.get("table", 1)).lower(), self.title.lower())


def read(name: str, data: bytes, options: Options) -> Table:
    """The file's one table, or the one that the options choose."""
    with no_garbage_collection():
        table = _chosen(name, find(name, data, options), options.table).read()
    if unknown := [column for column in options.text if column not in table.columns]:
        raise ToolError(f"{name} has no column {unknown[0]!r}, which text= names. It has {list(table.columns)[:50]}")
    return table


def find(name: str, data: bytes, options: Options) -> list[Found]:
    """Every table in the file, of which there is at least one."""
    if data.startswith(_WORKBOOK_SIGNATURES):
        found = _in_workbook(name, data, options)
    elif data.startswith(b"%PDF-"):
        raise ToolError(f"{name} is a PDF, and not a table. read_file gives its text")
    elif options.sheet is not None:
        raise ToolError(f"{name} is not a workbook, so it has no sheet {options.sheet!r}. table= chooses among tables")
    else:
        warnings: list[Notice] = []
        found = _in_text(name, decode(name, data, warnings.append, options.encoding), options)
        found = [replace(one, warnings=warnings) for one in found]
    if found:
        return found
    warning = Notice(f"{name} is empty: it has no header and no rows", name, "empty")
    return [Found(title="", arguments={}, make=lambda: Table({}), warnings=[warning])]


def _chosen(name: str, found: list[Found], table: int | str | None) -> Found:
    if table is not None:
        chosen = [one for one in found if one.is_named(table)]
        if not chosen:
            raise ToolError(f"{name} has no table {table!r}. It has {_describe_choices(found)}")
        found = chosen
    if len(found) > 1:
        raise ToolError(f"{name} holds {len(found)} tables. Choose one with {_describe_choices(found)}")
    return found[0]


def is_json(name: str, text: str) -> bool:
    return bool(_JSON.match(text)) or name.lower().endswith((".json", ".jsonl", ".ndjson"))


def _in_text(name: str, text: str, options: Options) -> list[Found]:
    if _MARKUP.match(text):
        raise ToolError(f"{name} is HTML or XML, and not CSV, JSON or a workbook. read_pages gives its text")
    if text.strip() and is_json(name, text):
        tables = records.tables(name, text)
        found = []
        for table in tables:
            arguments = {"table": table.title} if len(tables) > 1 else {}
            found.append(Found(table.title, arguments, make=functools.partial(_typed, name, table, options)))
        return found
    rows, separator = delimited.split(name, text.rstrip("\x1a"), options.header_row)
    grid = Grid(rows)
    if has_document_name(name) and sum(count > 1 for count in grid.filled) < 2:
        raise ToolError(f"{name} is misnamed or damaged: it is not a workbook, and starts with {text[:40]!r}")
    return _in_grid(name, grid, separator, options)


def _typed(name: str, table: Table, options: Options) -> Table:
    Typer(name, table, range(1, len(table) + 1), None, options).convert()
    return table


def _in_workbook(name: str, data: bytes, options: Options) -> list[Found]:
    sheets = run_parser("openprogram.formats.workbooks:read", name, data, options.sheet, MAX_CELLS)
    grids = [(sheet, Grid(rows), warning) for sheet, rows, warning in sheets]
    used = [(sheet, grid, warning) for sheet, grid, warning in grids if any(grid.filled)]
    used = [entry for entry in used if not _is_only_notes(entry[1])] or used
    found = []
    for sheet, grid, warning in used:
        place = f"{name}, sheet {sheet!r}" if len(used) > 1 else name
        chooses = {"sheet": sheet} if len(used) > 1 else {}
        warnings = [Notice(f"{place}: {warning}", place, "cells without a value")] if warning else []
        for one in _in_grid(place, grid, "", options, sheet):
            found.append(replace(one, arguments=chooses | one.arguments, warnings=warnings))
    return found


def _in_grid(name: str, grid: Grid, separator: str, options: Options, sheet: str | None = None) -> list[Found]:
    if (options.header_row or 0) > len(grid.rows):
        raise ToolError(f"{name} has {len(grid.rows)} rows, so header_row={options.header_row} is past its end")
    parts = [(part, region) for part in grid.side_by_side() for region in layout.regions(part, options.header_row)]
    found = []
    for number, (part, region) in enumerate(parts, 1):
        arguments = {"table": number} if len(parts) > 1 else {}
        make = functools.partial(extraction.table_in, name, part, region, separator, options)
        source = Source(part, region, separator, sheet)
        found.append(Found(extraction.title_of(part, region), arguments, make, source=source))
    return found


def _is_only_notes(grid: Grid) -> bool:
    """Whether a sheet is a cover or a page of notes: a few lines, with no row of two values."""
    lines = [at for at, count in enumerate(grid.filled) if count][:SAMPLE]
    has_prose = len(lines) == 1 or any(grid.is_prose(at) or grid.text(at).count(" ") > 1 for at in lines[:2])
    return len(lines) <= 10 and has_prose and all(grid.is_aside(at, 1) for at in lines)


def _describe_choices(found: list[Found]) -> str:
    choices = []
    for one in found[:_MAX_LISTED]:
        arguments = ", ".join(f"{name}={value!r}" for name, value in one.arguments.items()) or "table=1"
        if one.title not in ("", *one.arguments.values()):
            arguments += f" ({quoted(one.title)})"
        choices.append(arguments)
    if len(found) > _MAX_LISTED:
        choices.append("a later one")
    return " or ".join(choices)

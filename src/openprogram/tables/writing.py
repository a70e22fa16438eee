"""A table as the bytes of a CSV, JSON or XLSX file."""

import base64
import csv
import io
import json
import math
import numbers
import re
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

from openprogram.core.values import encode, to_plain
from openprogram.errors import ToolError
from openprogram.formats.encodings import UTF_8
from openprogram.formats.process import run_parser
from openprogram.tables.table import Table, quoted

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl")
MAX_WORKBOOK_CELLS = 3_000_000

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")
_SHEET_ROWS = 1_048_576
_CELL_CHARACTERS = 32_767


def plain(table: Table) -> Table:
    """The table with only what JSON has. Dates become ISO text, and NaN becomes None."""
    return Table({name: _plain_column(column) for name, column in table.columns.items()})


def _plain_column(column: Sequence[Any]) -> Sequence[Any]:
    return column if set(map(type, column)) <= {str, int, bool, type(None)} else list(map(plain_value, column))


def plain_value(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float | Decimal | numbers.Real):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, date | time) else to_plain(encode(value))


def flat(value: Any) -> Any:
    """A list or a dict as JSON text, for a place that holds only single values."""
    return json.dumps(value, ensure_ascii=False) if type(value) in (list, dict) else value


def file_text(suffix: str, table: Table) -> str:
    if suffix in (".json", ".jsonl"):
        lines = map(json.JSONEncoder(ensure_ascii=False).encode, table.rows())
        if suffix == ".json":
            return "[\n" + ",\n".join(lines) + "\n]\n"
        return "".join(f"{line}\n" for line in lines)
    text = io.StringIO()
    columns = [[guarded(cell) for cell in (name, *column)] for name, column in table.columns.items()]
    # Quotes keep a reader that tries other separators from splitting a cell, and so from finding a formula in it.
    has_separators = any(type(cell) is str and re.search(r"[;|\t\r]", cell) for column in columns for cell in column)
    quoting: Any = csv.QUOTE_NONNUMERIC if has_separators else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n", quoting=quoting)
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def guarded(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    if type(cell) is not str:
        return flat(cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def as_workbook(name: str, table: Table, old: bytes) -> bytes:
    """`old` is what the file holds now. Its one sheet keeps its name."""
    columns = {header: list(map(flat, column)) for header, column in table.columns.items()}
    check_workbook_limits(name, len(table), len(columns), columns)
    sheets = run_parser("openprogram.formats.workbooks:sheet_names", name, old) if old else [None]
    if len(sheets) > 1:
        raise ToolError(f"{name} has {len(sheets)} sheets, and write_table would leave only one. Write to another file")
    data = UTF_8.encode(name, json.dumps(columns, ensure_ascii=False))
    return base64.b64decode(run_parser("openprogram.formats.workbooks:write", name, data, sheets[0]))


def check_workbook_limits(name: str, height: int, width: int, written: dict[str, list[Any]]) -> None:
    if height >= _SHEET_ROWS or height * width > MAX_WORKBOOK_CELLS:
        limits = f"{_SHEET_ROWS - 1:,} rows and {MAX_WORKBOOK_CELLS:,} cells"
        raise ToolError(f"{name} would be over a workbook's limits of {limits}. Write a .csv")
    for header, column in written.items():
        if any(type(cell) is str and len(cell) > _CELL_CHARACTERS for cell in (header, *column)):
            raise ToolError(
                f"{name}: {quoted(header)} has a cell of over {_CELL_CHARACTERS:,} characters. Write a .csv"
            )

"""The Planner's `query`, which can look at many files at once."""

import os
from typing import Any

from openprogram import tools
from openprogram.agentic_programming.recording.marks import mark
from openprogram.core import globs
from openprogram.errors import ToolError
from openprogram.tools.recording import current_workspace
from openprogram.tools.tables_for_models import first_rows

_MAX_FILES = 1000


def query(sql: str, tables: dict[str, str | dict[str, Any]]) -> dict[str, Any]:
    """Run an SQLite SELECT over table files. Unlike SQLite: 1/2 is 0.5, "double quotes" are only for columns,
    SUM and AVG raise on a word, and lower and upper know every alphabet.

    `tables` maps each name in the SQL to a path, a glob, or the arguments of read_table: {"t": "sales/*.csv"}.
    A glob gives the rows of all its files, with the path in a column _file. A program's query takes no paths.
    """
    read = {name: _rows(**({"path": file} if isinstance(file, str) else file)) for name, file in tables.items()}
    return first_rows(tools.query(sql, **read))


mark(query, "tool")  # the tools that it calls keep the records


def _rows(path: str, **options: Any) -> list[dict[str, Any]]:
    if globs.is_plain(path) or _exists(path):
        return tools.read_table(path, **options)
    files = tools.list_files(path)
    if not 0 < len(files) <= _MAX_FILES:
        raise ToolError(f"{path} matches {len(files):,} files, and query takes from 1 to {_MAX_FILES:,}")
    rows: list[dict[str, Any]] = []
    for file in files:
        more = [{**row, "_file": file} for row in tools.read_table(file, **options)]
        if rows and more and rows[0].keys() != more[0].keys():
            differing = sorted(rows[0].keys() ^ more[0].keys())[:20]
            raise ToolError(f"{rows[0]['_file']} and {file} differ in the columns {differing}. Query them apart")
        rows += more
    return rows


def _exists(path: str) -> bool:
    """A file's own name may have brackets in it."""
    workspace = current_workspace()
    return os.path.isfile(workspace.path_of(workspace.resolve(path)))

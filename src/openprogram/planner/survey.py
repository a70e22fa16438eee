"""Open a workspace's table files, within a budget, and put together those that have the same columns."""

import os
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from openprogram.core.text import one_line
from openprogram.errors import OpenProgramError
from openprogram.planner import table_facts
from openprogram.tools import table_profiles
from openprogram.tools.table_profiles import Profile
from openprogram.tools.workspace import Workspace

_MAX_BYTES = 50_000_000
_MAX_FILES = 60  # besides the small ones
_SMALL_BYTES = 50_000
_SMALL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_MAX_SMALL_FILES = 300
_REPEATS = 2  # files of a numbered series that show known columns, before its other large ones are passed over
_FOLDERS_NAMED = 5
_FILES_NAMED = 4
_ODD_FILES_NAMED = 3


@dataclass
class Schema:
    """The file that is shown, and the `others` with its columns, each with its title. `odd` cells are the others'."""

    name: str
    tables: list[Profile]
    others: dict[str, str] = field(default_factory=dict)
    odd: list[str] = field(default_factory=list)

    @cached_property
    def description(self) -> str:
        lines = [*self._sharing(), *self.odd]
        first, *later = map(table_facts.describe, self.tables)
        heading, *details = first.split("\n    ")
        return "\n  ".join(["\n    ".join([heading, *lines, *details]), *later])

    @cached_property
    def outline(self) -> str:
        return "\n    ".join([" ".join(map(table_facts.outline, self.tables)), *self._sharing()])

    def _sharing(self) -> list[str]:
        folders: dict[str, list[str]] = {}
        for path in self.others:
            folders.setdefault(posixpath.dirname(path), []).append(path)
        lines = [self._sharing_in(folder, paths) for folder, paths in list(folders.items())[:_FOLDERS_NAMED]]
        if len(folders) > _FOLDERS_NAMED:
            lines.append(f"Same columns in {len(folders) - _FOLDERS_NAMED} more folders")
        return lines

    def _sharing_in(self, folder: str, paths: list[str]) -> str:
        names = ", ".join(one_line(posixpath.basename(path), 120) for path in paths[:_FILES_NAMED])
        more = f" and {len(paths) - _FILES_NAMED} more" if len(paths) > _FILES_NAMED else ""
        title = self.others[paths[0]]
        titled = f" (the first is titled {one_line(title, 120)!r})" if title != self.tables[0].title else ""
        return f"Same columns in {one_line(folder, 200) or '.'}/: {names}{more}{titled}"


@dataclass
class Survey:
    """`schemas` are by the file that shows each. The `passed_over` files were not opened, for their number alone."""

    schemas: dict[str, Schema] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)
    bytes_left: int = _MAX_BYTES

    def covered(self) -> set[str]:
        """The files that need no profile of their own."""
        return {*self.passed_over, *(other for schema in self.schemas.values() for other in schema.others)}


def folder_and_type(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1].lower()


def survey(workspace: Workspace, names: list[str], named: set[str]) -> Survey:
    """The first of `names` with some columns stands for the rest. Each of the `named` files stands for itself."""
    found = Survey()
    by_columns: dict[object, Schema] = {}
    repeats: Counter[str] = Counter()
    small_left = _MAX_SMALL_FILES
    large_left = _MAX_FILES
    sizes = (_size(workspace, name) for name in named if not _is_table(name))
    reserved = sum(size for size in sizes if size <= _MAX_BYTES)
    for name in names:
        if not _is_table(name):
            continue
        series = re.sub(r"\d+", "", name)
        may_open_large = large_left and (name in named or repeats[series] < _REPEATS)
        size = _size(workspace, name) if small_left or may_open_large else 0
        is_small = bool(small_left) and size <= _SMALL_BYTES and name.lower().endswith(_SMALL_SUFFIXES)
        if not (is_small or may_open_large):
            found.passed_over.append(name)
            continue
        if size > found.bytes_left - (0 if name in named else reserved):
            continue
        found.bytes_left -= size
        small_left -= is_small
        large_left -= not is_small
        tables = _tables(workspace, name)
        if not tables:
            continue
        columns = tuple(frozenset(one.table.columns) or one.error for one in tables)
        known = by_columns.get(columns)
        if known is None or name in named:
            found.schemas[name] = Schema(name, tables)
            by_columns.setdefault(columns, found.schemas[name])
            continue
        repeats[series] += 1
        known.others[name] = tables[0].title
        odd = [phrase for one in tables for phrase in table_facts.odd_cells(one.table)]
        if odd and len(known.odd) < _ODD_FILES_NAMED:
            known.odd.append(one_line(f"Odd in {name}: {'; '.join(odd)}", 250))
    return found


def _is_table(name: str) -> bool:
    return folder_and_type(name)[1] in table_profiles.SUFFIXES


def _size(workspace: Workspace, name: str) -> int:
    try:
        return os.path.getsize(workspace.path_of(workspace.resolve(name)))
    except (OpenProgramError, OSError):
        return 0


def _tables(workspace: Workspace, name: str) -> list[Profile]:
    """None if the file has no table that can be read as it is. Its own profile then says why."""
    try:
        tables = table_profiles.profiles(workspace, name)
    except (OpenProgramError, OSError):
        return []
    return [] if all(one.error for one in tables) else tables

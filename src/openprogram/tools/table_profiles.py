"""Describe a file's tables briefly, for a model that is to write code for them."""

from dataclasses import dataclass, field
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables import reading
from openprogram.tables.table import MAX_BYTES, Options, Table, no_garbage_collection
from openprogram.tools.workspace import Workspace

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".json", ".jsonl", ".ndjson")
MAX_PROFILES = 50


@dataclass
class Profile:
    """`arguments` make `read_table` choose this table. If it needs more of them, `error` says which."""

    title: str
    arguments: dict[str, Any]
    table: Table = field(default_factory=lambda: Table({}))
    error: str = ""


def profiles(workspace: Workspace, name: str) -> list[Profile]:
    """The file's first tables, unrecorded. Raises ToolError if it has none."""
    found = []
    with no_garbage_collection():
        for one in reading.find(name, workspace.read_bytes(name, MAX_BYTES), Options())[:MAX_PROFILES]:
            try:
                found.append(Profile(one.title, one.arguments, one.read()))
            except ToolError as error:
                found.append(Profile(one.title, one.arguments, error=str(error)))
    return found

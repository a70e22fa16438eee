"""The built-in tools as a model gets them: fewer options, and results that read well."""

import os
from collections.abc import Callable
from typing import Any

from openprogram import tools
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import stand_ins
from openprogram.core.grants import Grants
from openprogram.tools import _files, _text, tables_for_models


def read_file(path: str, offset: int = 0, line: int = 1) -> str:
    """Return the text of a file. A long one comes in pages, from the character `offset` or the `line` given."""
    if "read_file" in (stand_ins.get() or {}):
        return _text.page(tools.read_file(path), offset, line)
    return _files.read_part(path, offset, line)


def search_files(regex: str, pattern: str = "**/*") -> list[str]:
    """Find the lines that match a regular expression, in the files that match a glob pattern."""
    if current().run_info.toolset == 1 or "search_files" in (stand_ins.get() or {}):
        return tools.search_files(regex, pattern)
    return _files.search_briefly(regex, pattern)


def read_pages(path: str, page: int = 1) -> str:
    """Return the text of a document or e-mail with its page numbers, from `page` on. Use it to cite pages."""
    if "read_pages" in (stand_ins.get() or {}):
        return _text.numbered_pages(tools.read_pages(path), page)
    return _files.read_numbered_pages(path, page)


def write_file(path: str, text: str, encoding: str | None = None) -> None:
    """Create a file with this text, or replace all of its text. Give `encoding` only to convert the file."""
    tools.write_file(path, text, **({"encoding": encoding} if encoding else {}))


def _first_write_file(path: str | os.PathLike[str], text: str) -> None:
    """Create a file with this text, or replace all of its text."""
    tools.write_file(path, text)


_first_write_file.__name__ = "write_file"


def run_command(command: str, timeout: float = 120) -> tools.CommandResult:
    """Run a shell command in the workspace, and get its exit code and output."""
    return tools.run_command(command, timeout=timeout)


def http_request(method: str, url: str, *, headers: dict[str, str] | None = None, json: Any = None) -> tools.Response:
    """Send an HTTP request, with `json` as its body. An error status is a result, not an error."""
    return tools.http_request(method, url, headers=headers, json=json)


FOR_MODELS: dict[str, Callable[..., Any]] = {
    "list_files": tools.list_files,
    "read_file": read_file,
    "search_files": search_files,
    "write_file": write_file,
    "edit_file": tools.edit_file,
    "run_command": run_command,
    "fetch_url": tools.fetch_url,
    "http_request": http_request,
    "read_pages": read_pages,
    "find_passages": tools.find_passages,
    "read_table": tables_for_models.read_table,
    "query": tables_for_models.query,
}

_SINCE_TOOLSET_2 = ("read_pages", "find_passages", "read_table", "query")
_NEEDS = {
    "write_file": "write",
    "edit_file": "write",
    "run_command": "shell",
    "fetch_url": "http",
    "http_request": "http",
}


def as_of_this_run(tool: Callable[..., Any]) -> Callable[..., Any]:
    """A tool's description is part of each request's key, so a stored run keeps the version that it began with."""
    return _first_write_file if tool is write_file and current().run_info.toolset == 1 else tool


def permitted(grants: Grants) -> list[Callable[..., Any]]:
    granted = {permission.partition("=")[0] for permission in grants.permissions}
    replaced = stand_ins.get() or {}
    names = [name for name in FOR_MODELS if current().run_info.toolset > 1 or name not in _SINCE_TOOLSET_2]
    names = [name for name in names if name not in _NEEDS or _NEEDS[name] in granted or name in replaced]
    return [as_of_this_run(FOR_MODELS[name]) for name in names]

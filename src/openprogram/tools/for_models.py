"""The built-in tools as a model gets them: fewer options, and results that read well."""

from collections.abc import Callable
from typing import Any

from openprogram import tools
from openprogram.agentic_programming.recording.records import stand_ins
from openprogram.core.grants import Grants
from openprogram.tools import _commands, _files, _text, tables_for_models


def read_file(path: str, offset: int = 0, line: int = 1) -> str:
    """Return the text of a file. A long one comes in pages, from the character `offset` or the `line` given."""
    if "read_file" in (stand_ins.get() or {}):
        return _text.page(tools.read_file(path), offset, line)
    return _files.read_part(path, offset, line)


def search_files(regex: str, pattern: str = "**/*") -> list[str]:
    """Find the lines that match a regular expression, in the files that match a glob pattern."""
    if "search_files" in (stand_ins.get() or {}):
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


def run_command(command: str, timeout: float = 120) -> tools.CommandResult:
    """Run a shell command in the workspace, and get its exit code and output."""
    if "run_command" in (stand_ins.get() or {}):
        return tools.run_command(command, timeout=timeout)
    result = _commands.run_for_agent(command, timeout)
    _files.note_glimpses_of(command, min(len(result.stdout.encode(errors="replace")), _text.PAGE))
    return result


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

_NEEDS = {
    "write_file": "write",
    "edit_file": "write",
    "run_command": "shell",
    "fetch_url": "http",
    "http_request": "http",
}


def permitted(grants: Grants) -> list[Callable[..., Any]]:
    granted = {permission.partition("=")[0] for permission in grants.permissions}
    replaced = stand_ins.get() or {}
    return [
        tool for name, tool in FOR_MODELS.items() if name not in _NEEDS or _NEEDS[name] in granted or name in replaced
    ]

"""The built-in tools as a model gets them: fewer options, and results that read well."""

from collections.abc import Callable
from typing import Any

from openprogram import tools
from openprogram.agentic_programming.records import stand_ins
from openprogram.core.grants import Grants
from openprogram.tools import _files, _text


def read_file(path: str, offset: int = 0, line: int = 1) -> str:
    """Return the text of a file. A long one comes in pages, from the character `offset` or the `line` given."""
    if "read_file" in (stand_ins.get() or {}):
        return _text.page(tools.read_file(path), offset, line)
    return _files.read_page(path, offset, line)


def run_command(command: str, timeout: float = 120) -> tools.CommandResult:
    """Run a shell command in the workspace, and get its exit code and output."""
    return tools.run_command(command, timeout=timeout)


FOR_MODELS: dict[str, Callable[..., Any]] = {
    "list_files": tools.list_files,
    "read_file": read_file,
    "search_files": tools.search_files,
    "write_file": tools.write_file,
    "edit_file": tools.edit_file,
    "run_command": run_command,
    "fetch_url": tools.fetch_url,
    "http_request": tools.http_request,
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

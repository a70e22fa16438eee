"""The built-in tools. Paths are relative to the workspace."""

from openprogram.tools._commands import CommandResult, run_command
from openprogram.tools._files import edit_file, list_files, read_file, search_files, write_file
from openprogram.tools._web import Response, fetch_url, http_request

__all__ = [
    "CommandResult",
    "Response",
    "edit_file",
    "fetch_url",
    "http_request",
    "list_files",
    "read_file",
    "run_command",
    "search_files",
    "write_file",
]

"""The built-in tools. Paths are relative to the workspace."""

from openprogram.tools._commands import CommandResult, run_command
from openprogram.tools._files import edit_file, list_files, read_file, read_pages, search_files, write_file
from openprogram.tools._passages import Passage, find_passages
from openprogram.tools._tables import query, read_table, write_table
from openprogram.tools._web import Response, fetch_url, http_request

__all__ = [
    "CommandResult",
    "Passage",
    "Response",
    "edit_file",
    "fetch_url",
    "find_passages",
    "http_request",
    "list_files",
    "query",
    "read_file",
    "read_pages",
    "read_table",
    "run_command",
    "search_files",
    "write_file",
    "write_table",
]

"""The file tools, as recorded calls."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

from openprogram.agentic_programming.records import as_tool, record
from openprogram.agentic_programming.scope import current
from openprogram.core.protocol import FileUse
from openprogram.core.wire import digest
from openprogram.tools import _text
from openprogram.tools.workspace import Workspace


@as_tool
def list_files(pattern: str = "**/*") -> list[str]:
    """List the files whose paths match a glob pattern, such as docs/*.md."""
    return list(_read("list_files", _texts(pattern=pattern), lambda: _workspace().list(pattern), _glob(pattern)))


@as_tool
def read_file(path: str | os.PathLike[str]) -> str:
    """Return the text of a file."""
    workspace = _workspace()
    name = workspace.resolve(_texts(path=path)["path"])
    return str(_read("read_file", {"path": name}, lambda: workspace.read(name), FileUse(name)))


@as_tool
def search_files(regex: str, pattern: str = "**/*") -> list[str]:
    """Find the lines that match a regular expression, in the files that match a glob pattern."""
    arguments = _texts(regex=regex, pattern=pattern)
    warn = current().host.warn
    return list(_read("search_files", arguments, lambda: _workspace().search(regex, pattern, warn), _glob(pattern)))


@as_tool
def write_file(path: str | os.PathLike[str], text: str) -> None:
    """Create a file with this text, or replace all of its text."""
    _write("write_file", _texts(path=path, text=text), lambda workspace, name: _text.encode(name, text))


@as_tool
def edit_file(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace `old`, which must occur exactly once in the file, with `new`."""
    _write("edit_file", _texts(path=path, old=old, new=new), lambda workspace, name: workspace.edited(name, old, new))


def read_page(path: str, offset: int, line: int) -> str:
    """Only the page is recorded, or paging through a file would store all of it once for each page."""
    workspace = _workspace()
    name = workspace.resolve(path)
    shown = {"path": name, **({"offset": offset} if offset else {}), **({"line": line} if line != 1 else {})}
    key = digest(["a page of", _key("read_file", {"path": name}), offset, line])
    return str(
        record(
            "read_file", shown, key, "read", lambda: _text.page(workspace.read(name), offset, line), file=FileUse(name)
        )
    )


def _workspace() -> Workspace:
    around = current().run_info
    return Workspace(around.workspace, around.grants)


def _texts(**arguments: object) -> dict[str, str]:
    texts = {}
    for name, value in arguments.items():
        value = os.fspath(value) if name == "path" and isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        texts[name] = value
    return texts


def _glob(pattern: str) -> FileUse:
    return FileUse(_workspace().resolve_pattern(pattern), is_glob=True)


def _key(tool: str, arguments: dict[str, str]) -> str:
    return digest([tool, arguments, current().run_info.workspace])


def _read(tool: str, arguments: dict[str, str], work: Callable[[], Any], file: FileUse) -> Any:
    return record(tool, arguments, _key(tool, arguments), "read", work, file=file)


def _write(tool: str, arguments: dict[str, str], content: Callable[[Workspace, str], bytes]) -> None:
    """The content is worked out first, so that the record can say what the file will be like."""
    workspace = _workspace()
    name = arguments["path"] = workspace.resolve(arguments["path"], write=True)
    with workspace.lock(name):
        file = FileUse(name, now=workspace.digest(name))
        planned: bytes | Exception
        try:
            planned = content(workspace, name)
            file.after = hashlib.sha256(planned).hexdigest()
        except Exception as error:  # no error at all, if this is an edit that was already made
            planned = error

        def work() -> None:
            if isinstance(planned, Exception):
                raise planned
            workspace.replace(name, planned)

        record(tool, arguments, _key(tool, arguments), "write", work, file=file)

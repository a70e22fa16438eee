"""What every file tool shares: the run's workspace, and how a read or a write is recorded."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from openprogram.agentic_programming.context.scope import current, entered
from openprogram.agentic_programming.recording.records import record
from openprogram.core.protocol import FileUse, Ticket, Trait
from openprogram.core.wire import digest
from openprogram.errors import ToolError
from openprogram.formats.encodings import UTF_8, decode_exactly, named
from openprogram.tools import _text, reads
from openprogram.tools.workspace import Workspace

_workspace = functools.lru_cache(maxsize=16)(Workspace)


def current_workspace() -> Workspace:
    run = current().run_info
    return _workspace(run.workspace, run.grants, run.piped)


def require_strings(**arguments: object) -> dict[str, str]:
    """The arguments, checked. `path` may also be a Path."""
    strings = {}
    for name, value in arguments.items():
        value = os.fspath(value) if name == "path" and isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        strings[name] = value
    return strings


def name_of(path: str | os.PathLike[str], *, write: bool = False) -> str:
    """The name under which a file is recorded. Raises PermissionDenied if the run may not use it."""
    return current_workspace().resolve(require_strings(path=path)["path"], write=write)


def glob_use(pattern: str) -> FileUse:
    return FileUse(current_workspace().resolve_pattern(pattern), is_glob=True)


def key_of(tool: str, arguments: Mapping[str, Any]) -> str:
    return digest([tool, arguments, current().run_info.workspace])


def record_read(
    tool: str, arguments: Mapping[str, Any], work: Callable[[], Any], file: FileUse, trait: Trait | None = None
) -> Any:
    return record(tool, arguments, key_of(tool, arguments), "read", work, file=file, trait=trait)


def record_write(tool: str, arguments: Mapping[str, Any], content: Callable[[], bytes], *, whole: bool = True) -> None:
    """Give the file `arguments["path"]`, a name, this content. It is worked out first, so that its hash is recorded.

    A write of the `whole` file is refused if the file has changed since the caller read it.
    """
    workspace = current_workspace()
    name = arguments["path"]
    with workspace.lock(name):
        file = FileUse(name, now=workspace.digest(name))
        is_known = whole or reads.is_known_to_agent(name, file.now)
        planned: bytes | Exception
        try:
            planned = content()
            file.after = hashlib.sha256(planned).hexdigest()
        except Exception as error:  # raised only if the call is not replayed
            planned = error
        on_disk = file.now
        tickets: list[Ticket] = []
        caller = current()

        def work() -> None:
            nonlocal on_disk
            if isinstance(planned, Exception):
                raise planned
            if whole and file.after != file.now:
                with entered(caller):
                    reads.check_rewrite(name, file.now, arguments.get("text"), is_own=tickets[0].rewrites_own)
            workspace.replace(name, planned)
            on_disk = file.after

        trait: Trait | None = "whole_file" if whole else None
        record(tool, arguments, key_of(tool, arguments), "write", work, file=file, trait=trait, on_begin=tickets.append)
        reads.note_write(name, on_disk, is_known=is_known)


def note_bytes_read(name: str, record_id: int, encoding: str | None = None) -> None:
    """Call this as a read of the file begins, so that a later rewrite keeps its format and erases no change."""
    workspace = current_workspace()
    if workspace.may_write:
        with contextlib.suppress(OSError):  # the read itself reports that
            reads.note_read(name, reads.Read(record_id, workspace.digest(name).__eq__, encoding))


def text_content(name: str, text: str, encoding: str | None = None, newline: str | None = None) -> bytes:
    """The bytes for a file's new text. A file that the run has read keeps its encoding and line ends."""
    workspace = current_workspace()
    read = reads.last_read(name)
    old = ""
    kept = UTF_8
    if os.path.isfile(workspace.path_of(name)):
        with contextlib.suppress(OSError), open(workspace.path_of(name), "rb") as file:
            _text.refuse_document(name, file.read(1024))
        if read:
            with contextlib.suppress(OSError, ToolError):  # it is no longer text, so there is nothing to keep
                old, kept = decode_exactly(name, workspace.read_bytes(name), encoding=read.encoding)
    chosen = named(encoding) if encoding else kept
    return chosen.encode(name, _text.with_line_ends(text, old, newline))

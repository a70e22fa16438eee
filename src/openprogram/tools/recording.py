"""What every file tool shares: the run's workspace, and how a read or a write is recorded."""

import base64
import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from openprogram.agentic_programming.context.scope import current, entered
from openprogram.agentic_programming.recording.records import record
from openprogram.core.protocol import FileState, FileUse, Ticket, Trait, WritePlan
from openprogram.core.wire import digest
from openprogram.errors import ToolError
from openprogram.formats.encodings import UTF_8, decode_exactly, named
from openprogram.tools import _text, reads
from openprogram.tools.parsing import parse_in_host
from openprogram.tools.workspace import Workspace

_workspace = functools.lru_cache(maxsize=16)(Workspace)


def current_workspace() -> Workspace:
    run = current().run_info
    return _workspace(run.workspace, run.grants, run.piped, parse_in_host)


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


@dataclass(frozen=True)
class Content:
    """What a tool `meant` to write. A table that was `merged` into the file keeps a person's edits."""

    meant: bytes
    merged: bytes | None = None
    conflicts: list[str] | None = None


def record_write(
    tool: str,
    arguments: Mapping[str, Any],
    content: Callable[[FileState], Content],
    *,
    whole: bool = True,
    is_table: bool = False,
) -> None:
    """Give the file `arguments["path"]`, a name, this content, unless the host finds a person's edit in the way.

    A text is worked out first, so that its hash is on record before the file changes.
    """
    workspace = current_workspace()
    name = arguments["path"]
    with workspace.lock(name):
        file = FileUse(name, now=workspace.digest(name), is_table=is_table)
        is_known = whole or reads.is_known_to_agent(name, file.now)
        planned = None
        if not is_table:
            with contextlib.suppress(Exception):  # it is raised below, unless the call is replayed
                planned = content(FileState(file.now))
                file.after = _sha256(planned.meant)
        on_disk = file.now
        tickets: list[Ticket] = []
        caller = current()

        def work() -> None:
            nonlocal on_disk
            state = tickets[0].file or FileState(file.now)
            if state.is_made:
                return
            on_disk = state.now
            if not (state.is_own or reads.was_written(name)):  # the caller cannot know what it would replace
                workspace.require_shown(name)
            chosen = planned if planned and state.now == file.now else content(state)
            data = chosen.meant if chosen.merged is None else chosen.merged
            plan = WritePlan(_sha256(chosen.meant), _sha256(data), is_an_edit=not whole, conflicts=chosen.conflicts)
            if is_table and (plan.meant != plan.result or state.is_edited):
                plan.meant_bytes = base64.b64encode(chosen.meant).decode()
            if whole and plan.result != state.now and chosen.merged is None:
                with entered(caller):
                    reads.check_rewrite(name, state, arguments.get("text"))
            if caller.host.plan_write(tickets[0].id, plan):
                workspace.replace(name, data, expected=state.now)
                on_disk = plan.result

        trait: Trait | None = "whole_file" if whole else None
        record(tool, arguments, key_of(tool, arguments), "write", work, file=file, trait=trait, on_begin=tickets.append)
        reads.note_write(name, on_disk, is_known=is_known)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def text_content(name: str, text: str, encoding: str | None = None, newline: str | None = None) -> bytes:
    """The bytes for a file's new text. A file that the run has read keeps its encoding and line ends."""
    workspace = current_workspace()
    read = reads.last_read(name)
    old = ""
    kept = UTF_8
    if os.path.isfile(workspace.path_of(name)):
        with contextlib.suppress(OSError), open(workspace.path_of(name), "rb") as file:
            start = file.read(1024)
            _text.refuse_document(name, start)
            if read and not read.encoding:
                _text.refuse_encoded_source(name, start)
        if read:
            with contextlib.suppress(OSError, ToolError):  # it is no longer text, so there is nothing to keep
                old, kept = decode_exactly(name, workspace.read_bytes(name), encoding=read.encoding)
    chosen = named(encoding) if encoding else kept
    return chosen.encode(name, _text.with_line_ends(text, old, newline))
